"""From a meter's running total to its rise in each step. No rise depends on a later reading."""

import numpy as np

LIKE_THE_LAST = 5  # times the last rise: the most that a counter is believed to have counted since a reset
WRAPS_ABOVE = 100  # times the last rise. A smaller total that falls was reset, however near it was to a round number
WORDS = 2.0**16, 2.0**32  # where binary counters wrap. Others do so at a power of ten
WHOLE_STEP = 0.5, 1.5  # steps between the last readings of two steps, beyond which there was a gap
FEWEST_RISES = 30  # that show a series to be a running total


def rises(totals: np.ndarray) -> np.ndarray:
    """From each reading to the next, dated by the later. NaN where it cannot be known, as at the first."""
    found = np.diff(totals, prepend=np.nan)
    changes = np.flatnonzero(found != 0)
    distinct = np.concatenate([[np.nan, np.nan], totals[changes]])
    earlier, before, now = distinct[:-2], distinct[1:-1], distinct[2:]
    is_back = (before < earlier) & (now >= earlier)  # so the fall was a glitch
    found[changes[is_back]] = np.nan
    falls = now < before
    found[changes[falls]] = _across_a_fall(earlier[falls], before[falls], now[falls])
    return found


def by_step(ticks: np.ndarray, phases: np.ndarray, totals: np.ndarray, stood: bool) -> np.ndarray:
    """The rise in each step that has a reading. If the total `stood` while none came, there are no gaps."""
    each, firsts = rises(totals), np.flatnonzero(np.diff(ticks, prepend=ticks[0] - 1))
    counts, known = np.diff(firsts, append=len(ticks)), np.add.reduceat(~np.isnan(each), firsts, dtype=float)
    with np.errstate(divide="ignore", invalid="ignore"):  # an unknown rise is taken to be like the step's others
        steps = np.add.reduceat(np.nan_to_num(each), firsts) * (counts / known)
    if not stood:
        lasts = firsts + counts - 1
        spans = np.diff(ticks[lasts] - ticks[0] + phases[lasts], prepend=np.nan)
        steps[((spans < WHOLE_STEP[0]) | (spans > WHOLE_STEP[1])) & (steps != 0)] = np.nan
    steps[0] = np.nan
    return steps


def recalled(totals: np.ndarray) -> list[int]:
    """Which of these readings later rises depend on: the last, and the last that differs from it."""
    return [*np.flatnonzero(totals != totals[-1])[-1:].tolist(), len(totals) - 1]


def only_rises(readings: np.ndarray) -> bool:
    changes = np.diff(readings[~np.isnan(readings)])
    return bool(np.count_nonzero(changes) >= FEWEST_RISES and changes.min() >= 0)


def _across_a_fall(earlier: np.ndarray, before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """What a counter that began again from zero has counted. A zero itself may be false, and tells nothing."""
    last_rise = before - earlier
    likely = LIKE_THE_LAST * last_rise
    began_again = (now > 0) & (now < earlier) & (now <= likely) & (now < before / 2)
    ends = [10 ** np.floor(np.log10(np.maximum(before, 1)) + 1), *WORDS]
    rest = np.min([np.where(end > before, end - before, np.inf) for end in ends], axis=0)
    wrapped = (rest <= likely) & (before > WRAPS_ABOVE * last_rise)
    return np.where(began_again, now + np.where(wrapped, rest, 0), np.nan)
