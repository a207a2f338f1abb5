"""The grid of times that a series lives on. A *tick* is a position on it, counted from 1970 (or from zero)."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast import limits
from flockcast.errors import InputError

Unit = Literal["number", "elapsed", "wall", "business", "month"]

# Times are counted in microseconds, which reach from the year 1 to 9999.
SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
# The years 1 and 9999 are what databases write for no date.
FIRST_YEAR, LAST_YEAR = np.datetime64("0002"), np.datetime64("9998")
_SPANS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "millisecond": 1000}
_USUAL_STEPS = np.array(
    [n * span for span in (1000, SECOND, MINUTE) for n in (1, 2, 3, 5, 10, 15, 20, 30)]
    + [n * 1000 for n in (50, 100, 200, 250, 500)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)]
)
_SPELLINGS: dict[str, tuple[Unit, int]] = {
    "us|microseconds?": ("elapsed", 1),
    "ms|milliseconds?": ("elapsed", 1000),
    "s|secs?|seconds?": ("elapsed", SECOND),
    "t|mins?|minutes?": ("elapsed", MINUTE),
    "h|hrs?|hours?|hourly": ("elapsed", HOUR),
    "d|days?|daily": ("elapsed", DAY),
    "w|weeks?|weekly": ("elapsed", WEEK),
    "b|business days?": ("business", 1),
    "(?-i:MS?)|me|mo|months?|monthly": ("month", 1),
    "q[se]?|quarters?|quarterly": ("month", 3),
    "[ya][se]?|years?|yearly": ("month", 12),
}
_EPOCHS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LARGEST = 2**62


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

    @classmethod
    def infer(cls, times: Any, every: str | None = None, timezone: str | None = None, sites: Any = 0) -> "Calendar":
        """The grid that fits `times`. `sites` numbers the series of each time, where there are several."""
        index = _index(times)
        given = None if every is None else _parse_every(every)
        if not len(index):
            if given is None:
                raise InputError("there are no times to find the step from; give --every, such as --every 1h")
            return given if given.unit == "number" else _fit(pd.DatetimeIndex([]), given, timezone or "UTC", sites)
        if isinstance(index, pd.DatetimeIndex):
            if given and given.unit == "number":
                raise InputError(f"the times are dates, so --every {every} needs a unit, such as {every}h or {every}d")
            return _fit(index, given, timezone or _zone_name(index), sites)
        epoch = next((name for name, n in _EPOCHS.items() if 10**8 * n <= index.min() <= index.max() < 4e9 * n), None)
        if epoch and not (given and given.unit == "number"):
            return replace(_fit(_from_epoch(index, epoch), given, timezone or "UTC", sites), epoch=epoch)
        if given and given.unit != "number":
            raise InputError(f"the times are plain numbers, so --every {every} must be one too, such as --every 1")
        scale = SECOND if (index % 1 != 0).any() or (given and given.scale > 1) else 1
        counts = _counts(index, scale)
        step = given.step * scale // given.scale if given else _step(_gaps(counts, sites), timed=False)
        return cls("number", step, _offset(counts, step), scale=scale)

    def ticks(self, times: Any) -> np.ndarray:
        """The nearest tick to each time."""
        index = _index(times)
        if not len(index):
            return np.empty(0, np.int64)
        dated = isinstance(index, pd.DatetimeIndex)
        self._check_kind(index[0], dated, zoned=dated and index.tz is not None)
        if self.unit == "number":
            return self._nearest(_counts(index, self.scale))
        return self._nearest(self._microseconds(index if dated else _from_epoch(index, self.epoch or "s")))

    def tick(self, time: object) -> int:
        """`ticks` for one value, without the cost of pandas."""
        value = _parse(time)
        if not isinstance(value, datetime):
            self._check_kind(time, dated=False, zoned=False)
            count = value * self.scale if self.epoch is None else value * SECOND // _EPOCHS[self.epoch]
            if not abs(count) < (_LARGEST if self.epoch is None else 9e9 * SECOND):
                raise InputError(f"the time {time!r:.40} is out of range")
            if self.epoch is None:
                return int(self._nearest(round(count)))
            value = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=count)
        self._check_kind(time, dated=True, zoned=value.tzinfo is not None)
        if self.zone and self.unit == "elapsed":
            value = (value if value.tzinfo else value.replace(tzinfo=_zone(self.zone))).astimezone(UTC)
        elif self.zone and value.tzinfo:
            value = value.astimezone(_zone(self.zone))
        return int(self._nearest((value.replace(tzinfo=None) - datetime(1970, 1, 1)) // timedelta(microseconds=1)))

    def times(self, ticks: Any) -> Any:
        """A DatetimeIndex in the calendar's zone, or an array where the input's times were numbers."""
        if self.unit == "number":
            counts = np.asarray(ticks, np.int64) * self.step + self.offset
            return counts if self.scale == 1 else counts / self.scale
        moments = self.moments(ticks)
        if self.epoch is None:
            return moments
        if self.unit == "elapsed" and self.step * _EPOCHS[self.epoch] % SECOND:
            return moments.asi8 / (SECOND / _EPOCHS[self.epoch])
        return moments.as_unit(self.epoch).asi8

    def labels(self, ticks: Any) -> np.ndarray:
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
            text += np.array([_offset_name(shift) for shift in shifts], object)[which]
        return text[back]

    def clock(self, ticks: Any) -> np.ndarray:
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
        given = _parse_every(every)
        unit = "elapsed" if self.unit == "wall" else self.unit
        return (given.unit, given.step * self.scale) == (unit, self.step * given.scale)

    def describe(self) -> str:
        if self.unit == "number":
            return f"every {self.step / self.scale:.15g}, in plain numbers"
        spans = {"business": {"business day": 1}, "month": {"year": 12, "month": 1}}.get(self.unit, _SPANS)
        name, span = next(((name, span) for name, span in spans.items() if self.step % span == 0), ("microsecond", 1))
        parts = [
            f"every {name}" if self.step == span else f"every {self.step // span} {name}s",
            self.day == 31 and "at the month's end",
            self.zone,
            self.epoch and f"in {self.epoch} since 1970",
        ]
        return ", ".join(part for part in parts if part)

    def _check_kind(self, time: object, dated: bool, zoned: bool) -> None:
        if dated and self.unit == "number":
            raise InputError(f"the time {time!s:.40} is a date, but this series counts time in plain numbers")
        if not dated and self.unit != "number" and not self.epoch:
            raise InputError(f"the time {time!s:.40} is a number, but this series has dates; write it in ISO 8601")
        if zoned and not self.zone:
            raise InputError(f"the time {time!s:.40} has an offset, but this series has no time zone; leave it off")

    def _microseconds(self, index: pd.DatetimeIndex) -> np.ndarray:
        if self.zone and self.unit == "elapsed":
            return (index if index.tz else _localize(index, self.zone)).asi8
        return (index.tz_convert(_zone(self.zone)).tz_localize(None) if self.zone and index.tz else index).asi8

    def _units(self, count: Any) -> Any:
        """Microseconds, one or an array, in the calendar's unit."""
        midnights = self.at == 0 if self.unit == "business" else self.step % DAY == self.offset % DAY == 0
        if midnights and self.unit in ("wall", "business"):  # an afternoon belongs to its own date, not the nearest
            count = (count + 4 * HOUR) // DAY * DAY
        if self.unit == "month":  # from the middle of a month, a fortnight's jitter stays within it
            return np.asarray(count + (15 - self.day) * DAY).astype("M8[us]").astype("M8[M]").astype(np.int64)
        if self.unit == "business":
            weeks, weekday = divmod((count - self.at + DAY // 2) // DAY + 3, 7)  # 1970 began on a Thursday
            if np.any(weekday > 4):
                day = np.datetime64(int(np.ravel(weeks * 7 + weekday - 3)[np.argmax(weekday > 4)]), "D")
                raise InputError(f"{day} is at a weekend, but the step is a business day; start with --every 1d")
            return weeks * 5 + weekday
        return count

    def _nearest(self, count: Any) -> Any:
        return (self._units(count) - self.offset + self.step // 2) // self.step

    def moments(self, ticks: Any) -> pd.DatetimeIndex:
        count = np.asarray(ticks, np.int64) * self.step + self.offset
        if self.unit == "month":
            first, following = ((count + n).astype("M8[M]").astype("M8[D]").astype(np.int64) for n in (0, 1))
            count = (np.minimum(first + self.day, following) - 1) * DAY + self.at
        elif self.unit == "business":
            count = (count // 5 * 7 + count % 5 - 3) * DAY + self.at
        index = pd.DatetimeIndex(count.astype("M8[us]"))
        if self.zone and self.unit == "elapsed":
            return index.tz_localize(UTC).tz_convert(_zone(self.zone))
        return _localize(index, self.zone) if self.zone else index


def parse_time(value: object) -> Any:
    """One time, as a JSON line or a caller gives it, as a number or a pd.Timestamp."""
    parsed = _parse(value)
    return pd.Timestamp(parsed) if isinstance(parsed, datetime) else parsed


def _parse(value: Any) -> int | float | datetime:
    parsed = value
    with suppress(ValueError):
        if isinstance(value, str):
            text = value.strip()
            if re.fullmatch(r"-?\d+(\.\d*)?", text):
                parsed = float(text) if "." in text else int(text)
            else:
                parsed = datetime.fromisoformat(text + "-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        elif isinstance(value, pd.Timestamp | pd.Period):
            parsed = (value.start_time if isinstance(value, pd.Period) else value).to_pydatetime(warn=False)
        elif isinstance(value, np.datetime64):
            parsed = value.astype("M8[us]").item() if not np.isnat(value) else None
            parsed = parsed if isinstance(parsed, datetime) else None
        elif isinstance(value, np.integer | np.floating):
            parsed = value.item()
        elif type(value) is date:
            parsed = datetime(value.year, value.month, value.day)
    if type(parsed) in (int, float) or (isinstance(parsed, datetime) and parsed is not pd.NaT):
        if not (1 < parsed.year < 9999 if isinstance(parsed, datetime) else abs(parsed) < _LARGEST):
            raise InputError(f"the time {value!r:.40} is out of range")
        return parsed
    raise InputError(f"cannot read the time {value!r:.40}; write a number, or ISO 8601 such as 2024-03-01T12:00Z")


def _index(times: Any) -> pd.Index:
    """Any sequence of times as a DatetimeIndex in microseconds, or an Index of numbers."""
    index = pd.Index(times)
    if len(index) and index.dtype.kind not in "iufM":
        values = [parse_time(time) for time in times]
        if len({(isinstance(value, datetime), getattr(value, "tzinfo", None) is None) for value in values}) > 1:
            raise InputError("the times mix numbers, dates with an offset and dates without; write them all one way")
        index = pd.Index(values)
        if index.dtype == object:  # the offsets differ
            index = pd.to_datetime(values, utc=True)
    if index.hasnans:
        raise InputError("a time is missing; give every row one")
    if not isinstance(index, pd.DatetimeIndex):
        return index
    moments = index.asi8.view(f"M8[{index.unit}]")
    if (beyond := (moments.astype("M8[Y]") < FIRST_YEAR) | (moments.astype("M8[Y]") > LAST_YEAR)).any():
        raise InputError(f"the time {moments[beyond.argmax()]} is out of range")
    return index.as_unit("us")


def _counts(numbers: pd.Index, scale: float) -> np.ndarray:
    size = np.abs(numbers.to_numpy(float)) * scale
    if size.max() >= _LARGEST:
        raise InputError(f"the time {numbers[size.argmax()]} is out of range")
    return np.round(numbers.to_numpy() * scale).astype(np.int64)


def _from_epoch(numbers: pd.Index, epoch: str) -> pd.DatetimeIndex:
    count = _counts(numbers, 1) // 1000 if epoch == "ns" else _counts(numbers, SECOND // _EPOCHS[epoch])
    if np.abs(count).max() >= 9e9 * SECOND:
        raise InputError(f"the time {numbers[np.abs(count).argmax()]} is out of range, in {epoch} since 1970")
    return pd.DatetimeIndex(count.astype("M8[us]"), tz=UTC)


@lru_cache(maxsize=64)
def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name[0] not in "+-" else datetime.strptime(name, "%z").tzinfo or UTC
    except (LookupError, ValueError, OSError):
        raise InputError(f"--timezone {name!r} is not a time zone; use a name such as Europe/Paris, or UTC") from None


def _zone_name(index: pd.DatetimeIndex) -> str | None:
    if index.tz is None:
        return None
    shift = index[0].utcoffset() // timedelta(microseconds=1)
    return (
        getattr(index.tz, "key", None) or getattr(index.tz, "zone", None) or (_offset_name(shift) if shift else "UTC")
    )


def _offset_name(shift: int) -> str:
    return "{}{:02}:{:02}".format("-" if shift < 0 else "+", *divmod(abs(shift) // MINUTE, 60))


def _localize(wall: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    """As Python does: a repeated time is its first occurrence, and a skipped one is read by the clock before."""
    return wall.tz_localize(_zone(zone), ambiguous=np.ones(len(wall), bool), nonexistent=timedelta(hours=1))


def _parse_every(every: str) -> Calendar:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)?\s*([a-zA-Z ]*)(?:-([a-zA-Z]{3}))?", str(every).strip())
    if match and (match[1] or match[2]):
        count, word, anchor = float(match[1] or 1), match[2], (match[3] or "").lower()
        if not word and count >= 1e-6:
            scale = SECOND if count % 1 else 1
            return Calendar("number", round(count * scale), scale=scale)
        for pattern, (unit, size) in reversed(_SPELLINGS.items()):  # "MS" is a month before it is a millisecond
            if re.fullmatch(pattern, word, re.IGNORECASE) and count * size % 1 == 0 and 0 < count < 1e16 / size:
                step, ends = int(count * size), word.upper() in ("M", "ME", "Q", "QE", "YE")
                if unit == "month" and step > 1200:
                    break
                if size == WEEK:  # from Monday, unless pandas' suffix names another day
                    return Calendar(unit, step, "thufrisatsunmontuewed".find(anchor or "mon") // 3 % 7 * DAY)
                return Calendar(unit, step, step - 1 if ends else 0, day=31 if ends else 1)
    raise InputError(f"--every {every!r:.40} is not a step; write one such as 30s, 15min, 1h, 1d, 1B, 1w, 1mo or 1y")


def _fit(index: pd.DatetimeIndex, given: Calendar | None, zone: str | None, sites: Any) -> Calendar:
    """Find the step of dated times, unless it is given, and then where the grid lies."""
    if zone:
        _zone(zone)
    wall, elapsed = (Calendar(unit, 1, zone=zone)._microseconds(index) for unit in ("wall", "elapsed"))
    calendar = replace(given or _guess(wall, elapsed, sites), zone=zone)
    step = calendar.step
    span = step * {"business": DAY, "month": 30 * DAY}.get(calendar.unit, 1)
    if not len(index) or (given and np.ptp(elapsed) and np.median(_gaps(elapsed, sites)) < 0.6 * span):
        # With no times, or several to a step, nothing says where a step starts but the clock.
        return _from_midnight(calendar) if calendar.unit == "elapsed" else calendar
    if calendar.unit != "elapsed":
        calendar = replace(calendar, at=_offset(wall, DAY))
        if calendar.unit == "month":
            days = pd.DatetimeIndex(wall.astype("M8[us]"))
            calendar = replace(calendar, day=31 if days.is_month_end.mean() > 0.5 else _mode(days.day))
        return replace(calendar, offset=_mode(calendar._units(wall) % step))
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
    shift = datetime(2024, 1, 1, tzinfo=_zone(calendar.zone or "UTC")).utcoffset() or timedelta()
    return replace(calendar, offset=-shift // timedelta(microseconds=1) % step)


def _guess(wall: np.ndarray, elapsed: np.ndarray, sites: Any) -> Calendar:
    gaps = _gaps(elapsed, sites)
    if np.median(gaps) > 1.5 * HOUR:
        gaps = min(_gaps(wall, sites), gaps, key=lambda gaps: len(np.unique(gaps)))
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


def _gaps(counts: np.ndarray, sites: Any) -> np.ndarray:
    """The intervals between one site's successive times; between all times, if no site has two."""
    sites = np.broadcast_to(sites, counts.shape)
    order = np.lexsort((counts, sites))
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
    grain = next((span for span in _SPANS.values() if timed and span < typical / 2), 1)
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


def _mode(values: Any) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
