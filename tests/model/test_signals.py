"""Signals, on sites where one leads: what surprises it surprises its follower a step later."""

from contextlib import contextmanager

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import flockcast
from flockcast import Fleet, Forecaster, InputError, Regressor, storage
from flockcast.batch.replay.actors import actors
from flockcast.batch.replay.flock import Flock as Replayed
from flockcast.batch.writing.reporting import report_content
from flockcast.errors import PeerError
from flockcast.kernels import surprise
from flockcast.kernels.levels import MASS
from flockcast.model.driver.ensemble import spec_for
from flockcast.model.driver.sites import Sites
from flockcast.model.members.signals import correcting, state
from flockcast.model.panels import FORECAST
from flockcast.model.rows import Rows
from flockcast.model.stage import place
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.sharing.graph import site_places
from flockcast.sharing.messages import Envelope, Signal
from flockcast.transport.shard import Shard

PAIR = [("follower", "leader")]


def readings(rows, strangers=0, lag=1, seed=0):
    """Random walks. Four fifths of the variance of the follower's moves were the leader's, `lag` steps before."""
    moves = np.random.default_rng(seed).normal(size=(2 + strangers, rows))
    moves[1, lag:] = 0.5 * moves[1, lag:] + moves[0, :-lag]
    names = ["leader", "follower", *(f"a{number:02}" for number in range(strangers))]
    return dict(zip(names, 500 + moves.cumsum(axis=1), strict=True))


def table(series):
    return pd.DataFrame(series).rename_axis("time").reset_index().melt("time", var_name="site", value_name="y")


def run(frame, **options):
    defaults = {"seasons": [], "graph": "complete", "share": "signals", "report": False}
    return flockcast.run(frame, time="time", site="site", target="y", **defaults | options)


def made(*results):
    forecasts = pd.concat([result.forecasts for result in results]).drop(columns="actual")
    return forecasts.sort_values(["site", "cutoff", "step"], ignore_index=True)


def rmse(forecasts, series, start):
    return np.sqrt(np.mean((forecasts[start:-1, 0] - series[start + 1 : len(forecasts)]) ** 2))


class Flock:
    """A shard for each group of names, and a `post` that may do anything to the signals between them."""

    def __init__(self, groups, graph, post=lambda envelope: [envelope], **options):
        self.options = Options(**{"seasons": (), "graph": graph, "share": "signals"} | options)
        self.spec, self.post = spec_for(self.options, Layout(target="y"), None), post
        places = site_places(self.options, [name for group in groups for name in group])
        self.shards = [
            Shard(Sites(self.spec, self.options.outputs()), {name: places[name] for name in group}) for group in groups
        ]

    def home(self, name):
        return next(shard for shard in self.shards if name in shard.places)

    def learn(self, series, tick):
        for shard in self.shards:
            rows = {name: Rows(tick, series[name][tick : tick + 1], np.empty((1, 0))) for name in shard.places}
            shard.sites.observe(rows)

    def exchange(self, tick):
        envelopes = [envelope for shard in self.shards for envelope in shard.open(tick).outgoing]
        envelopes = [
            sent for one in envelopes for sent in (self.post(one) if isinstance(one.message, Signal) else [one])
        ]
        while envelopes:
            sealed = [(self.home(envelope.sender).seal(envelope), envelope) for envelope in envelopes]
            opened = [self.home(envelope.receiver).unseal(data, envelope.sender) for data, envelope in sealed]
            inboxes = [[envelope for envelope in opened if envelope.receiver in shard.places] for shard in self.shards]
            phases = [shard.phase(inbox) for shard, inbox in zip(self.shards, inboxes, strict=True)]
            envelopes = [envelope for phase in phases for envelope in phase.outgoing]
        for shard in self.shards:
            shard.close()

    def play(self, series, ticks):
        """The follower's forecasts, by cutoff and step."""
        forecasts = []
        for tick in ticks:
            self.learn(series, tick)
            self.exchange(tick)
            forecasts.append(self.home("follower").sites.forecast("follower")[FORECAST])
        return np.array(forecasts)


def apart(**options):
    return Flock([["follower"], ["leader"]], PAIR, **options)


