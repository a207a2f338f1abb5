"""The least and the greatest value of each step: numbers, or columns, as for a capacity that changes.

Such a column is a known covariate, so its future comes by the same ways. Where it is missing, the last value holds.
Where the two bounds cross, the greatest holds.
"""

from collections.abc import Sequence

import numpy as np

from flockcast.errors import InputError
from flockcast.kernels.compiler import inline, kernel
from flockcast.model.design import Covariate
from flockcast.model.panels import GREATEST, LEAST, RUN, Panel
from flockcast.options.model import Outputs

_NO_COLUMN = -1


class Bounds:
    """Those of one model."""

    def __init__(self, outputs: Outputs, covariates: Sequence[Covariate], horizon: int) -> None:
        self.in_columns, self._any, self._horizon = any(outputs.bound_columns), outputs.is_bounded, horizon
        self._numbers = np.array(outputs.bounds)
        self._columns = np.array([_column(name, covariates) for name in outputs.bound_columns])

    def fixed(self, rows: int) -> np.ndarray:
        """As `Issued.bounds`, with those that are numbers."""
        return np.tile(self._numbers[:, None, None], (1, rows if self._any else 0, 1 + self._horizon))

    def fill(self, panel: Panel, runs: np.ndarray, last: np.ndarray, out: np.ndarray) -> None:
        """Put in those that are columns. `last` is by run and column: the covariates last given before it."""
        _fill(self._numbers, self._columns, runs, last, panel.covariates, panel.expected, out)

    def ahead(self, known: np.ndarray | None, last: np.ndarray | None = None) -> np.ndarray | None:
        """By LEAST and GREATEST, and by step, for these future covariates. None if there are no bounds."""
        if not self._any:
            return None
        out = self.fixed(1)
        if self.in_columns:
            rows = np.full((1 + self._horizon, self._columns.max() + 1), np.nan)
            if last is not None:
                rows[0] = last[: rows.shape[1]]
            if known is not None and len(known):
                rows[1 : 1 + len(known)] = known[: self._horizon, : rows.shape[1]]
            runs = np.zeros(1, RUN)
            runs["count"] = 1
            _fill(self._numbers, self._columns, runs, rows[:1], rows, np.empty((0, 0, 0)), out)
        return out[:, 0, 1:]


def within(bands: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    return bands if bounds is None else bands.clip(bounds[LEAST], bounds[GREATEST])


def of_sums(bounds: np.ndarray | None, lengths: Sequence[int]) -> np.ndarray | None:
    """With a sum of each length in place of a step."""
    return None if bounds is None else bounds.cumsum(axis=-1)[..., np.array(lengths) - 1]


def _column(name: str | None, covariates: Sequence[Covariate]) -> int:
    if name is None:
        return _NO_COLUMN
    place = [covariate.name for covariate in covariates].index(name)
    if covariates[place].width > 1:
        raise InputError(f"the column {name!r:.40} is a bound, so it must hold numbers, not text or categories")
    return sum(covariate.width for covariate in covariates[:place])


@kernel
def _fill(
    numbers: np.ndarray,
    columns: np.ndarray,
    runs: np.ndarray,
    last: np.ndarray,
    covariates: np.ndarray,
    expected: np.ndarray,
    out: np.ndarray,
) -> None:
    for side, column in enumerate(columns):
        out[side] = numbers[side]
        for number, run in enumerate(runs if column != _NO_COLUMN else runs[:0]):
            held = _given_or(last[number, column], numbers[side])
            for offset in range(run.count):
                row, bounds = run.row + offset, out[side, run.out + offset]
                bounds[0] = held = _given_or(covariates[row, column], held)
                for step in range(1, len(bounds)):
                    given = expected[row + step, step - 1, column] if len(expected) else covariates[row + step, column]
                    bounds[step] = _given_or(given, bounds[step - 1])
    for row in range(out.shape[1]):
        for step in range(out.shape[2]):
            out[LEAST, row, step] = min(out[LEAST, row, step], out[GREATEST, row, step])


@inline
def _given_or(value: float, before: float) -> float:
    return value if np.isfinite(value) else before
