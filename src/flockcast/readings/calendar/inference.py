"""Finding the grid that a series' times lie on."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from msgspec.structs import replace
from numpy.typing import ArrayLike

from flockcast.errors import InputError
from flockcast.readings.calendar.grid import Calendar, parse_every
from flockcast.readings.calendar.values import (
    DAY,
    EPOCHS,
    HOUR,
    MINUTE,
    SECOND,
    SPANS,
    as_counts,
    as_index,
    from_epoch,
    time_zone,
    zone_name,
)

_USUAL_STEPS = np.array(
    [n * span for span in (1000, SECOND, MINUTE) for n in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [n * 1000 for n in (50, 100, 200, 250, 500)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)]
)


def infer_calendar(
    times: ArrayLike, every: str | None = None, timezone: str | None = None, sites: ArrayLike = 0
) -> Calendar:
    """The grid that fits `times`. `sites` numbers the series of each time, where there are several."""
    index = as_index(times)
    given = None if every is None else parse_every(every)
    if not len(index):
        if given is None:
            raise InputError("there are no times to find the step from; give --every, such as --every 1h")
        return given if given.unit == "number" else _fit(pd.DatetimeIndex([]), given, timezone or "UTC", sites)
    if isinstance(index, pd.DatetimeIndex):
        if given and given.unit == "number":
            raise InputError(f"the times are dates, so --every {every} needs a unit, such as {every}h or {every}d")
        return _fit(index, given, timezone or zone_name(index), sites)
    epoch = epoch_of(index.min())
    if epoch and epoch == epoch_of(index.max()) and not (given and given.unit == "number"):
        return replace(_fit(from_epoch(index, epoch), given, timezone or "UTC", sites), epoch=epoch)
    if given and given.unit != "number":
        raise InputError(f"the times are plain numbers, so --every {every} must be one too, such as --every 1")
    scale = SECOND if (index % 1 != 0).any() or (given and given.scale > 1) else 1
    counts = as_counts(index, scale)
    step = given.step * scale // given.scale if given else _step(intervals(counts, sites), timed=False)
    return Calendar("number", step, _offset(counts, step), scale=scale)


def epoch_of(number: float) -> str | None:
    """The unit in which this number is a time from 1973 to 2096, if there is one."""
    return next((name for name, count in EPOCHS.items() if 10**8 * count <= number < 4e9 * count), None)


def _fit(index: pd.DatetimeIndex, given: Calendar | None, zone: str | None, sites: ArrayLike) -> Calendar:
    """Find the step of dated times, unless it is given, and then where the grid lies."""
    if zone:
        time_zone(zone)
    wall, elapsed = (Calendar(unit, 1, zone=zone).microseconds(index) for unit in ("wall", "elapsed"))
    calendar = replace(given or _guess(wall, elapsed, sites), zone=zone)
    step = calendar.step
    if not len(index) or (given and np.ptp(elapsed) and np.median(intervals(elapsed, sites)) < 0.6 * calendar.length):
        # With no times, or several to a step, nothing says where a step starts but the clock.
        return _from_midnight(calendar) if calendar.unit == "elapsed" else calendar
    calendar = replace(calendar, closing=False)  # the times are on the grid, and say where it lies
    if calendar.unit != "elapsed":
        calendar = replace(calendar, at=_offset(wall, DAY))
        if calendar.unit == "month" and not calendar.weekday:
            days = pd.DatetimeIndex(wall.astype("M8[us]"))
            calendar = replace(calendar, day=31 if days.is_month_end.mean() > 0.5 else _mode(days.day))
        if calendar.unit == "business" and not (weekends := calendar.weekends(index)).all():
            wall = wall[~weekends]  # which are refused row by row
        return replace(calendar, offset=_mode(calendar.units(wall) % step))
    on_wall = replace(calendar, unit="wall", offset=_offset(wall, step))
    on_elapsed = replace(calendar, offset=_offset(elapsed, step))
    if step <= HOUR or (zone in (None, "UTC") and step % DAY):
        return on_elapsed
    # A longer step may follow either clock. Prefer the one that more times are on, then the one through midnight.
    fits = [
        (np.sum((counts - grid.offset) % step == 0), grid.offset % DAY == 0)
        for grid, counts in ((on_wall, wall), (on_elapsed, elapsed))
    ]
    return on_wall if fits[0] >= fits[1] else on_elapsed


def _from_midnight(calendar: Calendar) -> Calendar:
    """A grid of elapsed time, moved so that a step starts at each local midnight."""
    step, local = calendar.step, calendar.zone not in (None, "UTC")
    if step % DAY == 0 or (local and step > HOUR):
        return replace(calendar, unit="wall")
    shift = datetime(2024, 1, 1, tzinfo=time_zone(calendar.zone or "UTC")).utcoffset() or timedelta()
    return replace(calendar, offset=-shift // timedelta(microseconds=1) % step)


def _guess(wall: np.ndarray, elapsed: np.ndarray, sites: ArrayLike) -> Calendar:
    gaps = intervals(elapsed, sites)
    if np.median(gaps) > 1.5 * HOUR:
        gaps = min(intervals(wall, sites), gaps, key=lambda gaps: len(np.unique(gaps)))
    if np.quantile(gaps, 0.25) > 25 * DAY:
        days = pd.DatetimeIndex(wall.astype("M8[us]"))
        months = np.round(gaps / (30.44 * DAY)).astype(np.int64).clip(1)
        whole_months = np.quantile(np.abs(gaps / DAY - months * 30.44), 0.9) < 5 and (gaps % gaps.min()).any()
        if whole_months or days.day.nunique() == 1 or days.is_month_end.all():
            return Calendar("month", _step(months, timed=False))
    step = _step(gaps, timed=True)
    if step == DAY:
        weeks, weekday = np.divmod((wall - _offset(wall, DAY) + DAY // 2) // DAY + 3, 7)
        if weekday.max() < 5 and weeks.min() < weeks.max():
            return Calendar("business", 1)
    return Calendar("elapsed", step)


def by_site_and_time(counts: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """The rows' order. Most tables have each site's in order already, which is far quicker to check than to sort."""
    order = np.argsort(sites.astype(np.min_scalar_type(sites.max(initial=0))), kind="stable")
    is_sorted = ((np.diff(counts[order]) >= 0) | (np.diff(sites[order]) > 0)).all()
    return order if is_sorted else np.lexsort((counts, sites))


def intervals(counts: np.ndarray, sites: ArrayLike) -> np.ndarray:
    """The intervals between one site's successive times; between all times, if no site has two."""
    sites = np.broadcast_to(sites, counts.shape)
    order = by_site_and_time(counts, sites)
    gaps = np.diff(counts[order])[np.diff(sites[order]) == 0]
    gaps = gaps[gaps > 0] if gaps.any() else np.diff(np.unique(counts))
    if not len(gaps):
        raise InputError("one time is too few to find the step from; give --every, such as --every 1h")
    return gaps


