"""Sites' rows, and how they are laid out as a panel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flockcast.model.design import Design
from flockcast.model.monitors import errors
from flockcast.model.panels import RUN, Panel
from flockcast.readings.calendar.dates import Dates


class Rows(NamedTuple):
    """Successive ticks of one site, later than its last. NaN is missing."""

    start: int
    readings: np.ndarray
    covariates: np.ndarray  # by row and column. It may go on past the readings, with the future known ones
    fresh: np.ndarray | None = None  # whether the weights have yet to learn each row; by default they have
    asked: np.ndarray | None = None  # whether every step is to be forecast from each row; by default it is
    censored: np.ndarray | None = None  # whether each reading is only a lower bound; by default none is
    # By row, step and known column: the row's known covariates as they were forecast that many steps before it. It goes
    # on past the readings, as `covariates` does. NaN holds the last value. By default they were known exactly.
    expected: np.ndarray | None = None
    limits: np.ndarray | None = None  # by row: the upper and the lower limit to warn of. NaN holds the last


class PanelMaker:
    def __init__(self, design: Design) -> None:
        self._horizon, self._columns, self._known = design.horizon, len(design.columns), len(design.known_columns)
        self._stride = errors.stride(design)
        self.dates = Dates(design.calendar, design.holidays)

    def panel(self, rows: Mapping[int, Rows]) -> Panel:
        """A run for each site, by its place. The dates are left until it is known which runs are wanted."""
        runs = np.zeros(len(rows), RUN)
        runs["site"] = list(rows)
        runs["tick"] = [own.start for own in rows.values()]
        runs["count"] = [len(own.readings) for own in rows.values()]
        lengths = runs["count"] + self._horizon
        runs["row"] = lengths.cumsum() - lengths
        expects = any(own.expected is not None for own in rows.values())
        limited = any(own.limits is not None for own in rows.values())
        panel = self._empty(runs, int(lengths.sum()), expects, limited)
        for own, row, length in zip(rows.values(), runs["row"].tolist(), lengths.tolist(), strict=True):
            for name, given in zip(Rows._fields[1:], own[1:], strict=True):
                if given is not None:
                    getattr(panel, name)[row : row + min(len(given), length)] = given[:length]
            panel.asked[row + -own.start % self._stride : row + length : self._stride] = True  # to sample the errors
        return panel

    def single(self) -> Panel:
        """For one row, to be filled in."""
        panel = self._empty(np.zeros(1, RUN), 1 + self._horizon, expects=False, limited=True)
        return panel._replace(dates=self.dates.span(0, 1 + self._horizon).copy())

    def dated(self, panel: Panel, runs: np.ndarray) -> Panel:
        """With these runs, and the dates that they need. Each run is told where its own begin."""
        lengths = runs["count"] + self._horizon
        first, end = int(runs["tick"].min()), int((runs["tick"] + lengths).max())
        if end - first <= lengths.sum():
            runs["date"] = runs["tick"] - first
            return panel._replace(runs=runs, dates=self.dates.span(first, end - first))
        runs["date"] = lengths.cumsum() - lengths  # the sites are far apart in time
        spans = zip(runs["tick"].tolist(), lengths.tolist(), strict=True)
        return panel._replace(runs=runs, dates=np.concatenate([self.dates.span(*span) for span in spans]))

    def _empty(self, runs: np.ndarray, length: int, expects: bool, limited: bool) -> Panel:
        return Panel(
            runs=runs,
            readings=np.full(length, np.nan),
            covariates=np.full((length, self._columns), np.nan),
            fresh=np.ones(length, bool),
            asked=np.ones(length, bool),
            censored=np.zeros(length, bool),
            expected=np.full((length * expects, self._horizon, self._known), np.nan),
            dates=self.dates.span(0, 0),
            limits=np.full((length * limited, 2), np.nan),
        )
