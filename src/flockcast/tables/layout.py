"""What the user says about a table, and which columns that means."""

import re
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from flockcast import limits
from flockcast.errors import InputError

TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
_TIMES = ("ds", "timestamp", "datetime", "date_time", "date", "time")
_SITES = ("unique_id", "site")
_CHOICES = {
    "dates": ("dmy", "mdy", "ymd", "serial", "number"),
    "decimal": (".", ","),
    "duplicates": ("mean", "min", "max"),
}


class Layout(msgspec.Struct, frozen=True):
    """How to read a table. Each field but the last is the flag of the same name."""

    target: str | None = None  # the column to forecast; by default `y`, or the only one left
    time: str | None = None  # the time column, or several as in "year,month,day,hour"
    site: str | None = None  # the column of site names; by default `unique_id` or `site`
    past: tuple[str, ...] = ()  # covariates known up to the cutoff
    known: tuple[str, ...] = ()  # covariates known for the time being forecast too
    wide: bool = False  # each column but the time and the covariates is a site
    timezone: str | None = None  # the zone of the local clock, such as Europe/Paris
    encoding: str | None = None  # of a text file that is not UTF-8, such as cp1252
    every: str | None = None  # the step, such as 15min, 1h, 1d, 1B or 1mo; by default it is inferred
    dates: str | None = None  # dmy, mdy or ymd; serial for a spreadsheet's day numbers; number for plain numbers
    decimal: str | None = None  # the decimal mark, "." or ","
    duplicates: str | None = None  # mean, min or max of different values for one site and time
    missing: tuple[str, ...] = ()  # further words or numbers that mean a missing value
    categories: tuple[str, ...] = ()  # covariates that are categories even where they look like numbers
    sheet: str | None = None  # the sheet of a workbook; by default the largest that has the target
    usual_decimal: str | None = None  # the mark of earlier files, for one that does not show its own

    def __post_init__(self) -> None:
        limits.check("the number of covariates", len(self.past) + len(self.known), limits.COVARIATES)
        for flag, choices in _CHOICES.items():
            if getattr(self, flag) not in (None, *choices):
                raise InputError(f"--{flag} must be {' or '.join(map(repr, choices))}, not {getattr(self, flag)!r}")
        if self.wide and self.site:
            raise InputError("--wide takes the sites from the column names, so leave out --site")
        if others := {*self.categories} - {*self.past, *self.known}:
            raise InputError(f"--categories names {min(others)!r}, which must also be in --past or --known")


class Roles(msgspec.Struct, frozen=True):
    """The positions of the columns in use."""

    time: list[int]
    site: list[int]  # one or none
    targets: list[int]  # several, in a wide table
    covariates: dict[str, int]


def fold(name: str) -> str:
    """A column's name, less its case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def assign(names: list[str], first_row: list[str], layout: Layout) -> tuple[Layout, Roles]:
    """Find the columns that `layout` names, and choose those that it leaves open."""
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[fold(name)].append(position)
    listing = ", ".join(f"{name!r:.40}" for name in names[:20]) + (", ..." if len(names) > 20 else "")

    def find(flag: str, name: str) -> int:
        found = positions.get(fold(name), [])
        found = [position for position in found if names[position] == name] or found
        if len(found) != 1:
            problem = "is the name of several columns; rename one" if found else f"is not a column; there are {listing}"
            raise InputError(f"--{flag} {name!r} {problem}")
        return found[0]

    covariates = {name: find(flag, name) for flag in ("past", "known") for name in getattr(layout, flag)}
    targets = [find("target", layout.target)] if layout.target and not layout.wide else []
    site = [find("site", layout.site)] if layout.site else []
    taken = {*covariates.values(), *targets, *site}
    free = {key: found[0] for key, found in positions.items() if found[0] not in taken}
    if layout.time is None:
        time = _time_columns(free, first_row)
    else:
        time = [
            find("time", name) for name in ([layout.time] if fold(layout.time) in positions else layout.time.split(","))
        ]
    if not site and not layout.wide:
        site = [free[key] for key in _SITES if key in free and free[key] not in time][:1]
    if not targets:
        taken |= {*time, *site}
        targets = [at for at, name in enumerate(names) if at not in taken and not _is_index(name)]
        if not layout.wide and "y" in free:
            targets = [find("target", "y")]
        if not targets or (len(targets) > 1 and not layout.wide):
            raise InputError(f"name the column to forecast with --target, or give --wide; there are {listing}")
    limits.check("the number of sites", len(targets), limits.SITES)
    used = [*time, *site, *targets, *(covariates[name] for name in (*layout.past, *layout.known))]
    if len(set(used)) < len(used) or len({names[at] for at in targets}) < len(targets):
        twice = next(names[at] for at in used if [names[other] for other in used].count(names[at]) > 1)
        raise InputError(f"the column {twice!r} is used twice; give each column its own name and one role")
    filled = replace(
        layout,
        target=layout.target or (None if layout.wide else names[targets[0]]),
        time=layout.time or (",".join(names[at] for at in time) if time else None),
        site=layout.site or (names[site[0]] if site else None),
    )
    return filled, Roles(time, site, targets, covariates)


def _time_columns(free: dict[str, int], first_row: list[str]) -> list[int]:
    dated = [
        at
        for at in free.values()
        if re.match(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}\b|\d{4}-\d\d$", first_row[at])
    ]
    named = [free[key] for key in _TIMES if key in free]
    for at in [at for at in named if at in dated] or (dated if len(dated) == 1 else []) or named:
        clocks = [free[key] for key in ("time", "hour") if key in free and free[key] not in (at, *dated)]
        return [at, *clocks[:1]] if at in dated and ":" not in first_row[at] else [at]
    if "year" in free:
        return [free[part] for part in TIME_PARTS if part in free]
    if dated:
        raise InputError("several columns hold dates; name the one to use with --time")
    return []


def _is_index(name: str) -> bool:
    """Whether this is what pandas, R or a spreadsheet calls the row numbers that it left behind."""
    return bool(re.fullmatch(r"|index|level_0|unnamed:_\d+|_index_level_0_|\.\.\.1|#", fold(name)))
