"""A copy of the package gains a member, as docs/members.md says: one file, and one line in the registry."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from common import synthetic
from namespaces import ISOLATED, needs_namespaces

import flockcast

ROOT = Path(__file__).parents[2]

USES = """
import numpy as np
from watching import Watched

import flockcast
from flockcast.model.design import Design

y = np.resize([3.0, 9, 4, 7], 60) + np.random.default_rng(0).normal(0, 0.1, 60)
site = Watched(Design(horizon=6, seasons=(4,)))
assert (site.ahead(site.run(y), "seasonal naive")[-1] == np.resize(y[-4:], 6)).all()
assert site.stage("stack").learnt.weights[0, 0, site.columns.index("seasonal naive")] > 0

model = flockcast.Forecaster(horizon=6, seasons=[4])
model.learn_many(y)
np.testing.assert_allclose(model.explain().sum(axis=1, numeric_only=True), model.forecast().mean)
model.save("model")
np.testing.assert_array_equal(flockcast.Forecaster.load("model").forecast(), model.forecast())
"""

ON_RAY = """
import flockcast
local, on_ray = (flockcast.run("in.csv", seasons=24, horizon=2, engine=name, threads=2) for name in ("local", "ray"))
local.forecasts.to_csv("with.csv")
assert on_ray.forecasts.equals(local.forecasts)
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python in a folder of its own, on the copy."""
    home = tmp_path_factory.mktemp("copy")
    members = shutil.copytree(Path(flockcast.__file__).parent, home / "flockcast") / "model/members"
    shutil.copy(ROOT / "examples/seasonal_naive.py", members)
    registry = (members / "__init__.py").read_text()
    registry = registry.replace(
        "    autoregression.member,\n", "    seasonal_naive.member,\n    autoregression.member,\n"
    )
    registry = registry.replace("\nBuilder = ", "from flockcast.model.members import seasonal_naive\n\nBuilder = ")
    (members / "__init__.py").write_text(registry)
    paths = os.pathsep.join(map(str, (home, ROOT / "tests", ROOT / "tests/model", ROOT / "benchmarks")))

    def run(*words, cwd, prefix=()):
        done = subprocess.run(
            [*prefix, sys.executable, *map(str, words)],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_it_is_stacked_explained_and_saved(python, tmp_path):
    python("-c", USES, cwd=tmp_path)


@pytest.mark.slow
def test_what_the_releases_stored_still_opens_and_a_gateway_takes_its_late_row(python, tmp_path):
    files = ROOT / "tests/storage/test_released.py", ROOT / "tests/storage/test_formats.py"
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not letters", *files, cwd=tmp_path)


@needs_namespaces
@pytest.mark.slow
def test_it_runs_on_ray(python, tmp_path):
    synthetic(3, 80).to_csv(tmp_path / "in.csv", index=False)
    python("-c", ON_RAY, cwd=tmp_path, prefix=ISOLATED)
    without = flockcast.run(tmp_path / "in.csv", seasons=24, horizon=2).forecasts
    assert (tmp_path / "with.csv").read_text() != without.to_csv()


def test_the_manual_shows_the_whole_file():
    assert (ROOT / "examples/seasonal_naive.py").read_text() in (ROOT / "docs/members.md").read_text()
