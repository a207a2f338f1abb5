"""A row that was not as expected."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from flockcast.model.stages.screening import KINDS, SOUND


class Alert(NamedTuple):
    """The band is the one that was made a step before."""

    site: str
    tick: int
    kind: str  # of `screening.KINDS`
    actual: float
    forecast: float
    lower: float
    upper: float


def raised(runs: np.ndarray, verdicts: np.ndarray, names: Mapping[int, str]) -> Iterator[Alert]:
    """By the verdicts on these runs' rows. `names` are the sites', by place."""
    for row in np.flatnonzero(verdicts["alert"] != SOUND):
        run = runs[runs["out"].searchsorted(row, "right") - 1]
        kind, *values = verdicts[["alert", "actual", "forecast", "lower", "upper"]][row].item()
        tick = int(run["tick"] + row - run["out"])
        yield Alert(names[run["site"]], tick, KINDS[kind], *values)
