"""`regress --state`, night after night."""

import json

import numpy as np
import pandas as pd
import pytest
from machines import SMALL, machines
from pandas.testing import assert_frame_equal

from flockcast import InputError, regress


@pytest.fixture
def night(tmp_path):
    def night(table, **flags):
        return regress(table, **SMALL | {"report": False} | flags, state=tmp_path / "state", out=tmp_path / "out")

    return night


def written(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "out").glob("*.*") if path.is_file()}


def learnt(outcome):
    return outcome.predictions["actual"].notna().sum()


def timed(table, kind):
    dates = pd.Timestamp("2025-03-30") + pd.to_timedelta(table["time"], "h")
    times = {"count": table["time"], "share": table["time"] / 4, "date": dates}
    times["zoned"] = dates.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    return table.drop(columns="time") if kind == "none" else table.assign(time=times[kind])


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("kind", ["count", "share", "date", "zoned", "none"])
def test_nights_predict_as_one_file_does_and_a_repeat_changes_nothing(tmp_path, night, kind, window):
    old, running = machines(8, plants=2), machines(3, seed=1, plants=2).assign(life=np.nan)
    flags, failed = {"window": window, "site": "plant", "report": kind == "date"}, machines(2, seed=2)
    first, second = pd.concat([old, running.query("time < 9")]), running.query("time >= 9")
    whole = regress(timed(pd.concat([old, running]), kind), **SMALL | flags).predictions
    for number, table in enumerate((first, second, failed)):
        made, before = night(timed(table, kind), **flags).predictions, written(tmp_path)
        assert learnt(night(timed(table, kind), **flags)) == 0
        assert written(tmp_path) == before
        if number == 1:
            assert len(made) == (len(second) if window else 3)
            assert_frame_equal(made, made[["sequence", "time"]].merge(whole)[list(made)], check_exact=True)
            assert len(pd.read_csv(tmp_path / "out/predictions.csv")) == len(whole)
    assert learnt(night(timed(first, kind), **flags)) == 0


@pytest.mark.parametrize("kind", ["count", "none"])
def test_labels_that_come_late_and_in_any_order_are_each_learnt_once(night, kind):
    one = machines(1, seed=1)
    night(timed(machines(3), kind), window=4)
    shares = [one.index == len(one) - 1, one.index % 2 == 0, one.index >= 0, one.index < 0]
    counts = [learnt(night(timed(one.assign(life=one["life"].where(share)), kind))) for share in shares]
    assert (counts[0], sum(counts)) == (1, len(one))


def test_labels_may_come_without_their_inputs_and_may_be_corrected(tmp_path, night):
    old, one = machines(3), machines(1, seed=1)
    whole = regress(pd.concat([old, one]), **SMALL, window=4, in_order=True).predictions
    night(pd.concat([old, one.assign(life=np.nan)]), window=4, in_order=True)
    made = night(one.assign(wear=np.nan, noise=np.nan), in_order=True).predictions
    assert made["prediction"].tolist() == whole["prediction"][len(old) :].tolist()
    assert learnt(night(one.assign(life=one["life"].replace(3, 30)))) == 1
    assert pd.read_csv(tmp_path / "out/predictions.csv")["actual"].tolist()[-4:] == [4, 30, 2, 1]


def test_with_no_time_a_file_may_grow_or_slide_and_rows_that_merely_recur_are_new(tmp_path, night):
    one = timed(machines(1, seed=3), "none").assign(unit="long")
    assert [learnt(night(one[rows], window=2)) for rows in map(slice, (0, 0, 3), (2, 12, 15))] == [2, 10, 3]
    rng = np.random.default_rng(0)
    for _ in range(6):
        coarse = pd.DataFrame({"unit": [*"abc"], "wear": rng.integers(0, 2, 3), "noise": 0, "life": rng.normal(size=3)})
        assert learnt(night(coarse)) == 3


def test_a_sequence_that_outgrows_the_limit_is_refused_and_nothing_is_lost(tmp_path, night):
    table = pd.DataFrame({"unit": 7, "time": np.arange(10_001), "x": 1.0, "life": 1.0})
    night(table[:5])
    before = written(tmp_path)
    with pytest.raises(InputError, match="has 10,001 rows"):
        night(table[5:])
    assert written(tmp_path) == before


def test_figures_are_of_every_night(tmp_path, night):
    counts = [night(table, window=3).metrics["overall"]["count"] for table in (machines(4), machines(1, seed=1))]
    assert counts[1] == (len(machines(4)) + len(machines(1, seed=1)) + 1) // 2
    assert json.loads((tmp_path / "out/metrics.json").read_text())["overall"]["count"] == counts[1]
