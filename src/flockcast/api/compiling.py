"""Use every kernel once, so that all are in the cache."""

import tempfile
from collections.abc import Iterator
from typing import Any, Final

import numpy as np
import pandas as pd

import flockcast

TRAINERS: Final = "ekf", "pf", "rbpf", "sgd"


def compile_all() -> Iterator[str]:
    """Yields the title of each part, just before compiling it."""
    rows, random = 24, np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(1, 2, (3 * rows, 3)), columns=["y", "known", "past"])
    table["site"] = np.repeat(["a", "b", "c"], rows)
    table["time"] = np.tile(pd.date_range("2024-01-01", periods=rows), 3)
    usual: dict[str, Any] = {"target": "y", "known": "known", "past": "past", "horizon": 2}

    yield "the ensemble"
    with tempfile.TemporaryDirectory() as out:
        flockcast.run(table, **usual, out=out).explain("a")
    yield "signals, sums, totals and warnings"
    flockcast.run(table, **usual, share="signals", sum_over=[2], total=True, alert_above=2, pretrained=False)
    for trainer in TRAINERS:
        yield f"the trainer {trainer}"
        flockcast.run(table, **usual, trainer=trainer, hidden=1)
        flockcast.Regressor(trainer, hidden=1).learn_many(random.normal(size=(rows, 2, 1)), random.normal(size=rows))
