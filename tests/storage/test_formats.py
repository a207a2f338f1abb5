"""What any release stored or sent still opens whole, and what today's code saves opens exactly.

formats/make.py wrote the files, and what they forecast then.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formats import further, live, make
from formats.make import TIMES, Y, apart
from numpy.testing import assert_allclose, assert_array_equal

from flockcast import Fleet, Forecaster, Regressor, run, storage
from flockcast.errors import OtherVersionError
from flockcast.serve.engine.timeline import Outcome
from flockcast.sharing import post
from flockcast.sharing.messages import Envelope
from flockcast.sharing.post import WIRE

FORMATS = Path(__file__).parents[1] / "formats"
NEAR = 0.25  # of a band's width
NOISE = 0.3  # of the readings
RELEASED, TODAY = sorted(path.name for path in FORMATS.glob("v*")), "today"


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    make.write(folder := tmp_path_factory.mktemp(TODAY))
    live.write(folder)
    return folder


@pytest.fixture(params=[*RELEASED, TODAY])
def folder(request, tmp_path):
    source = request.getfixturevalue(TODAY) if request.param == TODAY else FORMATS / request.param
    return shutil.copytree(source, tmp_path / request.param)


def check(folder, made, expected, **tolerance):
    """The tolerance is for a release's files alone."""
    assert_allclose(made, expected, **({"rtol": 0} if folder.name == TODAY else tolerance))


def recorded(folder, file="expected.json"):
    return json.loads((folder / file).read_text())


def check_bands(folder, name, made):
    """An older version's state is carried over to today's model, whose forecasts lie close to that version's."""
    expected, made = np.array(recorded(folder)[name]), np.array(made)
    if folder.name == TODAY:
        assert_array_equal(made, expected)
    widths = expected[..., 2, :] - expected[..., 1, :]
    assert (abs(made[..., 0, :] - expected[..., 0, :]) < NEAR * widths).all()
    assert_allclose(made[..., 2, :] - made[..., 1, :], widths, rtol=0.5)


def test_models(folder):
    check(folder, Regressor.load(folder / "regressor").predict_one(make.X), recorded(folder)["regressor"], rtol=1e-4)
    check_bands(folder, "forecaster", Forecaster.load(folder / "forecaster").forecast())


def test_a_fleet(folder, trainer):
    fleet = Fleet.load(folder / f"fleet-{trainer}")
    check_bands(folder, f"fleet-{trainer}", [fleet[node].forecast() for node in "ab"])
    assert [fleet[node].tick for node in fleet] == [39, 39]
    again = Fleet.from_bytes(fleet.to_bytes())
    assert_array_equal([again[node].forecast() for node in "ab"], [fleet[node].forecast() for node in "ab"])


def test_letters_are_taken_or_known_for_another_versions(folder, trainer):
    _, b = apart(Fleet.load(folder / f"fleet-{trainer}"))
    envelopes = [path.read_bytes() for path in folder.glob(f"letter-{trainer}-*")]
    assert len(envelopes) == (3 if trainer == "ekf" else 1)
    for data in envelopes:
        if storage.version_of(data) == WIRE:
            fingerprint, _ = storage.unpack(data, tuple[str, Envelope], WIRE)  # of the members and weights of its day
            b.receive([b.unseal(b.seal(post.unseal(data, fingerprint)), "a")])
        else:
            with pytest.raises(OtherVersionError, match="its sender is upgraded"):
                b.unseal(data, "a")
    assert np.isfinite(b.sites.observe_one("b", 40, 2.0, []).bands).all()


def test_a_replay(folder):
    old = pd.DataFrame({"time": pd.to_datetime(["2024-03-31T13:00+02:00"]), "a": Y[-4, 0], "b": Y[-4, 1]})
    check(folder, run(old, state=folder / "replay").latest["forecast"], recorded(folder)["replay"], atol=NOISE)
    result = run(old.assign(time=old["time"] + pd.Timedelta("1h")), state=folder / "replay")
    assert result.latest["time"].tolist() == [pd.Timestamp("2024-03-31T15:00+02:00")] * 2
    assert result.metrics["sites"]["a"]["1"]["count"] == 37


@pytest.mark.parametrize("folder", RELEASED, indirect=True)
def test_further_learning_is_as_good_as_the_releases(folder):
    theirs, ours = recorded(folder, "further.json"), further.errors(folder)
    ratios = {name: np.linalg.norm(ours[name]) / np.linalg.norm(theirs[name]) for name in theirs}
    assert all(len(ours[name]) == len(theirs[name]) for name in theirs)
    assert max(ratios.values()) <= 1.02, ratios


def test_a_node_with_rows_in_its_journal(folder):
    from flockcast.serve.flock import config
    from flockcast.serve.node.node import Node

    assert list(config.read(folder / "flock/flock.toml", config.FlockConfig).nodes) == ["a", "b"]
    settings = config.read(folder / "flock/a/node.toml", config.NodeConfig)
    expected = recorded(folder)
    bare = shutil.copytree(folder / "flock/a", folder / "bare", ignore=shutil.ignore_patterns("journal*"))
    with closing(Node(bare, settings)) as node:  # the checkpoint alone, which holds the replay's site
        check(folder, node.core.forecast("a")[1][0, 0], expected["replay"][0], atol=NOISE)
        for time, y in zip(TIMES[-3:], Y[-3:, 0], strict=True):
            (fed,) = node.answer(json.dumps({"time": time.isoformat(), "y": y}).encode())["forecasts"]
    with closing(Node(folder / "flock/a", settings)) as node:
        assert node.core.forecast("a")[1][0, 0] == fed["forecast"]
        # Today's model learns the journal's rows, and not the release's.
        check(folder, fed["forecast"], expected["node"], atol=NEAR * (fed["upper"] - fed["lower"]))
        assert node.answer(b'{"time": "2024-03-31T17:00+02:00", "y": 1}')["rows"] == 4


with_a_gateway = pytest.mark.parametrize("folder", [*RELEASED[1:], TODAY], indirect=True)


@with_a_gateway
def test_a_gateways_folder(folder):
    expected = recorded(folder, "live.json")
    with live.service(folder / "service", {}) as service:
        assert [site.timeline.accepted for _, site in sorted(service.core.sites.items())] == [299, 300]
        check(folder, live.forecasts(service.core), expected["service"], atol=NOISE)
        assert service.submit(live.rows([live.LATE])) == [Outcome.LATE, Outcome.REPEATED]  # so the snapshot is read too
        assert_allclose(live.forecasts(service.core), expected["service"], atol=0.5)


@with_a_gateway
def test_a_nodes_folder(folder):
    expected = recorded(folder, "live.json")
    with live.node(folder / "node") as node:
        check(folder, live.forecasts(node.core), expected["node"], atol=NOISE)
        answer = node.answer(b'{"time": 300, "y": 1}')
        assert (answer["rows"], answer["heard"]["b"] > 250) == (301, True)
