"""What any release stored or sent still opens whole. formats/make.py wrote the files, and what they forecast then."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from flockcast import Fleet, Forecaster, Regressor, run, storage
from flockcast.live import config
from flockcast.live.node import Node
from flockcast.sharing.post import deliver, unseal

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(params=range(1, storage.VERSION + 1))
def folder(request, tmp_path):
    return shutil.copytree(FORMATS / f"v{request.param}", tmp_path / "copy")


def check(folder, name, made):
    assert_allclose(made, json.loads((folder / "expected.json").read_text())[name], rtol=1e-4)


def test_models(folder):
    check(folder, "regressor", Regressor.load(folder / "regressor").predict_one([[1.0, -1.0], [0.5, 2.0]]))
    check(folder, "forecaster", Forecaster.load(folder / "forecaster").forecast())


def test_a_fleet_and_its_letters(folder, trainer):
    fleet = Fleet.load(folder / f"fleet-{trainer}")
    check(folder, f"fleet-{trainer}", [fleet[node].forecast() for node in "ab"])
    letters = [unseal(path.read_bytes(), "a", fleet["b"].lanes) for path in folder.glob(f"letter-{trainer}-*")]
    assert len(letters) == (3 if trainer == "ekf" else 1)
    deliver(fleet["b"].lanes, letters)
    fleet.learn_one({"a": 1.0, "b": 2.0})
    assert np.isfinite([fleet[node].forecast() for node in "ab"]).all()


def test_a_replay(folder):
    old = pd.DataFrame({"time": pd.to_datetime(["2024-03-31T13:00+02:00"]), "a": 0.0, "b": 0.0})
    check(folder, "replay", run(old, state=folder / "replay").latest["forecast"])
    result = run(old.assign(time=old["time"] + pd.Timedelta("1h")), state=folder / "replay")
    assert result.latest["time"].tolist() == [pd.Timestamp("2024-03-31T15:00+02:00")] * 2
    assert result.metrics["sites"]["a"]["1"]["count"] == 37


def test_a_node_with_rows_in_its_journal(folder):
    assert list(config.read(folder / "flock/flock.toml", config.FlockConfig).nodes) == ["a", "b"]
    with closing(Node(folder / "flock/a", config.read(folder / "flock/a/node.toml", config.NodeConfig))) as node:
        check(folder, "node", node.model.forecast().mean[0])
        assert node.answer(b'{"time": "2024-03-31T17:00+02:00", "y": 1}')["rows"] == 4
