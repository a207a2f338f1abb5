"""What a foundation model is told of a site: its long history, and the covariates that are to come."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from flockcast.model.design import Design
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors.context import COVARIATES, LENGTH, READING, TRUSTED_FROM, Context
from flockcast.model.panels import Issued, Panel


class Question(NamedTuple):
    """All that the model is told at one cutoff."""

    readings: np.ndarray  # from the first that is not missing
    past: np.ndarray  # by row and covariate, the known ones first
    future: np.ndarray  # by step and known covariate
    categories: np.ndarray  # whether each covariate is one

    def digest(self) -> bytes:
        shapes = repr([part.shape for part in self]).encode()
        return hashlib.sha256(b"".join([shapes, *(part.tobytes() for part in self)])).digest()


def latest_question(sites: Sites, name: str, known: np.ndarray | None) -> Question:
    design, tick = sites.spec.design, sites.tick(name)
    assert tick is not None
    future = np.full((design.horizon, len(design.known_columns)), np.nan)
    if known is not None and len(known):
        future[: len(known)] = known[: len(future), : future.shape[1]]
    rows = sites.monitored("context").rows[sites.index[name]]
    return _question(design, _context(sites), rows, tick, future)


class Asker:
    """Makes a replay's questions. Make it before the sites learn their rows, and show it every run, in order."""

    def __init__(self, sites: Sites, names: Iterable[str]) -> None:
        self._design, self._context = sites.spec.design, _context(sites)
        kept, places = sites.monitored("context"), {name: sites.index[name] for name in names}
        self._kept = {name: (kept.rows[place].copy(), int(kept.tick[place])) for name, place in places.items()}

    def questions(
        self, names: Sequence[str], panel: Panel, runs: np.ndarray, issued: Issued, wanted: np.ndarray
    ) -> list[tuple[str, int, Question]]:
        """Each with its site and cutoff. `names` has one for each run, and `wanted` a flag for each issued row."""
        steps, known = np.arange(self._design.horizon), len(self._design.known_columns)
        found = []
        for name, run in zip(names, runs, strict=True):
            rows = self._context.extended(*self._kept[name], panel, run, issued)
            self._kept[name] = rows[-LENGTH:].copy(), int(run["tick"] + run["count"] - 1)
            for offset in np.flatnonzero(wanted[run["out"] : run["out"] + run["count"]]):
                coming, cutoff = run["row"] + offset + 1 + steps, int(run["tick"] + offset)
                future = panel.expected[coming, steps] if len(panel.expected) else panel.covariates[coming, :known]
                history = rows[offset + 1 : offset + 1 + LENGTH]
                found.append((name, cutoff, _question(self._design, self._context, history, cutoff, future)))
        return found


def _context(sites: Sites) -> Context:
    context = sites.monitors["context"]
    assert isinstance(context, Context)
    return context


def _question(design: Design, context: Context, rows: np.ndarray, cutoff: int, future: np.ndarray) -> Question:
    """`rows` end at the cutoff. `future` has the design's known columns by step; a missing one holds its last value."""
    readings = _without_wild(rows[:, READING], suspect=rows[:, TRUSTED_FROM] > cutoff)
    present = np.flatnonzero(~np.isnan(readings))
    first = present[0] if len(present) else len(rows)
    known = sum(covariate.known for covariate in design.covariates)
    future = np.where(np.isfinite(future), future, np.nan)[:, context.columns[:known]]
    held = pd.DataFrame(np.concatenate([rows[:, COVARIATES : COVARIATES + known], future])).ffill().to_numpy()
    categories = np.array([covariate.width > 1 for covariate in design.covariates], bool)
    return Question(readings[first:].copy(), rows[first:, COVARIATES:].copy(), held[len(rows) :].copy(), categories)


def _without_wild(readings: np.ndarray, suspect: np.ndarray) -> np.ndarray:
    """The model copes with an ordinary outlier, but it scales by the standard deviation, which a -9999 would swamp."""
    trusted = readings[~suspect & ~np.isnan(readings)]
    if not len(trusted):
        return np.full(len(readings), np.nan)
    low, high = trusted.min(), trusted.max()
    return np.where((readings < low - (high - low)) | (readings > high + (high - low)), np.nan, readings)
