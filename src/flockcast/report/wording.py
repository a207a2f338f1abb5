"""Times, spans of time, numbers and alerts, as a person would say them."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY, HOUR, MINUTE, SECOND, SPANS, WEEK
from flockcast.report.content import AlertKind, Site

NAME = 200  # characters shown of a name
FINEST = 1e-6  # of the spread of a site's readings: a difference below this is rounding

# For each kind of alert, its title and what it means.
ALERTS: dict[AlertKind, tuple[str, str]] = {
    "glitch": ("Suspect reading", "so far from anything seen before that it was set aside"),
    "outside": ("Unusual reading", "well outside the range that was forecast"),
    "stuck": ("Stuck reading", "the same value again and again, where it usually moves"),
    "silent": ("No readings", "the site has stopped reporting"),
}
EPISODES = {kind: title for kind, (title, _) in ALERTS.items()} | {
    "unusual": "Unusual behaviour",
    "expected": "Limit ahead",
}


def shorten(name: str, most: int = NAME) -> str:
    """A long name keeps its two ends, and gains a checksum, so that it stays distinct."""
    if len(name) <= most:
        return name
    mark = f" #{zlib.crc32(name.encode(errors='replace')):08x}"
    end = (most - len(mark) - 1) // 2
    return f"{name[:end]}…{name[-end:]}{mark}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(calendar: Calendar, steps: int) -> str:
    """Some steps in the data's own unit: "90 minutes", "24 hours", "3 months"."""
    length = steps * calendar.step
    if calendar.unit == "number":
        return counted(steps, "step")
    if calendar.unit == "business":
        return counted(length, "business day")
    if calendar.unit == "month":
        return counted(length // 12, "year") if calendar.step % 12 == 0 else counted(length, "month")
    if length == DAY and calendar.step < DAY:
        return "24 hours"
    if length > 2 * HOUR and length % HOUR and length % MINUTE == 0:
        return f"{counted(length // HOUR, 'hour')} {counted(length % HOUR // MINUTE, 'minute')}"
    for noun, span in SPANS.items():
        if length % span == 0 and (span != WEEK or calendar.step % WEEK == 0):
            return counted(length // span, noun)
    return counted(length, "microsecond")


def when(calendar: Calendar, ticks: Sequence[int] | np.ndarray) -> list[str]:
    """Times on the local clock, no finer than the step: "Mar 2024", "Tue 5 Mar 2024, 14:00"."""
    if calendar.unit == "number":
        return [str(number) for number in calendar.times(ticks).tolist()]
    moments = calendar.moments(ticks)
    if calendar.unit == "month":
        return list(moments.strftime("%Y" if calendar.step % 12 == 0 else "%b %Y"))
    days = [f"{moment:%a} {moment.day} {moment:%b %Y}" for moment in moments.to_pydatetime()]
    if calendar.unit == "business" or calendar.step % DAY == 0:
        return days
    grain = math.gcd(calendar.step, calendar.offset)
    pattern = "%H:%M" if grain % MINUTE == 0 else "%H:%M:%S" if grain % SECOND == 0 else "%H:%M:%S.%f"
    return [
        f"{day}, {moment:{pattern}}" + (f" {moment:%Z}" if twice else "")
        for day, moment, twice in zip(days, moments.to_pydatetime(), _comes_twice(moments), strict=True)
    ]


def _comes_twice(moments: pd.DatetimeIndex) -> np.ndarray:
    """Which times the clock shows twice, as it goes back."""
    return moments.tz_localize(None).tz_localize(moments.tz, ambiguous="NaT").isna()


def decimals(site: Site) -> int:
    """The decimal places that show how a site's values move, be they near 1e-12 or near 1e12 plus a little."""
    readings, forecast = (values[np.isfinite(values)] for values in (site.past.actual, site.coming.forecast))
    if len(readings) > 1 and not np.ptp(readings):  # what the forecast adds to these is rounding, as 1e-142 is to 0
        return places_of(abs(readings[0]) or 1.0)
    values = readings if len(readings) > 1 else np.concatenate([readings, forecast])
    if not len(values):
        return 0
    low, high = np.percentile(values, [5, 95], method="nearest")  # a glitch must not blunt the rest
    size = max(abs(low), abs(high))
    spread = high - low or size or np.abs(values).max() or 1.0
    # The columns of a step must not look alike, though a trend or a rare peak may dwarf the gaps between them.
    gaps = np.diff(np.sort([*site.coming, *site.quantiles.values()], axis=0), axis=0)
    width = site.coming.upper[0] - site.coming.lower[0]
    wanted = [5 * width, *(100 * gaps[gaps > 0.02 * width])]
    finest = min((gap for gap in wanted if gap > spread * FINEST), default=spread)
    return places_of(max(min(finest, spread), size * 1e-12))


def places_of(amount: float) -> int:
    """The decimal places that give it three digits."""
    return int(np.clip(2 - math.floor(math.log10(amount)), 0, 300)) if 0 < amount < math.inf else 0


def number(value: float, places: int) -> str:
    if not math.isfinite(value):
        return "–"
    if value and (places > 8 or abs(value) >= 1e15):
        digits = places + math.floor(math.log10(abs(value))) if places else 5
        return f"{value:.{min(max(digits, 0), 15)}e}"
    return f"{value:z,.{places if places <= 8 else 0}f}"
