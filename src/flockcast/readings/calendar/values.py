"""Times and zones as callers give them, in the forms that a calendar counts with."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from flockcast.errors import InputError

# Times are counted in microseconds, which reach from the year 1 to 9999.
SECOND = 1_000_000
MINUTE, HOUR, DAY, WEEK = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND, 604_800 * SECOND
# The years 1 and 9999 are what databases write for no date.
FIRST_YEAR, LAST_YEAR = np.datetime64("0002"), np.datetime64("9998")
SPANS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "millisecond": 1000}
EPOCHS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
LARGEST = 2**62


def parse_time(value: object) -> Any:
    """One time, as a JSON line or a caller gives it, as a number or a pd.Timestamp."""
    parsed = parse(value)
    return pd.Timestamp(parsed) if isinstance(parsed, datetime) else parsed


def parse(value: Any) -> int | float | datetime:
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
        if not (1 < parsed.year < 9999 if isinstance(parsed, datetime) else abs(parsed) < LARGEST):
            raise InputError(f"the time {value!r:.40} is out of range")
        return parsed
    raise InputError(f"cannot read the time {value!r:.40}; write a number, or ISO 8601 such as 2024-03-01T12:00Z")


def without_arrow(values: Any) -> Any:
    """An array of pandas' own kind, in place of one that pyarrow holds."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    if values.dtype.kind == "M":
        zone = getattr(values.dtype.pyarrow_dtype, "tz", None)
        return values.astype(pd.DatetimeTZDtype("us", zone) if zone else "M8[us]")
    return pd.array(values.to_numpy(object, na_value=None))


def as_index(times: Any) -> pd.Index:
    """Any sequence of times as a DatetimeIndex in microseconds, or an Index of numbers."""
    index = pd.Index(times)
    if isinstance(index.dtype, pd.ArrowDtype):
        index = pd.Index(without_arrow(index.array))
    if len(index) and index.dtype.kind not in "iufM":
        values = [parse_time(time) for time in times]
        if len({(isinstance(value, datetime), getattr(value, "tzinfo", None) is None) for value in values}) > 1:
            raise InputError("the times mix numbers, dates with an offset and dates without; write them all one way")
        index = pd.Index(values)
        if index.dtype == object:  # the offsets differ
            index = pd.to_datetime(values, utc=True)
            if len({str(value.tzinfo) for value in values}) == 1:  # or only the library, as pytz and zoneinfo do
                index = index.tz_convert(values[0].tzinfo)
    if index.hasnans:
        raise InputError("a time is missing; give every row one")
    if not isinstance(index, pd.DatetimeIndex):
        return index
    moments = index.asi8.view(f"M8[{index.unit}]")
    if (beyond := (moments.astype("M8[Y]") < FIRST_YEAR) | (moments.astype("M8[Y]") > LAST_YEAR)).any():
        raise InputError(f"the time {moments[beyond.argmax()]} is out of range")
    return index.as_unit("us")


def as_counts(numbers: pd.Index, scale: float) -> np.ndarray:
    size = np.abs(numbers.to_numpy(float)) * scale
    if size.max() >= LARGEST:
        raise InputError(f"the time {numbers[size.argmax()]} is out of range")
    return np.round(numbers.to_numpy() * scale).astype(np.int64)


def from_epoch(numbers: pd.Index, epoch: str) -> pd.DatetimeIndex:
    count = as_counts(numbers, 1) // 1000 if epoch == "ns" else as_counts(numbers, SECOND // EPOCHS[epoch])
    if np.abs(count).max() >= 9e9 * SECOND:
        raise InputError(f"the time {numbers[np.abs(count).argmax()]} is out of range, in {epoch} since 1970")
    return pd.DatetimeIndex(count.astype("M8[us]"), tz=UTC)


@lru_cache(maxsize=64)
def time_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name) if name[0] not in "+-" else datetime.strptime(name, "%z").tzinfo or UTC
    except (LookupError, ValueError, OSError):
        raise InputError(f"--timezone {name!r} is not a time zone; use a name such as Europe/Paris, or UTC") from None


def zone_name(index: pd.DatetimeIndex) -> str | None:
    if index.tz is None:
        return None
    shift = index[0].utcoffset() // timedelta(microseconds=1)
    return getattr(index.tz, "key", None) or getattr(index.tz, "zone", None) or (offset_name(shift) if shift else "UTC")


def offset_name(shift: int) -> str:
    return "{}{:02}:{:02}".format("-" if shift < 0 else "+", *divmod(abs(shift) // MINUTE, 60))


def localize(wall: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    """As Python does: a repeated time is its first occurrence, and a skipped one is read by the clock before."""
    return wall.tz_localize(time_zone(zone), ambiguous=np.ones(len(wall), bool), nonexistent=timedelta(hours=1))
