"""Which step a time belongs to, for a table's rows and a device's alike.

A row's place is a tick and a *moment*: how far its time is from the tick's own. Moments and instants are in
microseconds as they pass, or for plain numbers in `FINE` parts of a step.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY

FINE = 10**12
BLOCK = 64  # ticks whose times are worked out at once, since pandas takes as long for one

Numbers = Any  # one whole number, or an array of them


def instant_of(calendar: Calendar, ticks: Numbers) -> Numbers:
    """A tick's own time, on a grid of dates."""
    if calendar.unit == "elapsed":
        return ticks * calendar.step + calendar.offset
    if not isinstance(ticks, np.ndarray):
        return int(_instants(calendar, ticks // BLOCK)[ticks % BLOCK])
    blocks, which = np.unique(ticks // BLOCK, return_inverse=True)
    known = np.array([_instants(calendar, block) for block in blocks.tolist()], np.int64).reshape(-1, BLOCK)
    return known[which, ticks % BLOCK]


def place_date(calendar: Calendar, nearest: Numbers, instants: Numbers, containing: bool) -> tuple[Numbers, Numbers]:
    """Ticks and moments. A time stays at its `nearest` tick, or if `containing` goes to the step that it falls in."""
    ticks = nearest
    if containing:
        ticks = ticks + (instants >= _begin(calendar, ticks + 1)) - (instants < _begin(calendar, ticks))
    return ticks, instants - instant_of(calendar, ticks)


def place_number(calendar: Calendar, nearest: Numbers, numbers: Numbers, containing: bool) -> tuple[Numbers, Numbers]:
    """The same for plain numbers."""
    beyond = (numbers * calendar.scale - nearest * calendar.step - calendar.offset) / calendar.step
    moments = np.rint(beyond * FINE).astype(np.int64)
    earlier = (moments < 0) & containing
    return nearest - earlier, moments + earlier * FINE


def phase(calendar: Calendar, ticks: Numbers, moments: Numbers) -> Numbers:
    """The share of its step that has passed at each moment."""
    if calendar.unit == "number":
        return moments / FINE
    begin = _begin(calendar, ticks)
    length = DAY if calendar.unit == "business" else _begin(calendar, ticks + 1) - begin
    return (instant_of(calendar, ticks) + moments - begin) / length


def second_pass(
    firsts: Sequence[int], readings: Sequence[object], shift: int, earlier: Mapping[int, object], summed: bool
) -> list[bool]:
    """Which of one site's local times, in the hour that the clocks repeat, are from its second pass.

    `firsts` are their instants in the first pass, in the order in which they came, and the second is `shift` later.
    `earlier` has the site's other readings from about then, by instant.
    """
    turns = [at for at, (before, after) in enumerate(pairwise(firsts), 1) if after < before]
    if len(turns) == 1:
        return [at >= turns[0] for at in range(len(firsts))]
    rows_at: dict[int, list[int]] = {}
    for row, first in enumerate(firsts):
        rows_at.setdefault(first, []).append(row)
    are_transactions = summed and not turns and len(rows_at) > 1
    if len(rows_at) < len(firsts) and not are_transactions:
        later = {row for rows in rows_at.values() for row in _later_half(rows, readings)}
        return [row in later for row in range(len(firsts))]
    return [_goes_on_in_second_pass(firsts[0], readings[0], shift, earlier)] * len(firsts)


def _later_half(rows: list[int], readings: Sequence[object]) -> list[int]:
    """Of the rows at one local time. A file may have been exported twice, so equal readings stay together."""
    distinct = list(dict.fromkeys(readings[row] for row in rows))
    if len(distinct) == 2:
        return [row for row in rows if readings[row] == distinct[1]]
    return rows[(len(rows) + 1) // 2 :]


def _goes_on_in_second_pass(first: int, reading: object, shift: int, earlier: Mapping[int, object]) -> bool:
    """A reading that the site has already is a repeat. Any other is nearest to where its next one is due."""
    if earlier.get(first + shift) == reading:
        return True
    if len(earlier) < 2:
        return earlier.get(first, reading) != reading
    before, last = sorted(earlier)[-2:]
    if last >= first + 2 * shift:  # it comes late, so it is for the pass that lacks it
        return earlier.get(first, reading) != reading and first + shift not in earlier
    if earlier.get(first) == reading and earlier[before] != earlier[last]:
        return False
    return last >= first and last + (last - before) > first + shift / 2


def _begin(calendar: Calendar, ticks: Numbers) -> Numbers:
    if calendar.closing:  # a period that goes by its last day
        return instant_of(calendar, ticks - 1) + DAY
    return instant_of(calendar, ticks)


@lru_cache(maxsize=4096)
def _instants(calendar: Calendar, block: int) -> np.ndarray:
    return calendar.moments(block * BLOCK + np.arange(BLOCK)).asi8
