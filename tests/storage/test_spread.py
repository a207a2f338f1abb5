"""Each release's models, over horizons, seasons, covariates and trainers. formats/spread.py wrote the files."""

import json
import tarfile
from functools import cache
from pathlib import Path

import pytest
from formats.spread import CASES

ARCHIVES = sorted((Path(__file__).parents[1] / "formats").glob("spread-*.tar.xz"))
BOUND = 1.03  # of the release's own error over the next 200 rows
NOISE = 3.0  # of the readings


@cache
def recorded(archive):
    with tarfile.open(archive) as tar:
        return json.load(tar.extractfile("expected.json"))


def go_on(archive, name, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, [entry for entry in tar if entry.name.split("/")[0] == name], filter="data")
    return json.loads(json.dumps(CASES[name].go_on(folder / name)))


def each(pickles):
    found = [(archive, name) for archive in ARCHIVES for name in recorded(archive) if (name == "pickles") == pickles]
    return pytest.mark.parametrize(("archive", "name"), found, ids=lambda value: getattr(value, "name", value))


@each(pickles=False)
def test_a_stored_model_goes_on_as_well_as_under_its_release(archive, name, tmp_path, record_property):
    theirs, ours = recorded(archive)[name], go_on(archive, name, tmp_path)
    if "episodes" in theirs:  # today's model may raise more, from the rows in a journal
        del ours["episodes"][len(theirs["episodes"]) :]
    errors = {key for key in theirs if key.startswith("error")}
    assert {key: ours[key] for key in theirs.keys() - errors} == {key: theirs[key] for key in theirs.keys() - errors}
    ratios = {key: ours[key] / theirs[key] for key in errors}
    record_property("ratios", ratios)
    assert max(ratios.values()) <= BOUND


@each(pickles=True)
def test_a_releases_pickles(archive, name, tmp_path):
    """Today's ensemble makes a forecaster's forecast, so that is only near the release's."""
    ours = go_on(archive, name, tmp_path)
    for kind, value in recorded(archive)[name].items():
        if isinstance(value, float):
            value = pytest.approx(value, **({"abs": NOISE} if "forecaster" in kind else {"rel": 1e-4}))
        assert ours[kind] == value, kind