def test_a_follower_heeds_its_leader_at_every_step_and_strangers_lose_little():
    squares = {}
    for share in ("signals", "models"):
        late = run(table(readings(900, strangers=2)), horizon=3, share=share).forecasts.query("cutoff > 300").dropna()
        squares[share] = ((late["forecast"] - late["actual"]) ** 2).groupby([late["site"], late["step"]]).mean()
        inside = late["actual"].between(late["lower"], late["upper"]).groupby([late["site"], late["step"]]).mean()
        assert inside.between(0.84, 0.96).all()
    ratios = np.sqrt(squares["signals"] / squares["models"])
    assert (ratios["follower"] < np.sqrt([1 / 5, 6 / 10, 11 / 15]) + 0.1).all()  # those are the best possible
    assert ratios.drop("follower").max() < 1.02


def test_the_filter_is_the_textbook_one():
    series, flock = readings(200), Flock([["follower", "leader"]], PAIR)
    sites, noise, seen = flock.shards[0].sites, 0.5, []
    site = flock.shards[0].signals._store.site("follower")
    site.filters.noise[0, 0] = surprise.tracker(noise)
    network, column = (place(sites.plan.columns, name) for name in ("pretrained", "neighbours"))
    stack, sheet = sites.site("follower").learnt["stack"], {}

    def before_the_stack(batch, workspace):
        """The neighbours' part in the forecast, and the network's width, at the follower's label."""
        for row in batch.rows[: batch.size["rows"][0]]:
            if row["new"] and row["site"] == sites.index["follower"]:
                at, weight = (
                    row["labels"],
                    (stack.weights if stack.labels[0, 0, column] else stack.shares)[0, 0, column],
                )
                sheet[at] = np.nan_to_num(weight * batch.forecasts[at, column]), MASS @ abs(batch.spreads[at, network])

    def after_the_stack(batch, workspace):
        seen.extend((batch.queries["forecast"][at] - part, width) for at, (part, width) in sheet.items())
        sheet.clear()

    sites.hook("stack", before_the_stack)
    sites.hook("calibration", after_the_stack)
    prior = state.PRIOR[: site.hearers["width"][0]].astype(float)
    weights, covariance, rows = np.zeros(len(prior)), np.diag(prior), 0
    for tick in range(200):
        unit = np.sqrt(site.units["square"][0, 0])
        flock.learn(series, tick)
        if site.hearers["rows"][0] > rows:
            rows, (expected, width) = rows + 1, seen[-1]
            x, label = site.features[0, 0].astype(float), (series["follower"][tick] - expected) / unit
            gain = covariance @ x / (x @ covariance @ x + noise * width / unit)
            covariance -= np.outer(gain, x @ covariance)
            drift = correcting.DRIFT * prior + correcting.GROWTH / (1 + surprise.FIXED / correcting.YOUTH) * weights**2
            covariance += np.diag(drift * (np.diag(covariance) < 2 * prior + weights**2))
            weights += gain * (label - weights @ x)
        flock.exchange(tick)
    assert rows > 170
    np.testing.assert_allclose(site.filters.weights[0, 0], weights, atol=1e-3)


def test_letters_give_what_arrays_do():
    series = readings(120, strangers=3)
    together = Flock([list(series)], "complete", horizon=3).play(series, range(120))
    scattered = Flock([["follower", "a00"], ["leader"], ["a01", "a02"]], "complete", horizon=3)
    np.testing.assert_array_equal(scattered.play(series, range(120)), together)


def test_a_fleet_gives_what_a_run_does_and_is_saved_whole():
    series = readings(120)
    fleet, forecasts = Fleet(Forecaster(horizon=2, seasons=()), nx.Graph(PAIR), share="signals"), []
    for tick in range(120):
        fleet.learn_one({name: values[tick] for name, values in series.items()})
        forecasts.append(fleet["follower"].forecast().mean)
        if tick == 70:
            fleet = Fleet.from_bytes(fleet.to_bytes())
    expected = made(run(table(series), horizon=2)).query("site == 'follower'")["forecast"]
    np.testing.assert_allclose(np.ravel(forecasts)[-100:], expected[-100:], rtol=1e-9)


def test_a_resumed_run_is_an_unbroken_one(tmp_path):
    frame = table(readings(150, strangers=20))
    parts = [run(part, horizon=2, state=tmp_path) for part in (frame.query("time < 77"), frame.query("time >= 77"))]
    pd.testing.assert_frame_equal(made(*parts), made(run(frame, horizon=2)), check_exact=True)


