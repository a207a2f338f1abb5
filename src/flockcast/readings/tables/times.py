"""The many spellings of a time."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options.layout import Layout, fold
from flockcast.readings.calendar import FIRST_YEAR, LAST_YEAR
from flockcast.readings.tables.cells import factorize

TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
_HOUR = r"\d\d?:\d\d(:\d\d)?( ?[ap]m)?"
TIME_OF_DAY = re.compile(rf"{_HOUR}( ?[-–] ?{_HOUR})?", re.IGNORECASE)  # or a span of them
# Codes that strftime has, and strptime lacks.
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "r": "%I:%M:%S %p"}
_SHORTHANDS |= {"e": "%d", "h": "%b", "k": "%H", "l": "%I", "P": "%p"}
_CLOCK = re.compile(
    r"^(?P<date>.*?)(?:(?:[\s,_]+|t)(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:[.,]\d+)?))?|(?=\s*[ap]m))"
    r"\s*(?P<half>[ap]m)?\s*(?P<utc>z|utc|gmt)?\s*(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$",
    re.DOTALL,
)
# "A - B", or ISO 8601's "A/B". A date and then a time of day is no span, though a dash may part them.
_SPAN = re.compile(
    r"^(?:(.*\d:\d\d.*?)(?: \(\w+\))?\s+(?:-|–|—|to)\s+\d.*"
    r"|([^:]{6,}?)\s+(?:-|–|—|to)\s+[^:]{6,}"
    r"|(\d{4}-\d\d-\d\d[^/]*)/(?:\d{4}-|P).*)$"
)
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_PLAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y %m", "%m %Y", "%b %Y", "%Y %b")
_ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
# A zone for each common rule of summer time.
COMMON_ZONES = (
    *(
        "America/" + city
        for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax", "Santiago")
    ),
    *("Europe/" + city for city in ("London", "Berlin", "Athens")),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Asia/Jerusalem"),
)


def read_times(
    columns: dict[str, pd.Series], layout: Layout, where: Callable[[int], str], notes: list[str]
) -> tuple[pd.Index, str | None]:
    """A number or a datetime for each row, missing where it cannot be read; and how dates were taken."""
    column = next(iter(columns.values()))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    order = layout.dates
    if len(columns) == 1 and column.dtype.kind in ("M" if layout.time_format else "Miuf"):
        codes, distinct = pd.factorize(column)
        times = distinct.as_unit("us") if column.dtype.kind == "M" else pd.Index(np.asarray(distinct))
    else:
        if layout.time_format:
            codes, texts = _patterned(list(columns.values()), layout.time_format)
        else:
            codes, texts = factorize(column) if len(columns) == 1 else _joined(columns)
        texts = _starts(texts)
        numeric = np.isfinite(pd.to_numeric(texts, errors="coerce").to_numpy(float))
        readable = texts.str.contains(r"\d")
        numbered = 2 * numeric.sum() > readable.sum()
        present = np.flatnonzero(numeric if numbered else readable)
        codes, texts = pd.Index(present).get_indexer(codes), texts[present]
        times = pd.to_numeric(texts) if numbered else _from_iso(texts)
        if times is None:
            times, order = _from_text(texts, layout, lambda at: where(int(np.argmax(codes == at))), notes)
    if len(times) and not isinstance(times, pd.DatetimeIndex):
        order = order or _serial_or_not(times, layout, notes)
        times = _from_numbers(times, order, notes)
    if isinstance(times, pd.DatetimeIndex):
        years = times.asi8.view("M8[us]").astype("M8[Y]")
        times = times.where((years >= FIRST_YEAR) & (years <= LAST_YEAR))
    elif times.dtype.kind in "iu" and (codes < 0).any():
        times = times.astype("Int64")  # floats would round nanoseconds
    return pd.Index(times.array.take(codes, allow_fill=True)), order


def by_pattern(text: str, pattern: str) -> datetime | None:
    """The time that `strftime` would write as this text."""
    pattern = re.sub(r"%[-_0#^]?(.)", lambda match: _SHORTHANDS.get(match[1], "%" + match[1]), pattern)
    codes = set(re.findall(r"%(.)", pattern))
    if codes & set("UWV") and not codes & set("aAuw"):  # a week is its first day
        text, pattern = text + (" 7" if "U" in codes else " 1"), pattern + " %u"
    try:
        if pattern == "%s":
            return datetime.fromtimestamp(int(text), UTC)
        return datetime.strptime(text, pattern)
    except (ValueError, OverflowError, OSError, re.error):
        return None


def _serial_or_not(numbers: pd.Index, layout: Layout, notes: list[str]) -> str | None:
    if 20_000 < numbers.min() <= numbers.max() < 60_000:
        if "date" in fold(layout.time or "") or (numbers % 1 != 0).any():
            notes.append("Read the times as a spreadsheet's day numbers; --dates number keeps them as numbers.")
            return "serial"
        notes.append("The times are plain numbers; if they are a spreadsheet's dates, give --dates serial.")
    return None


def _starts(texts: pd.Index) -> pd.Index:
    """A span of time is its start. A file that has spans has them from the top."""
    if not any(map(_SPAN.match, texts[:100])):
        return texts
    return pd.Index([_SPAN.sub(r"\1\2\3", text) for text in texts], dtype=object)


def _combinations(columns: list[pd.Series]) -> tuple[np.ndarray, list[pd.Index]]:
    """Each row's place among the distinct combinations of cells, and each column's part of those."""
    spelt = [factorize(column) for column in columns]
    codes, combinations = pd.MultiIndex.from_arrays([codes for codes, _ in spelt]).factorize()
    return codes, [texts[combinations.get_level_values(at)] for at, (_, texts) in enumerate(spelt)]


def _patterned(columns: list[pd.Series], pattern: str) -> tuple[np.ndarray, pd.Index]:
    """Times written to --time-format, in ISO 8601; empty where they do not fit. A space joins several columns."""
    codes, parts = _combinations(columns)
    texts = [" ".join(cells) for cells in zip(*parts, strict=True)]
    starts = _starts(pd.Index(texts, dtype=object))
    times = [by_pattern(text, pattern) or by_pattern(start, pattern) for text, start in zip(texts, starts, strict=True)]
    if len(texts) > 1 and not any(times):
        raise InputError(f"--time-format {pattern!r:.60} fits none of the times, such as {texts[0]!r:.60}")
    return codes, pd.Index([time.isoformat() if time else "" for time in times], dtype=object)


def _joined(columns: dict[str, pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """Year, month, day, hour...; or a date and an hour or a time of day: as one text."""
    names = list(columns)
    if all(fold(name) in TIME_PARTS for name in names):
        names.sort(key=lambda name: TIME_PARTS.index(fold(name)))
    codes, parts = _combinations([columns[name] for name in names])
    parts = [part.str.removesuffix(".0") for part in parts]
    if parts[0].str.fullmatch(r"\d{1,4}|[A-Za-z]+").mean() > 0.5:
        date, clock = parts[0].str.cat(parts[1:3], sep="-"), parts[3:]
    else:
        date, clock = parts[0].str.removesuffix(" 00:00:00"), parts[1:]
    if not clock:
        return codes, date
    # "10:00-11:00" is a span, unless the second half is always one of two offsets.
    ends = {text.partition("-")[2] for text in clock[0] if TIME_OF_DAY.fullmatch(text)}
    if len(ends) > 2:
        clock[0] = clock[0].str.replace(r" ?-.*", "", regex=True)
    clock[0] = clock[0].str.replace(r" ?–.*| - .*", "", regex=True)
    time = (
        clock[0].str.cat(clock[1:], sep=":") if clock[1:] else clock[0].str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
    )
    return codes, date + " " + time


def _from_numbers(numbers: pd.Index, order: str | None, notes: list[str]) -> pd.Index:
    if order == "serial":
        days = numbers.where((numbers > 60) & (numbers < 100_000))
        return pd.to_datetime(np.round((days - 25_569) * 86_400), unit="s").as_unit("us")
    if order != "number" and (numbers % 1 == 0).all() and 0 < numbers.min() <= numbers.max() < 1e14:
        length = len(str(int(numbers.max())))
        if length == 8 and order in ("dmy", "mdy"):
            digits = numbers.astype(np.int64).astype(str).str.zfill(8)
            return pd.to_datetime(digits, format=_ORDERS[order][0].replace(" ", ""), errors="coerce").as_unit("us")
        if length in _COMPACT and (numbers // 10 ** (length - 2)).isin([19, 20]).all():
            dates = pd.to_datetime(numbers.astype(np.int64).astype(str), format=_COMPACT[length], errors="coerce")
            if dates.notna().mean() > 0.9:
                notes.append(f"Read times such as {int(numbers.min())} as dates; --dates number keeps them as numbers.")
                return dates.as_unit("us")
    return numbers.where(np.abs(numbers) < 2**62)


def _from_iso(texts: pd.Index) -> pd.DatetimeIndex | None:
    """The usual case, quickly: every text is ISO 8601, with one offset or none."""
    offsets = {text[10:].lstrip("T0123456789:., ") for text in texts.tolist()}
    if len(offsets) > 1:  # pandas 2 would not refuse these
        return None
    with suppress(ValueError):
        return pd.to_datetime(texts, format="ISO8601").as_unit("us")
    return None


def _from_text(
    texts: pd.Index, layout: Layout, where: Callable[[int], str], notes: list[str]
) -> tuple[pd.DatetimeIndex, str | None]:
    tidy = texts.str.normalize("NFKC").str.lower()
    parts = tidy.str.replace(r"^(\d{8})[:t_ ](\d\d)(\d\d)$", r"\1 \2:\3", regex=True).str.extract(_CLOCK)
    codes, spellings = pd.factorize(parts["date"])
    days, order = _dates(spellings, layout.dates, lambda at: where(int(np.argmax(codes == at))))
    parts["second"] = parts["second"].fillna("0").astype(str).str.replace(",", ".")
    number = parts[["hour", "minute", "second", "hours", "minutes"]].astype(float).fillna(0)
    hour = number.hour.where(parts.half.isna(), number.hour % 12 + 12 * (parts.half == "pm"))
    seconds = hour * 3600 + number.minute * 60 + number.second
    seconds = seconds.where((seconds <= 86_400) & (number.minute < 60) & (number.second <= 60))
    wall = (days[codes] + pd.to_timedelta(np.round(seconds.to_numpy() * 1e6), unit="us")).as_unit("us")
    zoned = (parts.utc.notna() | parts.sign.notna()).to_numpy()
    if not zoned.any():
        return wall, order
    if (bare := ~zoned & wall.notna()).any():
        if not layout.skip_bad_rows:
            at = int(bare.argmax())
            raise InputError(
                f"{where(at)}: the time {texts[at]!r:.40} has no offset, though others have; write all one way, "
                "or give --skip-bad-rows to set the fewer aside"
            )
        if bare.sum() > zoned.sum():
            return wall.where(bare), order
        wall = wall.where(zoned)
    shift = np.where(parts.sign == "-", -1, 1) * (number.hours * 60 + number.minutes).to_numpy()
    moments = (wall - pd.to_timedelta(shift, unit="m")).tz_localize("UTC").as_unit("us")
    if layout.timezone:
        return moments, order
    shifts = np.unique(shift[zoned])
    if len(shifts) == 1 and abs(shifts[0]) < 24 * 60:
        return moments.tz_convert(int(shifts[0]) * 60), order
    zone = next((zone for zone in COMMON_ZONES if moments.tz_convert(zone).tz_localize(None).equals(wall)), "UTC")
    if not layout.memory:  # or else the first file has set it
        notes.append(f"The offsets vary, and the local clock is taken to be {zone}; --timezone names another.")
    return moments.tz_convert(zone), order


def _dates(spellings: pd.Index, order: str | None, where: Callable[[int], str]) -> tuple[pd.DatetimeIndex, str | None]:
    tidy = spellings
    for pattern, replacement in (
        (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", ""),
        (r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r" \1 "),
        (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
        (r"^(q[1-4])\W*(\d{4})$", r"\2\1"),
        (r"^(\d{4})\W*q([1-4])$", lambda match: f"{match[1]} {int(match[2]) * 3 - 2}"),
        (r"^(\d{4})m(\d\d?)$", r"\1 \2"),
        (r"[-/.,\s]+", " "),
    ):
        tidy = tidy.str.replace(pattern, replacement, regex=True)
    tidy = tidy.str.strip()

    def parse(formats: tuple[str, ...], dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
        for format in formats:
            dates = dates.where(dates.notna(), pd.to_datetime(tidy, format=format, errors="coerce").as_unit("us"))
        return dates

    plain = parse((*_PLAIN, "%b %y"), pd.to_datetime(tidy + " 1", format="%G w%V %u", errors="coerce").as_unit("us"))
    if order in _ORDERS:
        return parse(_ORDERS[order], plain), order
    readings = {name: parse(formats, plain) for name, formats in _ORDERS.items()}
    most = max(dates.notna().sum() for dates in readings.values())
    if most == plain.notna().sum():
        return plain, order
    readings = {name: dates for name, dates in readings.items() if dates.notna().sum() == most}
    spans = {name: dates.max() - dates.min() for name, dates in readings.items()}
    if "ymd" in spans and spans["ymd"] > min(spans.values()):  # 31/01/24 is also in 2031, but days apart become years
        del readings["ymd"]
    (order, dates), *others = readings.items()
    for other, rival in others:
        if not dates.equals(rival):
            at = int(np.argmax(dates.asi8 != rival.asi8))
            raise InputError(
                f"{where(at)}: the date {spellings[at]!r} may have its day or its month first; "
                f"give --dates {order} or --dates {other}"
            )
    return dates, None if others else order