def _step(gaps: np.ndarray, timed: bool) -> int:
    """The step that these intervals are multiples of, give or take jitter and a few stray rows."""
    lower = np.quantile(gaps, 0.25, method="lower")
    typical = gaps[(gaps > 0.6 * lower) & (gaps < 1.6 * lower)].mean()
    usual = int(_USUAL_STEPS[np.abs(np.log(_USUAL_STEPS / typical)).argmin()])
    if timed and len(gaps) < 3 and abs(typical / usual - 1) < 0.03:
        return usual
    lengths, counts = np.unique(gaps, return_counts=True)
    for exact in (*lengths[counts >= len(gaps) / 10][:1], np.gcd.reduce(lengths)):
        if exact >= lower / 4 and np.mean(gaps % exact == 0) >= 0.9:
            return int(exact)
    if timed and abs(typical / usual - 1) < 0.1:
        return usual
    grain = next((span for span in SPANS.values() if timed and span < typical / 2), 1)
    return round(typical / grain) * grain


def _offset(counts: np.ndarray, step: int) -> int:
    """Where in a step the times fall: exactly, if most agree, or else the roundest place within their jitter."""
    phases = counts % step
    common = _mode(phases)
    if np.mean(phases == common) > 0.5 and (counts[phases == common] != counts[phases == common][0]).any():
        return common
    if common % MINUTE == 0 and (phases == common).all():
        return common
    around = (phases - common + step // 2) % step - step // 2
    centre, jitter = common + around.mean(), max(2 * around.std(), min(step / 50, MINUTE))
    for grain in (step, *sorted(_USUAL_STEPS[step > _USUAL_STEPS], reverse=True)):
        if abs(round(centre / grain) * grain - centre) <= jitter:
            return int(round(centre / grain) * grain % step)
    return round(centre) % step


def _mode(values: ArrayLike) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
