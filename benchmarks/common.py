"""What the benchmarks share."""

import os
import subprocess
import sys
from contextlib import redirect_stdout
from io import StringIO
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from flockcast import cli

FLOCKCAST = [sys.executable, "-m", "flockcast"]


def command(*words):
    """Run flockcast's command in this process, and quietly."""
    with redirect_stdout(StringIO()):
        assert cli.main(list(map(str, words))) == 0


def data_folder():
    if "FLOCKCAST_DATA" not in os.environ:
        print(f"{Path(sys.argv[0]).name}: skipped, since FLOCKCAST_DATA is not set")
        raise SystemExit
    return Path(os.environ["FLOCKCAST_DATA"])


def release(commit, folder):
    """The environment in which `python -m flockcast` is that commit of this repository, unpacked in the folder."""
    archive = subprocess.run(
        ["git", "archive", commit, "src"], cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.environ | {"PYTHONPATH": str(folder / "src")}


def show(title, headings, rows):
    """Print a table in Markdown, ready for the docs."""
    print(f"\n### {title}\n")
    for row in chain([headings, ["---"] * len(headings)], rows):
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row), "|", flush=True)


def synthetic(sites, rows, seed=0):
    """Hourly series with a daily cycle and autocorrelated noise."""
    rng = np.random.default_rng(seed)
    noise = pd.DataFrame(rng.normal(size=(rows, sites))).ewm(alpha=0.3).mean().to_numpy()
    y = 10 + np.sin(2 * np.pi * np.arange(rows) / 24)[:, None] * rng.uniform(1, 3, sites) + noise
    names = [f"s{number:04}" for number in range(sites)]
    return pd.DataFrame(
        {"time": np.repeat(np.arange(rows), sites), "site": np.tile(names, rows), "y": y.ravel().round(3)}
    )


def run_sections(sections):
    """Run those named on the command line, or all."""
    by_name = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
