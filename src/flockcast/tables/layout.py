"""Which columns of a table a layout means."""

import re
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from flockcast import limits
from flockcast.errors import InputError
from flockcast.layout import Layout, fold

TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
_TIMES = ("ds", "timestamp", "datetime", "date_time", "date", "time")
_SITES = ("unique_id", "site")


class Roles(msgspec.Struct, frozen=True):
    """The positions of the columns in use."""

    time: list[int]
    site: list[int]  # one or none
    targets: list[int]  # several, in a wide table
    covariates: dict[str, int]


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
