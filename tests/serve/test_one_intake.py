"""One run, any split into nights, and a gateway make the same steps of the same rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_service import WINDOW, bands, finish, latest

from flockcast import run, storage
from flockcast.readings import steps
from flockcast.readings.steps import Rule
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Files, Service
from flockcast.serve.engine.parsing import Reader
from flockcast.serve.engine.timeline import REFUSED, Outcome, Timeline
from flockcast.serve.flock.model import from_flags
from flockcast.serve.gateway import config, views

ZONE = "Europe/Paris"
MODEL = {"target": "y", "time": "time", "site": "site", "every": "1h", "timezone": ZONE, "horizon": 2, "graph": "none"}
RULES = list(itertools.product([None, "mean", "sum", "min", "max"], [None, "last", "0"], [False, True]))


class Gateway:
    def __init__(self, duplicates=None, fill=None, **flags):
        self.model, self.rules = from_flags(MODEL | flags), {"duplicates": duplicates, "fill": fill}
        self.core, combines = Core(*self.model), bool(duplicates or flags.get("counter"))
        self.reader = Reader(self.model.columns, self.model.calendar, containing=combines, by_source=bool(duplicates))

    def send(self, rows):
        items = rows if isinstance(rows, list) else rows.to_dict("records")
        items = [{key: value for key, value in item.items() if value == value} for item in items]
        outcomes = self.core.admit(self.reader.batch(items), WINDOW, **self.rules)
        assert not {*outcomes} & {*REFUSED}
        self.core.step()
        return outcomes

    def steps(self, site="a"):
        """The readings that its model has, or that forecasts use."""
        finish(self.core)
        line = self.core.sites[site].timeline
        line.make_steps()
        return [row.reading for tick, row in sorted(line.rows.items()) if tick <= line.latest]


def true_rows(rng, duplicates, counter, first):
    """Two sites through a change of the clocks, with gaps. Under --duplicates, some times have several rows."""
    spacing, parts = "20min" if duplicates or counter else "1h", []
    for site, hours in (("a", 90), ("b", int(rng.integers(84, 91)))):
        times = pd.date_range(
            first, pd.Timestamp(first, tz=ZONE).tz_localize(None) + pd.Timedelta(days=9), freq=spacing, tz=ZONE
        )
        times = times[times < times[0] + pd.Timedelta(hours=hours, minutes=int(rng.choice([0, 30])))]
        y = 10 + 5 * np.sin(times.hour.to_numpy() / 4) + rng.random(len(times))
        if counter:
            y = 900 + y.cumsum()
            y[int(rng.integers(20, len(y) - 9)) :] -= y[int(rng.integers(5, 19))]
            y[rng.integers(len(y))] = 0
        own = pd.DataFrame({"site": site, "time": times, "y": y, "x": rng.normal(size=len(y))})
        gap = times[int(rng.integers(10, len(times) // 3))]
        parts.append(own[~own["time"].between(gap, gap + pd.Timedelta(hours=4))])
    table = pd.concat(parts, ignore_index=True)
    if duplicates and not counter:
        table = pd.concat([table, table.sample(frac=0.2, random_state=rng).assign(y=lambda rows: rows["y"] + 1)])
    return table.sort_values("time", kind="stable", ignore_index=True)


def deliveries(rng, table):
    """The rows of each site and time, as they are sent and in that order. Each comes within --lateness."""
    sent, first = [], table["time"].min()
    for _, rows in table.groupby(["time", "site"]):
        hour = (rows["time"].iloc[0] - first) / pd.Timedelta("1h")
        trouble = rng.choice(["lag", "repeat", "correct", "parts", "ahead", None], p=[0.03] * 5 + [0.85])
        later = hour + rng.uniform(1, 20)
        if trouble == "parts" and len(rows) == 1:
            sent += zip(rng.permutation([hour, later]), [rows.assign(x=np.nan), rows.assign(y=np.nan)], strict=True)
        elif trouble in ("repeat", "correct"):
            sent += [
                (
                    hour,
                    rows
                    if trouble == "repeat"
                    else pd.concat([rows, rows][: len(rows)]).assign(y=3.0)[: len(rows) + 1],
                ),
                (later, rows),
            ]
        else:
            sent.append(({"lag": later, "ahead": max(hour - rng.uniform(1, 20), 5)}.get(trouble, hour), rows))
    return sorted(sent, key=lambda pair: pair[0])


def files(sent, cuts):
    """One file or request has each site and time once."""
    part, seen = [], set()
    for number, (_, rows) in enumerate(sent):
        key = rows["site"].iloc[0], rows["time"].iloc[0]
        if part and (number in cuts or key in seen):
            yield pd.concat(part)
            part, seen = [], set()
        part.append(rows)
        seen.add(key)
    yield pd.concat(part)


def nights(sent, cuts):
    """A night's file has the latest of each field."""
    for start, stop in itertools.pairwise([0, *cuts, len(sent)]):
        kept = {}
        for _, rows in sent[start:stop]:
            key, rows = (rows["site"].iloc[0], rows["time"].iloc[0]), rows.reset_index(drop=True)
            kept[key] = rows.fillna(kept[key]) if key in kept and len(rows) == 1 else rows
        yield pd.concat(kept.values())


