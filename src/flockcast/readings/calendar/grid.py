"""From times to ticks and back."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.readings.calendar.values import (
    DAY,
    EPOCHS,
    HOUR,
    LARGEST,
    MINUTE,
    SECOND,
    SPANS,
    WEEK,
    as_counts,
    as_index,
    from_epoch,
    localize,
    offset_name,
    parse,
    time_zone,
)

Unit = Literal["number", "elapsed", "wall", "business", "month"]
_SPELLINGS: dict[str, tuple[Unit, int]] = {
    "us|microseconds?": ("elapsed", 1),
    "ms|milliseconds?": ("elapsed", 1000),
    "s|secs?|seconds?": ("elapsed", SECOND),
    "t|mins?|minutes?": ("elapsed", MINUTE),
    "h|hrs?|hours?|hourly": ("elapsed", HOUR),
    "d|days?|daily": ("elapsed", DAY),
    "w|weeks?|weekly": ("elapsed", WEEK),
    "b|business days?": ("business", 1),
    "(?-i:MS?)|me|bm[se]?|mo|months?|monthly": ("month", 1),
    "b?q[se]?|quarters?|quarterly": ("month", 3),
    "b?[ya][se]?|years?|yearly": ("month", 12),
}
_CLOSING = re.compile(r"(?i:b?[mqya]e|bm|b?q|b[ya])|[MYAW]")  # pandas' names for periods that go by their last day
_WEEKDAYS = ("thu", "fri", "sat", "sun", "mon", "tue", "wed")  # from 1 January 1970
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Calendar(msgspec.Struct, frozen=True):
    """Tick k lies `offset + k * step` units after the epoch.

    An "elapsed" grid counts microseconds as they pass, and a "wall" grid as the local clock shows them,
    so that a day with a clock change is still one step.
    """

    unit: Unit
    step: int
    offset: int = 0
    zone: str | None = None
    day: int = 1  # of the month, on a grid of months; 31 is the month's end
    at: int = 0  # microseconds after midnight, on a grid of months or business days
    epoch: str | None = None  # "s", "ms", "us" or "ns", where times are written as numbers since 1970
    scale: int = 1  # plain numbers with a fraction are counted in millionths
    weekday: bool = False  # whether a month's first or last day gives way to its first or last weekday
    closing: bool = False  # whether finer rows belong to the next tick's step, as pandas' W and ME have it

    @property
    def length(self) -> int:
        """Of a step on a grid of times, in microseconds. A month counts as 30 days."""
        return self.step * {"business": DAY, "month": 30 * DAY}.get(self.unit, 1)

    def ticks(self, times: ArrayLike) -> np.ndarray:
        """The nearest tick to each time."""
        index = as_index(times)
        if not len(index):
            return np.empty(0, np.int64)
        dated = isinstance(index, pd.DatetimeIndex)
        self._check_kind(index[0], dated, zoned=dated and index.tz is not None)
        if self.unit == "number":
            return self._nearest(as_counts(index, self.scale))
        return self._nearest(self.microseconds(index if dated else from_epoch(index, self.epoch or "s")))

    def tick(self, time: object) -> int:
        """`ticks` for one value, without the cost of pandas."""
        value = parse(time)
        if not isinstance(value, datetime):
            self._check_kind(time, dated=False, zoned=False)
            count = value * self.scale if self.epoch is None else value * SECOND // EPOCHS[self.epoch]
            if not abs(count) < (LARGEST if self.epoch is None else 9e9 * SECOND):
                raise InputError(f"the time {time!r:.40} is out of range")
            if self.epoch is None:
                return int(self._nearest(round(count)))
            value = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=count)
        self._check_kind(time, dated=True, zoned=value.tzinfo is not None)
        if self.zone and self.unit == "elapsed":
            value = (value if value.tzinfo else value.replace(tzinfo=time_zone(self.zone))).astimezone(UTC)
        elif self.zone and value.tzinfo:
            value = value.astimezone(time_zone(self.zone))
        return int(self._nearest((value.replace(tzinfo=None) - datetime(1970, 1, 1)) // timedelta(microseconds=1)))

    def times(self, ticks: ArrayLike) -> Any:
        """A DatetimeIndex in the calendar's zone, or an array where the input's times were numbers."""
        if self.unit == "number":
            counts = np.asarray(ticks, np.int64) * self.step + self.offset
            return counts if self.scale == 1 else counts / self.scale
        moments = self.moments(ticks)
        if self.epoch is None:
            return moments
        if self.unit == "elapsed" and self.step * EPOCHS[self.epoch] % SECOND:
            return moments.asi8 / (SECOND / EPOCHS[self.epoch])
        return moments.as_unit(self.epoch).asi8

    def labels(self, ticks: ArrayLike) -> np.ndarray:
        """ISO 8601 text, or numbers where the input's times were numbers."""
        if self.unit == "number" or self.epoch:
            return self.times(ticks)
        distinct, back = np.unique(np.asarray(ticks, np.int64), return_inverse=True)
        moments = self.moments(distinct)
        wall = moments.tz_localize(None)
        grain = self.at if self.unit in ("business", "month") else np.gcd(self.step, self.offset)
        if grain % DAY == 0 and self.unit != "elapsed":
            return np.datetime_as_string(wall.to_numpy(), "D").astype(object)[back]
        text = np.datetime_as_string(wall.to_numpy(), "us" if grain % SECOND else "s").astype(object)
        if self.zone:
            shifts, which = np.unique(wall.asi8 - moments.asi8, return_inverse=True)
            text += np.array([offset_name(shift) for shift in shifts], object)[which]
        return text[back]

    def clock(self, ticks: ArrayLike) -> np.ndarray:
        """Ticks as the local clock counts them, so that a daily season keeps its phase across a clock change."""
        if self.unit != "elapsed" or self.zone in (None, "UTC"):
            return np.asarray(ticks, np.int64)
        return (self.moments(np.ravel(ticks)).tz_localize(None).asi8 // self.step).reshape(np.shape(ticks))

    def seasons(self) -> tuple[int, ...]:
        """The usual seasons of such a series, in steps."""
        if self.unit == "number":
            return ()
        cycles = {"business": [5], "month": [12]}.get(self.unit, [MINUTE, HOUR, DAY, WEEK])
        if self.step % DAY == 0:
            cycles = [WEEK, (365 if self.step == DAY else 364) * DAY]
        return tuple(c // self.step for c in cycles if c % self.step == 0 and 1 < c // self.step <= limits.SEASON)[-2:]

    def has_step(self, every: str) -> bool:
        given = parse_every(every)
        unit = "elapsed" if self.unit == "wall" else self.unit
        return (given.unit, given.step * self.scale) == (unit, self.step * given.scale)

    def describe(self) -> str:
        if self.unit == "number":
            return f"every {self.step / self.scale:.15g}, in plain numbers"
        spans = {"business": {"business day": 1}, "month": {"year": 12, "month": 1}}.get(self.unit, SPANS)
        name, span = next(((name, span) for name, span in spans.items() if self.step % span == 0), ("microsecond", 1))
        parts = [
            f"every {name}" if self.step == span else f"every {self.step // span} {name}s",
            self.day == 31 and not self.weekday and "at the month's end",
            self.weekday and f"on the {'last' if self.day == 31 else 'first'} weekday",
            self.zone,
            self.epoch and f"in {self.epoch} since 1970",
        ]
        return ", ".join(part for part in parts if part)

    def weekends(self, index: pd.DatetimeIndex) -> np.ndarray:
        """Which times a grid of business days has no tick for."""
        return self._weeks(self.microseconds(index))[1] > 4

    def _check_kind(self, time: object, dated: bool, zoned: bool) -> None:
        if dated and self.unit == "number":
            raise InputError(f"the time {time!s:.40} is a date, but this series counts time in plain numbers")
        if not dated and self.unit != "number" and not self.epoch:
            raise InputError(f"the time {time!s:.40} is a number, but this series has dates; write it in ISO 8601")
        if zoned and not self.zone:
            raise InputError(f"the time {time!s:.40} has an offset, but this series has no time zone; leave it off")

    def microseconds(self, index: pd.DatetimeIndex) -> np.ndarray:
        if self.zone and self.unit == "elapsed":
            return (index if index.tz else localize(index, self.zone)).asi8
        return (index.tz_convert(time_zone(self.zone)).tz_localize(None) if self.zone and index.tz else index).asi8

    def units(self, count: Any) -> Any:
        """Microseconds, one or an array, in the calendar's unit."""
        if self.unit == "wall" and self.step % DAY == self.offset % DAY == 0:
            return _own_date(count)
        if self.unit == "month":  # from the middle of a month, a fortnight's jitter stays within it
            return np.asarray(count + (15 - self.day) * DAY).astype("M8[us]").astype("M8[M]").astype(np.int64)
        if self.unit == "business":
            weeks, weekday = self._weeks(count)
            if np.any(weekday > 4):
                day = np.datetime64(int(np.ravel(weeks * 7 + weekday - 3)[np.argmax(weekday > 4)]), "D")
                raise InputError(f"{day} is at a weekend, but the step is a business day; start with --every 1d")
            return weeks * 5 + weekday
        return count

    def _weeks(self, count: Any) -> Any:
        """The week and the weekday, from Monday, of the nearest day on a grid of business days."""
        count = count - self.at if self.at else _own_date(count)
        return divmod((count + DAY // 2) // DAY + 3, 7)  # 1970 began on a Thursday

    def _nearest(self, count: Any) -> Any:
        return (self.units(count) - self.offset + self.step // 2) // self.step

    def moments(self, ticks: ArrayLike) -> pd.DatetimeIndex:
        count = np.asarray(ticks, np.int64) * self.step + self.offset
        if self.unit == "month":
            first, following = ((count + n).astype("M8[M]").astype("M8[D]").astype(np.int64) for n in (0, 1))
            days = np.minimum(first + self.day, following) - 1
            if self.weekday:
                inward: Literal["backward", "forward"] = "backward" if self.day == 31 else "forward"
                days = np.busday_offset(days.astype("M8[D]"), 0, inward).astype(np.int64)
            count = days * DAY + self.at
        elif self.unit == "business":
            count = (count // 5 * 7 + count % 5 - 3) * DAY + self.at
        index = pd.DatetimeIndex(count.astype("M8[us]"))
        if self.zone and self.unit == "elapsed":
            return index.tz_localize(UTC).tz_convert(time_zone(self.zone))
        return localize(index, self.zone) if self.zone else index


def _own_date(count: Any) -> Any:
    """The midnight of a time on a grid of midnights: an afternoon belongs to its own date, not the nearest."""
    return (count + 4 * HOUR) // DAY * DAY


def parse_every(every: str) -> Calendar:
    """The grid of a step such as 15min, 1h30min, W-SAT or 5. Where there are times, they may move it."""
    text = str(every).strip()
    pieces = [_simple_step(piece) for piece in re.findall(r"[\d.]+\s*[a-zA-Z]+", text)]
    if len(pieces) > 1 and re.fullmatch(r"([\d.]+\s*[a-zA-Z]+\s*)+", text):
        steps = [piece.step for piece in pieces if piece and piece.unit == "elapsed"]
        if len(steps) == len(pieces) and sum(steps) < 1e16:
            return Calendar("elapsed", sum(steps))
    if grid := _simple_step(text):
        return grid
    raise InputError(f"--every {every!r:.40} is not a step; write one such as 30s, 15min, 1h, 1d, 1B, 1w, 1mo or 1y")


def _simple_step(text: str) -> Calendar | None:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,20})?)?\s*([a-zA-Z ]*)(?:-([a-zA-Z]{3}))?", text)
    if not match or not (match[1] or match[2]):
        return None
    count, word, suffix = Fraction(match[1] or 1), match[2], (match[3] or "").lower()
    if not word:
        scale = SECOND if count % 1 else 1
        return Calendar("number", round(count * scale), scale=scale) if count * SECOND >= 1 else None
    for pattern, (unit, size) in reversed(_SPELLINGS.items()):  # "MS" is a month before it is a millisecond
        if re.fullmatch(pattern, word, re.IGNORECASE) and count * size % 1 == 0 and 0 < count < 1e16 / size:
            step, closing = int(count * size), bool(_CLOSING.fullmatch(word))
            if unit == "month":
                return _of_months(step, word, closing, suffix)
            if size == WEEK:
                day = suffix or ("sun" if closing else "mon")
                return Calendar(unit, step, _WEEKDAYS.index(day) * DAY, closing=closing) if day in _WEEKDAYS else None
            return None if suffix else Calendar(unit, step)
    return None


def _of_months(step: int, word: str, closing: bool, suffix: str) -> Calendar | None:
    if step > 1200 or suffix not in ("", *_MONTHS):
        return None
    month = _MONTHS.index(suffix) if suffix else -1 if closing else 0
    weekday = word[0] in "bB"
    return Calendar("month", step, month % step, day=31 if closing else 1, weekday=weekday, closing=closing)
