"""Each site's latest rows, kept for a foundation model, which reads a far longer history than the members do."""

from typing import NamedTuple

import numpy as np

from flockcast.model.design import Design
from flockcast.model.panels import Issued, Panel
from flockcast.model.stages.censoring import median_above
from flockcast.options import limits
from flockcast.storage import Tree, arrays

LENGTH = 4096  # rows
TRUSTED_FROM, READING, COVARIATES = range(3)  # columns. The first is the tick from which the reading was not suspect


class Kept(NamedTuple):
    rows: np.ndarray  # by site, row and column; the last row is the latest
    tick: np.ndarray  # of that row


class Context:
    """A monitor. A category has one column here, whose values only tell one category from another."""

    every_step = False

    def __init__(self, design: Design, deviations: float) -> None:
        widths = np.array([covariate.width for covariate in design.covariates], int)
        self.columns = widths.cumsum() - widths  # each covariate's first, among the design's columns
        self.blank = Kept(np.full((1, LENGTH, COVARIATES + len(widths)), np.nan), np.zeros(1, np.int64))
        self._deviations = deviations

    def observe(self, state: Kept, panel: Panel, issued: Issued) -> None:
        for run in panel.runs:
            site = run["site"]
            state.rows[site] = self.extended(state.rows[site], state.tick[site], panel, run, issued)[-LENGTH:]
            state.tick[site] = run["tick"] + run["count"] - 1

    def restore(self, site: Kept, tree: Tree) -> None:
        arrays.restore(site, tree)

    def extended(self, kept: np.ndarray, tick: int, panel: Panel, run: np.void, issued: Issued) -> np.ndarray:
        """The rows that were kept up to `tick`, and after them those of the run."""
        count, start = int(run["count"]), int(run["tick"])
        own, verdicts = slice(run["row"], run["row"] + count), issued.verdicts[run["out"] : run["out"] + count]
        new = np.column_stack([np.zeros(count), panel.readings[own], panel.covariates[own][:, self.columns]])
        new[np.abs(new) > limits.VALUE] = np.nan
        new[:, TRUSTED_FROM] = np.where(verdicts["suspect"], np.inf, -np.inf)
        bounded = panel.censored[own] & np.isfinite(new[:, READING])
        new[bounded, READING] = median_above(new[bounded, READING], verdicts[bounded], self._deviations)
        rows = np.concatenate([kept if tick == start - 1 else self.blank.rows[0], new])
        for row in np.flatnonzero(verdicts["cleared"]):
            suspects = np.flatnonzero(rows[: LENGTH + row, TRUSTED_FROM] == np.inf)
            rows[suspects[-verdicts["cleared"][row] :], TRUSTED_FROM] = start + row
        return rows
