"""A later file's rows for one site, with those that are kept. They may add, repeat or correct."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from flockcast.readings import steps
from flockcast.readings.recent import joined
from flockcast.readings.steps import KEY, Readings


class Merged(NamedTuple):
    readings: Readings
    new: np.ndarray  # the tick of each time whose reading is new or has changed
    first: int | None  # the first tick at which any field has
    repeats: int  # rows whose readings were there already
    fewer: int = 0  # times whose readings were replaced by fewer


def merged(old: Readings, new: Readings) -> Merged:
    """Field by field, a file's rows for one time count together, and replace an earlier file's with no other keys."""
    if not len(new.ticks):
        return Merged(old, new.ticks, None, 0)
    if not len(old.ticks) or new.ticks[0] > old.ticks[-1]:
        both = joined(old, new) if len(old.ticks) else new
        return Merged(both, new.ticks[~np.isnan(new.values)], int(new.ticks[0]), 0)
    if KEY in old.others and (is_apart := _told_apart(old, new)).any():
        rest = merged(old.take(~is_apart), new)
        return rest._replace(readings=joined(old.take(is_apart), rest.readings).ordered())

    both = joined(old, new)
    order = np.lexsort((both.moments, both.ticks))
    both, is_new = both.take(order), order >= len(old.ticks)
    times, is_kept, changes = both.times(), np.zeros(len(order), bool), []
    for column in (both.values, *both.others.values()):
        given = steps.is_given(column)
        numbers = pd.factorize(column)[0] if column.dtype == object else np.where(given, column, 0.0)
        ours, theirs = (_digest(times, numbers, given & side) for side in (~is_new, is_new))
        is_replaced = theirs[0] > 0
        if column is both.values:
            fewer = int((is_replaced & (theirs[0] < ours[0])).sum())
        changes.append(is_replaced & (ours != theirs).any(axis=0))
        is_dropped = is_replaced[times] & ~is_new
        column[is_dropped] = None if column.dtype == object else np.nan
        is_kept |= given & ~is_dropped
    ticks = both.ticks[np.searchsorted(times, np.arange(times[-1] + 1))]
    changed = ticks[np.any(changes, axis=0)]
    repeats = int((is_new & ~np.isnan(both.values) & ~changes[0][times]).sum())
    first = int(changed[0]) if len(changed) else None
    return Merged(both.take(is_kept).ordered(), ticks[changes[0]], first, repeats, fewer)


def _told_apart(old: Readings, new: Readings) -> np.ndarray:
    """The old readings that have keys, at a time when the new ones all have others."""

    def rows(readings: Readings) -> list[tuple[int, int, float]]:
        return list(zip(readings.ticks.tolist(), readings.moments.tolist(), readings.others[KEY].tolist(), strict=True))

    theirs = set(rows(new.measured()))
    keyed = {row[:2] for row in theirs} - {row[:2] for row in theirs if math.isnan(row[2])}
    return np.array([row[:2] in keyed and row not in theirs for row in rows(old)]) & ~np.isnan(old.others[KEY])


def _digest(times: np.ndarray, numbers: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each time, enough of the chosen rows to tell whether they are the same ones."""
    values = chosen * numbers
    return np.array([np.bincount(times, weights) for weights in (chosen, values, values * values)])
