"""A group's first rows. They are held until they show the covariates and the time grid, and then make the sites."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from flockcast.api.group import Group, Row, needed
from flockcast.errors import InputError
from flockcast.model.columns import Covariates, Values
from flockcast.model.design import Design
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.readings.calendar import Calendar, infer_calendar, parse_time

HELD = 4  # rows whose times show the step; nothing is learnt from so few anyway


class Opening:
    """A round of a group's first rows. Nothing changes before `commit`, so any row may still be refused."""

    def __init__(self, group: Group) -> None:
        self._group, self._settings = group, group.settings
        self._covariates = group.covariates
        self._held = {name: list(rows) for name, rows in group.held.items()}
        self._has_grid = False
        self._calendar: Calendar | None = None

    def add(self, name: str, y: object, x: Values | None = None, time: object = None, censored: object = False) -> None:
        group, settings, held = self._group, self._settings, self._held[name]
        if self._covariates is None:
            _check_limit_columns(group, x)
            self._covariates = Covariates.of(group.covariates_in(x), settings.known, settings.categories)
        row = group.values(self._covariates, y, x, censored)._replace(time=None if time is None else parse_time(time))
        times = (*(earlier.time for earlier in held), row.time)
        if held and (type(row.time) is not type(times[0]) or not row.time > times[-2]):
            raise InputError(f"each of the first rows needs a time later than the last, not {row.time}")
        if self._has_grid and row.time is not None:
            needed(self._calendar).tick(row.time)
        elif row.time is not None and (settings.every or held):
            _check_grid(times, tuple(map(str, times)), settings.every, settings.timezone)
        held.append(row)
        if not self._has_grid and (row.time is None or settings.every or len(held) == HELD):
            self._has_grid = True
            if row.time is not None:
                self._calendar = infer_calendar(list(times), settings.every, settings.timezone)

    def commit(self, round: int | None = None) -> int | None:
        """Returns the latest tick, if the grid is now known."""
        group, calendar = self._group, self._calendar
        if not (self._has_grid and self._covariates):
            group.covariates, group.held = self._covariates, self._held
            return None
        queues = {name: _on_grid(rows, calendar) for name, rows in self._held.items()}
        sites = Sites(resolve(Design.of(self._settings, self._covariates, calendar)), self._settings.outputs())
        group.covariates, group.sites, group.held = self._covariates, sites, {name: [] for name in queues}
        group.on_opening()
        sites.add(queues)
        ticks = []
        for turn in range(max(map(len, queues.values()))):
            ticks.append(group.learn({name: rows[turn] for name, rows in queues.items() if turn < len(rows)}, round))
        return max(tick for tick in ticks if tick is not None)


def _check_limit_columns(group: Group, x: Values | None) -> None:
    """So that a misspelt one is not ignored in silence."""
    for role, names in {"the limit to alert at": group.limit_columns, "a bound": group.settings.bound_columns}.items():
        for name in filter(None, names):
            if not (isinstance(x, Mapping) and name in x):
                raise InputError(f"{role} is the column {name!r:.40}, which the first row's x does not have")


@lru_cache(maxsize=16)
def _check_grid(times: tuple[Any, ...], spelt: tuple[str, ...], every: str | None, timezone: str | None) -> None:
    """A fleet's nodes mostly have the same times. `spelt` tells apart those that differ only in their zone."""
    if (np.diff(infer_calendar(list(times), every, timezone).ticks(list(times))) < 1).any():
        raise InputError("the first times lie on no regular grid; give the step with every=")


def _on_grid(rows: list[Row], calendar: Calendar | None) -> list[Row]:
    """The grid may be another node's, and coarser. Then the first row of each step is kept."""
    if calendar is None:
        return rows
    placed: dict[int | None, Row] = {}
    for row in rows:
        tick = None if row.time is None else calendar.tick(row.time)
        placed.setdefault(tick, row._replace(tick=tick))
    return list(placed.values())
