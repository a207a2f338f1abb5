"""Which columns of a table a layout means."""

import re

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.errors import InputError, first_few
from flockcast.options import limits
from flockcast.options.layout import Layout, fold
from flockcast.readings.tables.cells import MISSING
from flockcast.readings.tables.columns import Source
from flockcast.readings.tables.times import TIME_PARTS, by_pattern, read_times

SITE_JOINER = "/"  # between the parts of a site's name, where several columns give it
_DATE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}(\b|T\d)|\d{4}-\d\d$|(19|20)\d{6}[:T_ ]\d\d")
_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d){0,4}")  # from 202401 to 20240131235959
_FEWEST_DATES = 5  # that such a column must have, since a few amounts may look so by chance
_MOST = 0.7  # of the rows. The others come before gaps, such as weekends
_TIMES = ("ds", "timestamp", "datetime", "date_time", "date", "time")
SITE_COLUMNS = ("unique_id", "site")


class Roles(msgspec.Struct, frozen=True):
    """The positions of the columns in use."""

    time: list[int]
    site: list[int]
    targets: list[int]  # several, in a wide table
    covariates: dict[str, int]  # and the other companions of the target
    groups: dict[str, int] = {}


class Header:
    """A header, in which names match whatever their case and spacing."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.positions: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self.positions.setdefault(fold(name), []).append(position)
        self.listing = first_few(names, 20, "...")

    def __contains__(self, name: str) -> bool:
        return fold(name) in self.positions

    def has_all(self, listed: str) -> bool:
        return all(name in self for name in self._split(listed))

    def find(self, flag: str, name: str) -> int:
        found = self.positions.get(fold(name), [])
        found = [position for position in found if self.names[position] == name] or found
        if not found:
            raise InputError(f"--{flag} {name!r} is not a column; there are {self.listing}")
        if len(found) > 1:
            raise InputError(f"--{flag} {name!r} is the name of several columns; rename one")
        return found[0]

    def find_all(self, flag: str, listed: str) -> list[int]:
        return [self.find(flag, name) for name in self._split(listed)]

    def _split(self, listed: str) -> list[str]:
        return [listed] if listed in self else listed.split(",")


def assign(source: Source, layout: Layout, untimed: bool) -> tuple[Layout, Roles]:
    """Find the columns that `layout` names, and choose those that it leaves open; but no time, if `untimed`."""
    names, columns = source.names, Header(source.names)
    find, find_all, listing = columns.find, columns.find_all, columns.listing
    named = [(flag, name) for flag in ("past", "known") for name in getattr(layout, flag)]
    named += [(flag, name) for flag in ("censored", "compare") if (name := getattr(layout, flag))]
    covariates = {name: find("min or --max" if name in layout.bounds else flag, name) for flag, name in named}
    covariates |= {name: find("alert-above or --alert-below", name) for name in layout.limits}
    # A later file need not repeat the groups of saved sites.
    groups = {name: find("group", name) for name in layout.group if name in columns or not layout.memory}
    targets = [find("target", layout.target)] if layout.target and not layout.wide else []
    site = find_all("site", layout.site) if layout.site else []
    taken = {*covariates.values(), *targets, *site}
    free = {key: found[0] for key, found in columns.positions.items() if found[0] not in taken}
    if layout.time is not None:
        time = find_all("time", layout.time)
    else:
        time = [] if untimed else _time_columns(source, free, layout)
    if source.clock is not None and source.clock not in time:
        if not time:
            raise InputError(f"name the column of days with --time; there are {listing}")
        time.append(source.clock)
    if not site and not layout.wide:
        site = [free[key] for key in SITE_COLUMNS if key in free and free[key] not in time][:1]
    if not targets:
        taken |= {*time, *site, *groups.values()}
        targets = [at for at, name in enumerate(names) if at not in taken and not is_index(name)]
        if not layout.wide and "y" in free:
            targets = [find("target", "y")]
        elif not layout.wide:
            targets = [at for at in targets if not _is_word(source.first_row[at], layout)] or targets
        if not targets or (len(targets) > 1 and not layout.wide):
            raise InputError(f"name the column to forecast with --target, or give --wide; there are {listing}")
    limits.check("the number of sites", len(targets), limits.SITES)
    used = [*time, *site, *targets, *(covariates[name] for _, name in named)]
    if len(set(used)) < len(used) or len({names[at] for at in targets}) < len(targets):
        twice = next(names[at] for at in used if [names[other] for other in used].count(names[at]) > 1)
        raise InputError(f"the column {twice!r} is used twice; give each column its own name and one role")
    filled = replace(
        layout,
        target=layout.target or (None if layout.wide else names[targets[0]]),
        time=layout.time or ",".join(names[at] for at in time if at != source.clock) or None,
        site=layout.site or (names[site[0]] if site else None),
    )
    return filled, Roles(time, site, targets, covariates, groups)


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell))


def names_a_time(name: str) -> bool:
    return fold(name) in (*_TIMES, "year")


def _time_columns(source: Source, free: dict[str, int], layout: Layout) -> list[int]:
    first_row, pattern = source.first_row, layout.time_format
    if pattern and (fitting := [at for at in free.values() if by_pattern(first_row[at], pattern)]):
        return fitting[:1]
    dated = [at for at in free.values() if is_date(first_row[at])]
    named = [free[key] for key in _TIMES if key in free]
    for at in [at for at in named if at in dated] or (dated if len(dated) == 1 else []) or named:
        clocks = [free[key] for key in ("time", "hour") if key in free and free[key] not in (at, *dated)]
        return [at, *clocks[:1]] if at in dated and ":" not in first_row[at] else [at]
    if "year" in free:
        return [free[part] for part in TIME_PARTS if part in free]
    if not dated and len(free) > (not layout.target):
        digits = [at for at in free.values() if _DIGITS.fullmatch(first_row[at])]
        dated = [at for at in digits if _times(source, at, layout).nunique() >= _FEWEST_DATES]
    if len(dated) == 2:
        a, b = (_times(source, at, layout) for at in dated)
        dated = dated[:1] if _is_span(a, b) else dated[1:] if _is_span(b, a) else dated
    if len(dated) > 1:
        raise InputError("several columns hold dates; name the one to use with --time")
    return dated


def _times(source: Source, at: int, layout: Layout) -> pd.DatetimeIndex:
    """Each row's date; or none at all, if the column holds something else."""
    times, _ = read_times({source.names[at]: source.load({at: "time"})[at]}, layout, source.where, [])
    return times if isinstance(times, pd.DatetimeIndex) else pd.DatetimeIndex([])


def _is_span(starts: pd.DatetimeIndex, ends: pd.DatetimeIndex) -> bool:
    """Whether nearly every row ends one step after it starts: at the next start, or just before it."""
    if len(starts) != len(ends) or (starts.tz is None) != (ends.tz is None):
        return False
    spans = pd.DataFrame({"start": starts, "end": ends}).dropna().drop_duplicates().sort_values("start")
    shares = ((spans["end"] - spans["start"]) / -spans["start"].diff(-1)).dropna()
    return len(shares) > 0 and bool(np.mean((shares > 0.5) & (shares <= 1)) > _MOST)


def _is_word(cell: str, layout: Layout) -> bool:
    """Whether this cell shows that its column holds text, such as a currency's name or a date, and so is no target."""
    no_text = {*MISSING, "true", "false", "inf", "infinity", *(word.casefold() for word in layout.missing)}
    return is_date(cell) or (cell[:1].isalpha() and cell.casefold() not in no_text)


def is_index(name: str) -> bool:
    """Whether this is what pandas, R or a spreadsheet calls the row numbers that it left behind."""
    return bool(re.fullmatch(r"|index|level_0|unnamed:_\d+|_index_level_0_|\.\.\.1|#", fold(name)))