def test_actors_give_what_one_process_does(tmp_path, monkeypatch):
    """Their calls are made here, in place of Ray's. One site's rows are a night late."""

    @contextmanager
    def start(kind, packed, address):
        actors = [kind(data) for data in packed]
        yield lambda method, arguments: [one.call(method, data) for one, data in zip(actors, arguments, strict=True)]

    frame, results = table(readings(90, strangers=4)), []
    first = frame["time"] < np.where(frame["site"] == "a01", 30, 50)
    graph = [("follower", other) for other in ("leader", "a00", "a01", "a02")]
    for engine in ("local", "actors"):
        nights = [
            run(frame[rows], horizon=2, graph=nx.Graph(graph), state=tmp_path / engine) for rows in (first, ~first)
        ]
        results.append(made(*nights))
        monkeypatch.setattr("flockcast.transport.cluster.start", start)
        monkeypatch.setattr("flockcast.batch.job.locally", lambda replay, rows, threads: actors(replay, rows, 3, None))
    pd.testing.assert_frame_equal(*results, check_exact=True)


def test_signals_may_be_turned_on_and_off_and_the_horizon_lengthened(tmp_path):
    frame, errors = table(readings(1000)), []
    revisions = [{"share": "models"}, {}, {"horizon": 2}, {"horizon": 2, "share": "models"}]
    for night, options in enumerate(revisions):
        forecasts = run(frame[frame["time"] // 250 == night], state=tmp_path, **options).forecasts
        first = forecasts.query("site == 'follower' and step == 1")[:50]
        errors.append(np.sqrt(((first["forecast"] - first["actual"]) ** 2).mean()))
    assert errors[2] < 0.75 < min(errors[0], errors[3])


@pytest.mark.parametrize("late", [0, 2, 30])
def test_a_neighbours_later_rows_change_no_earlier_forecast(tmp_path, late):
    """The follower's last rows of the first night come with the second's."""
    frame, results = table(readings(260)), []
    first_night = frame["time"] < np.where(frame["site"] == "follower", 200 - late, 200)
    for shift in (0.0, 3.0):
        changed = frame.assign(y=frame["y"] + shift * ((frame["site"] == "leader") & (frame["time"] > 198)))
        nights = [run(changed[rows], horizon=2, state=tmp_path / str(shift)) for rows in (first_night, ~first_night)]
        results.append(made(*nights).query("site == 'follower'"))
    plain, changed = results
    pd.testing.assert_frame_equal(plain.query("cutoff <= 198"), changed.query("cutoff <= 198"), check_exact=True)
    assert not plain.query("cutoff == 200").equals(changed.query("cutoff == 200"))


@pytest.fixture(scope="module")
def without():
    series = readings(500)
    return series, apart(share="models").play(series, range(500))


def test_repeated_and_reordered_signals_change_nothing():
    series, sent = readings(100), []

    def repeating(envelope):
        sent.append(envelope)
        return [envelope, envelope, *reversed(sent[-30:])]

    np.testing.assert_array_equal(apart(post=repeating).play(series, range(100)), apart().play(series, range(100)))


def test_with_every_signal_lost_the_forecasts_are_those_without(without):
    series, plain = without
    np.testing.assert_array_equal(apart(post=lambda envelope: []).play(series, range(100)), plain[:100])


def lossy():
    rng = np.random.default_rng(0)
    return lambda envelope: [envelope] * (rng.random() < 0.5)


def delayed():
    held = {}

    def post(envelope):
        earlier, held[envelope.sender] = held.get(envelope.sender, []), [envelope]
        return earlier

    return post


def garbled(choose):
    rng = np.random.default_rng(0)
    return lambda envelope: [replace(envelope, message=Signal(envelope.message.tick, *map(float, choose(rng))))]


def misdated():
    return lambda envelope: [
        replace(envelope, message=replace(envelope.message, tick=2**61 + envelope.message.tick)),
        envelope,
    ]


@pytest.mark.parametrize(
    ("post", "most"),
    [
        (lossy, 0.9),
        (delayed, 1.02),
        (misdated, 0.55),
        (lambda: garbled(lambda rng: rng.choice([np.nan, np.inf, -1e300, 1e30], 4)), 1.03),
        (lambda: garbled(lambda rng: rng.normal(0, 1000, 4)), 1.03),
        (lambda: garbled(lambda rng: rng.uniform(-6, 6, 4)), 1.1),
    ],
    ids=["half lost", "late", "from the future", "not numbers", "wild", "plausible noise"],
)
def test_a_trusted_neighbour_that_goes_wrong_does_no_harm(without, post, most):
    series, plain = without
    flock = apart()
    sound = flock.play(series, range(300))
    flock.post = post()
    forecasts = np.concatenate([sound, flock.play(series, range(300, 500))])
    assert rmse(forecasts, series["follower"], 300) < most * rmse(plain, series["follower"], 300)


def test_a_late_signal_counts_for_less():
    series, flock, hints = readings(301), apart(), []
    flock.play(series, range(300))
    flock.learn(series, 300)
    saved = storage.pack(flock.home("follower").to_tree())
    for tick in (300, 299):
        forecasts = []
        for sign in (1, -1):
            shard = Shard.from_tree(storage.unpack(saved, dict))
            shard.signals._links.inboxes["tick"] = 0
            shard.receive([Envelope("leader", "follower", Signal(tick, 2.0 * sign, 1.4 * sign, 0.0, 0.0))])
            forecasts.append(shard.sites.forecast("follower")[FORECAST, 0])
        hints.append(forecasts[0] - forecasts[1])
    assert abs(hints[1]) < 0.3 * hints[0]


def test_a_node_can_tell_whose_signal_it_awaits():
    series, flock = readings(20), apart()
    series["leader"][10] = np.nan  # it says so, and nobody waits in vain
    shard = flock.home("follower")
    for tick in range(20):
        flock.learn(series, tick)
        assert shard.awaited("follower", tick) == ["leader"]
        flock.exchange(tick)
        assert shard.awaited("follower", tick) == []
    assert apart(share="models").home("follower").awaited("follower", 0) == []


def test_among_many_neighbours_the_leader_wins_a_seat_and_the_filter_stays_small():
    series = readings(500, strangers=40)
    flock = Flock([list(series)], [("follower", other) for other in series if other != "follower"])
    forecasts, shard = flock.play(series, range(500)), flock.shards[0]
    helpers = shard.helpers("follower")
    assert shard.places["follower"].neighbours.index("leader") > state.SEATS
    assert helpers.pop("leader") > 0.4
    assert max(helpers.values(), default=0) < 0.05
    assert rmse(forecasts, series["follower"], 300) < 0.7
    assert shard.signals._state.features.shape[2] == state.width(299) == 80


def test_neighbours_join_and_leave_and_what_was_learnt_of_the_others_stays():
    series, errors = readings(500, strangers=4), []
    fleet = Fleet(Forecaster(seasons=()), nx.Graph([("follower", "a00"), *PAIR]), share="signals")
    for tick in range(499):
        if tick == 300:
            fleet.remove("a00")
            for name in ("a01", "a02", "a03"):
                fleet.add(name, ["follower"])
        if tick == 400:
            fleet.remove("leader")
        fleet.learn_one({name: series[name][tick] for name in fleet})
        errors.append(fleet["follower"].forecast().mean[0] - series["follower"][tick + 1])
    assert np.sqrt(np.mean(np.square(errors[300:340]))) < 0.7
    assert 0.9 < np.sqrt(np.mean(np.square(errors[400:]))) < 1.3


def test_the_report_names_who_helps(tmp_path):
    run(table(readings(300)), out=tmp_path, state=tmp_path / "state", report=True)
    flock = Replayed.load(tmp_path / "state" / "replay.state")
    helpers = {site.name: site.helpers for site in report_content(flock, flock.metrics()).sites}
    assert helpers["follower"]["leader"] > 0.4
    assert helpers["leader"].get("follower", 0) < 0.03


def test_a_state_whose_seats_lie_beyond_its_filter_is_refused():
    tree = storage.unpack(storage.pack(apart().home("follower").to_tree()), dict)
    tree["sites"]["follower"]["signals"]["links"]["edges"]["seat"][:] = 5
    with pytest.raises(ValueError, match="do not fit"):
        Shard.from_tree(tree)


def test_what_cannot_share_signals_says_so():
    with pytest.raises(InputError, match="'models' or 'signals'"):
        Options(share="rows")
    with pytest.raises(InputError, match="only forecasters"):
        Fleet(Regressor(), nx.path_graph(2), share="signals")
    shard = apart(share="models").home("follower")
    with pytest.raises(PeerError, match="shares only models"):
        shard.unseal(shard.seal(Envelope("leader", "follower", Signal(0, 0.0, 0.0, 0.0, 0.0))), "leader")