@pytest.mark.parametrize(("duplicates", "fill", "counter"), RULES)
def test_one_run_and_nights_and_a_gateway_agree(tmp_path, duplicates, fill, counter):
    seed = RULES.index((duplicates, fill, counter))
    rng, flags = np.random.default_rng(seed), {"past": "x", "counter": counter, "duplicates": duplicates, "fill": fill}
    table = true_rows(rng, duplicates, counter, ["2024-10-24", "2024-03-28"][seed % 3 % 2])
    sent, whole = deliveries(rng, table), run(table, **MODEL, **flags)

    for night in nights(sent, sorted(rng.choice(range(40, len(sent)), 2, replace=False))):
        resumed = run(night, **MODEL, **flags, state=tmp_path)
    pd.testing.assert_frame_equal(resumed.latest, whole.latest, rtol=1e-6)

    gateway = Gateway(**flags)
    for request in files(sent, set(rng.integers(len(sent), size=20))):
        gateway.send(request)
    runs_on = (
        duplicates == "sum" and fill == "0" and not counter
    )  # a file's zeros after a site's last row are not covered
    for site in "a" if runs_on else "ab":
        assert (
            pd.Timestamp(views.forecast(gateway.core, site)["cutoff"])
            == whole.latest.query("site == @site")["cutoff"].iloc[0]
        )
        assert_allclose(bands(gateway.core, site), latest(whole, site), rtol=1e-6)


