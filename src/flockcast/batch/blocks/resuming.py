"""Whether a night of several blocks may go on from their later snapshots, and replay next to nothing.

Each block has two snapshots of its models: one from at least `--lateness` steps ago, and one from the last few. The
earlier is needed only if the later has learnt something that tonight's rows change.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from flockcast.batch.replay import closures
from flockcast.readings import steps
from flockcast.readings.calendar import Calendar
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.recent import Recent, Window
from flockcast.readings.series import Merging
from flockcast.readings.steps import Readings

REPLAYED = 4  # steps, at the most, before a new later snapshot is taken. To write one costs as much as to replay five


def only_adds(before: Recent, merging: Merging, tick: int, horizon: int, known: Iterable[str]) -> bool:
    """Whether all is as it was up to the tick, and so are the known covariates of the forecasts up to there."""
    for name, first in merging.changed.items():
        old, new = before.windows.get(name, Window()).readings, merging.recent.windows[name].readings
        if first <= tick:
            return False
        if first <= tick + horizon and len(old.ticks):
            old, new = old.through(tick + horizon), new.through(tick + horizon)
            if not all(_is_same(old, new, column) for column in known):
                return False
    return True


def are_in_step(merging: Merging, moved: Mapping[str, Window], tick: int) -> bool:
    """Whether each site whose cutoff moves had come to the tick, or begins after it. One that returns may not have."""
    for name, own in merging.recent.windows.items():
        if (cutoff := moved[name].cutoff) != own.cutoff:
            reached = own.readings.measured().ticks[0] - 1 if own.cutoff == NEVER else own.cutoff
            if min(reached, cutoff) < tick:
                return False
    return True


def finds_closures(before: Recent, merging: Merging, calendar: Calendar) -> bool:
    """Whether tonight's rows first show when a site is shut, which puts zeros into its past."""

    def shut(recent: Recent, name: str) -> np.ndarray | None:
        return closures.find(np.unique(recent.windows.get(name, Window()).readings.measured().ticks), calendar)

    found = (shut(merging.recent, name) for name in merging.changed if shut(before, name) is None)
    return any(own is not None and own.any() for own in found)


def _is_same(old: Readings, new: Readings, column: str) -> bool:
    def given(rows: Readings) -> tuple[np.ndarray, np.ndarray]:
        values = rows.others.get(column, np.full(len(rows.ticks), np.nan))
        return rows.ticks[is_given := steps.is_given(values)], values[is_given]

    return all(map(np.array_equal, given(old), given(new)))
