"""Pickles and folders of the release 97e146f go on working. formats/released.py wrote the files."""

import json
import pickle
import tarfile
from pathlib import Path

import pytest
from formats import live, released
from numpy.testing import assert_allclose

import flockcast

NOISE = 3.0  # of the shops' readings


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats/97e146f.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "97e146f"


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_a_saved_forecaster_keeps_its_forecast(folder, expected):
    assert_allclose(
        flockcast.Forecaster.load(folder / "forecaster").forecast().mean, expected["forecaster"], atol=NOISE
    )


def test_further_learning_is_as_good_as_the_releases(folder, expected):
    ratios = {name: error / expected["further"][name] for name, error in released.further_errors(folder).items()}
    assert max(ratios.values()) <= 1.03, ratios


def test_pickles(folder, expected):
    objects, expected = pickle.loads((folder / "objects.pickle").read_bytes()), expected["pickles"]
    assert objects["regressor"].predict_one([[100.0]]) == pytest.approx(expected["regressor"])
    assert objects["fleet"]["a"].predict_one([[100.0]]) == pytest.approx(expected["fleet"])
    assert objects["sklearn"].predict([[100.0]])[0] == pytest.approx(expected["sklearn"])
    assert objects["river"].forecast(1)[0] == pytest.approx(expected["river"], abs=NOISE)
    assert objects["trainer"] == flockcast.ParticleFilter(4)
    assert isinstance(objects["forecast"], flockcast.Forecast)
    assert_allclose(objects["forecaster"].forecast().mean, objects["forecast"].mean, atol=NOISE)
    assert objects["alerts"][-1].kind == "glitch"


def test_a_gateway_keeps_its_window_for_late_rows(folder, expected):
    with live.service(folder / "gateway", {}) as service:
        assert_allclose(live.forecasts(service.core), expected["gateway"], atol=1.5 * NOISE)
        y, x, time = released.arguments("a", released.LATE)
        tick = service.core.spec.design.calendar.tick(time)
        (outcome,) = service.submit([live.Row("a", tick, float(y), (float(x["promotion"]),), True)])
        assert outcome.name == "LATE"
        assert_allclose(live.forecasts(service.core), expected["gateway"], atol=1.5 * NOISE)


def test_a_node_with_rows_in_its_journal(folder, expected):
    with live.node(folder / "node") as node:
        assert_allclose(live.forecasts(node.core), expected["node"], atol=NOISE)
        line = {"time": released.TIMES[released.SAVED].isoformat(), "y": 90}
        assert node.answer(json.dumps(line).encode())["rows"] == released.SAVED + 1
