"""Rows whose time is far from every other: a mistyped year, a clock that was reset.

One such row would move its site's cutoff for good. A site that really returns after a long gap has further rows
near its first, in the same file or the next.
"""

import numpy as np
import pandas as pd

from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.grid import parse_every
from flockcast.readings.calendar.inference import epoch_of, intervals
from flockcast.readings.calendar.values import EPOCHS, SECOND, WEEK
from flockcast.readings.tables.rows import TableRows

# Far is a week, but within these numbers of steps. Plain numbers have no week.
FEWEST_STEPS, MOST_STEPS, PLAIN_STEPS = 10, 1000, 100
# Where a table has long gaps again and again, far is also this many times the third longest.
GAPS = 3


def find_strays(
    rows: TableRows, layout: Layout, calendar: Calendar | None, saved_ticks: np.ndarray
) -> tuple[np.ndarray, float | None]:
    """A mask of the stray rows, and the time to remember in case the next file goes on from it.

    This comes before the grid is found, which a stray would spoil. Times are in seconds, or plain numbers.
    """
    none, doubted = np.zeros(len(rows), bool), layout.memory.doubted if layout.memory else None
    dated = isinstance(rows.times, pd.DatetimeIndex)
    if not len(rows) or (calendar and not calendar.epoch and dated == (calendar.unit == "number")):
        return none, doubted
    times, timed = _in_seconds(rows.times, layout, calendar)
    saved = _saved_times(rows.times, calendar, saved_ticks) if calendar else np.empty(0)
    distinct = np.unique(times)
    if len(distinct) < 3 and not len(saved):
        return none, doubted

    reach = _reach(times, rows.site, timed, calendar or (parse_every(layout.every) if layout.every else None))
    if doubted is not None and len(saved) and (times > doubted).any():
        # A second row past a first shows the pace at which this site now reports.
        reach = max(reach, 2 * (doubted - saved.max()))
    lone = _lone(distinct, times, rows.site, saved, reach)
    if lone.any() and (~lone).sum() > GAPS:
        gaps = np.diff(distinct[(distinct >= distinct[~lone][0]) & (distinct <= distinct[~lone][-1])])
        lone = _lone(distinct, times, rows.site, saved, max(reach, GAPS * np.sort(gaps)[-GAPS]))
    trusted = np.concatenate([distinct[~lone], saved])
    # A sparse table has no bulk to be far from. A file of a row or two has the saved series for one.
    if lone.mean() >= 0.5 and (lone.sum() > 2 or not len(saved)):
        return none, None
    strays = (times < trusted.min()) | (times > trusted.max())

    clock = saved.max(initial=-np.inf)
    if trusted.max() > clock:  # true rows have gone on
        return strays, None
    return strays, float(times[times > clock].min()) if (times > clock).any() else doubted


def _in_seconds(times: pd.Index, layout: Layout, calendar: Calendar | None) -> tuple[np.ndarray, bool]:
    """Each time as a float, and whether it counts seconds."""
    if isinstance(times, pd.DatetimeIndex):
        return times.asi8 / SECOND, True
    numbers = times.to_numpy(float)
    epoch = calendar.epoch if calendar else None if layout.dates == "number" else epoch_of(np.median(numbers))
    return (numbers / EPOCHS[epoch], True) if epoch else (numbers, False)


def _saved_times(times: pd.Index, calendar: Calendar, ticks: np.ndarray) -> np.ndarray:
    """On the clock that these times are written by."""
    if calendar.unit == "number":
        return calendar.times(ticks).astype(float)
    moments = calendar.moments(ticks)
    local = isinstance(times, pd.DatetimeIndex) and times.tz is None
    return (moments.tz_localize(None) if local else moments).asi8 / SECOND


def _reach(times: np.ndarray, sites: np.ndarray, timed: bool, grid: Calendar | None) -> float:
    """How far a row may be from the nearest other."""
    if grid is None:
        step = float(np.quantile(intervals(times, sites), 0.25, method="lower"))
    else:
        step = grid.step / grid.scale if grid.unit == "number" else grid.length / SECOND
    return step * (float(np.clip(WEEK / SECOND / step, FEWEST_STEPS, MOST_STEPS)) if timed else PLAIN_STEPS)


def _lone(distinct: np.ndarray, times: np.ndarray, sites: np.ndarray, saved: np.ndarray, reach: float) -> np.ndarray:
    """Which distinct times have no other time, no cutoff and no second site within reach."""
    apart = np.diff(distinct, prepend=-np.inf, append=np.inf) > reach
    lone = apart[:-1] & apart[1:]
    saved = np.sort(saved)
    lone &= np.searchsorted(saved, distinct - reach) == np.searchsorted(saved, distinct + reach, "right")
    among = np.isin(times, distinct[lone])
    lone[lone] = pd.Series(sites[among]).groupby(times[among]).nunique().to_numpy() == 1
    return lone