@pytest.mark.parametrize(("spacing", "duplicates"), [("1h", None), ("15min", "sum"), ("15min", "mean")])
@pytest.mark.parametrize("size", [1, 3, 1000])
def test_local_times_through_the_repeated_hour(tmp_path, spacing, duplicates, size):
    times = pd.date_range("2024-10-26 20:00", "2024-10-27 06:59", freq=spacing, tz=ZONE)
    table = pd.DataFrame({"site": "a", "time": times.tz_localize(None), "y": np.arange(len(times)) ** 1.5})
    expected = table["y"].groupby(times.tz_convert("UTC").floor("h")).agg(duplicates or "sum").tolist()
    gateway, parts = Gateway(duplicates), [table[first : first + size] for first in range(0, len(table), size)]
    for part in parts:
        gateway.send(part)
        assert {*gateway.send(part)} == {Outcome.REPEATED}
    assert gateway.steps() == pytest.approx(expected)

    turn = int(np.argmax(np.diff(table["time"]) <= np.timedelta64(0))) + 1
    for night in (table[: turn - 1], table[turn - 1 : turn + size // 2], table[turn + size // 2 :]):
        for _ in range(2 * bool(len(night))):
            resumed = run(night, **MODEL, duplicates=duplicates, state=tmp_path)
    assert_allclose(latest(resumed, "a"), bands(gateway.core, "a"), rtol=1e-6)


def at(minute, **keys):
    return {"site": "a", "time": pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(minutes=minute), **keys}


@pytest.mark.parametrize("duplicates", [None, "mean"])
def test_a_covariate_may_follow_its_reading(duplicates):
    gateway = Gateway(duplicates, past="x")
    gateway.send([at(60 * hour, y=hour) for hour in range(4)])
    assert gateway.send([at(60, x=7.0)]) == [Outcome.LATE]
    row = gateway.core.sites["a"].timeline.at(gateway.core.sites["a"].timeline.cutoff - 2)
    assert (row.reading, row.covariates) == (1, (7,))


def test_a_batch_that_is_sent_again_undoes_no_later_reading():
    gateway, batch = Gateway(), [at(0, y=1), at(60, y=2), at(120, y=3)]
    for rows in (batch, [at(130, y=9)], batch):
        gateway.send(rows)
    assert gateway.steps() == [1, 2, 9]


def test_rows_of_one_time_count_if_they_come_together_or_differ_in_other_keys():
    gateway, sales = Gateway("sum"), [at(0, y=1), at(0, y=1), at(0, y=5)]
    phases = [[at(60, y=10, tags={"phase": phase})] for phase in "ABC"]
    for rows in (sales, *phases, [at(125, y=0)]):
        gateway.send(rows)
    assert gateway.steps() == [7, 30, 0]
    assert {outcome for rows in (sales, *phases) for outcome in gateway.send(rows)} == {Outcome.REPEATED}
    gateway.send([at(0, y=2)])
    assert gateway.steps() == [2, 30, 0]


def test_a_step_is_made_once_however_many_readings_it_has(monkeypatch):
    gateway, made, values = Gateway("mean"), [], steps.values
    monkeypatch.setattr(steps, "values", lambda rows, *rest: made.append(len(rows.ticks)) or values(rows, *rest))
    for second in range(0, 3700, 10):
        gateway.send([at(second / 60, y=second)])
    assert gateway.steps() == [1795]
    assert sum(made) <= 2 * 370


@pytest.mark.parametrize(
    "flags", [{"duplicates": "sum"}, {"counter": True}, {"duplicates": "mean", "fill": "last"}, {}]
)
def test_a_gateway_takes_a_saved_runs_rules_and_its_late_rows(tmp_path, flags):
    table = true_rows(np.random.default_rng(0), flags.get("duplicates"), flags.get("counter"), "2024-01-01")
    is_later = table["time"] > pd.Timestamp("2024-01-04 01:30", tz=ZONE)
    is_wrong = table["time"] == pd.Timestamp("2024-01-03 12:00", tz=ZONE)
    run(table.assign(y=table["y"] + 5 * is_wrong)[~is_later], **MODEL, **flags, past="x", state=tmp_path / "run")
    (folder := tmp_path / "gateway").mkdir()
    (plan := config.plan(folder, {}, tmp_path / "run")).commit()
    columns, serving, calendar = plan.config.columns, plan.config.serving, plan.config.calendar
    service = Service(
        Files(folder), Core(columns, plan.config.model, calendar), WINDOW, 0, serving.duplicates, serving.fill
    )
    reader = Reader(
        columns, calendar, containing=Rule.of(columns, calendar).containing, by_source=bool(serving.duplicates)
    )
    overlap = table[table["time"] >= table["time"][is_wrong].min()].assign(firmware="1.2")
    assert not {*service.submit(reader.batch(overlap.to_dict("records")))} & {*REFUSED}
    whole = run(table, **MODEL, **flags, past="x")
    for site in "ab":
        assert_allclose(bands(service.core, site), latest(whole, site), rtol=1e-6)
    service.close()


def test_a_timeline_goes_on_from_its_bytes():
    gateway = Gateway("sum")
    gateway.send([at(0, y=1), at(30, y=2), at(60, y=4)])
    site = gateway.core.sites["a"]
    site.timeline = storage.unpack(storage.pack(site.timeline), Timeline)
    gateway.send([at(70, y=8), at(10, y=16), at(200, y=0)])
    assert gateway.steps() == [19, 12]


def test_each_of_a_nodes_rows_gives_a_rise():
    model = from_flags(MODEL | {"counter": True})
    core, reader = Core(*model), Reader(model.columns, model.calendar)
    table = pd.DataFrame([at(60 * hour, y=500 + hour**1.2) for hour in range(30)])
    for item in table.to_dict("records"):
        row = reader.of_node(item, "a", 0)
        core.admit([row], window=0)
        assert core.forecast("a")[0] == row.tick
    assert_allclose(bands(core, "a"), latest(run(table, **MODEL, counter=True), "a"), rtol=1e-6)
