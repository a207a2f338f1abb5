"""From flags as they were typed, or given in Python, to a table's layout and a model's options."""

from collections.abc import Iterable, Mapping
from datetime import tzinfo
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_origin

import networkx as nx
from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.options import checks
from flockcast.options.flags import declared, flags_of, spelt, with_flags
from flockcast.options.layout import Layout, fold
from flockcast.options.model import SHAPES, Edges, Options
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.holidays import check_holidays

_DECLARED = declared(Layout) | declared(Options)


def configure(
    flags: Mapping[str, Any], saved: tuple[Layout, Options, Calendar | None] | None = None
) -> tuple[Layout, Options]:
    """Sort the flags that were given. On top of `saved` ones, a flag that would change the model is refused."""
    given = {name: _tidy(name, value, flags.get("encoding")) for name, value in flags.items() if value is not None}
    layout, options, calendar = saved or (Layout(), Options(), None)
    if saved:
        before = flags_of(layout) | flags_of(options)
        if calendar and layout.time:  # the step and the zone may have been inferred
            before |= {"every": calendar, "timezone": calendar.zone}
        if "known" in given:
            given["known"] += layout.bounds
        given = _revisions(given, before)
    layout, options = with_flags(layout, given), with_flags(options, given)
    return _with_bounds(layout, options, is_saved=saved is not None), options


def _with_bounds(layout: Layout, options: Options, is_saved: bool) -> Layout:
    known = options.with_bounds(layout.known)
    added = tuple(name for name in known if name not in layout.known)
    for name in added:
        flag = "--min" if name == options.minimum else "--max"
        if name in layout.past:
            raise InputError(f"{flag} needs the future values of {name!r:.40}, so leave it out of --past")
        if is_saved:
            raise InputError(
                f"{flag} {name!r:.40} is neither a number nor one of the saved state's --known columns; "
                "to add that column, start a new --state"
            )
    return replace(layout, known=known, bounds=added) if added else layout


def _revisions(given: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """The flags that take the place of saved ones. Each of the others must agree with the saved one."""
    revisions = {}
    for name, value in given.items():
        new_edges = name == "graph" and isinstance(value, list) and isinstance(before[name], list)  # for a new site
        shorter = name == "horizon" and isinstance(value, int) and value < before[name]
        if new_edges or (_DECLARED[name].flag.revisable and not shorter):
            revisions[name] = value
        elif not _same(name, value, before[name]):
            raise InputError(
                f"{spelt(name)} differs from the saved state ({_shown(before[name])}); "
                "leave it out, or start a new --state"
            )
    return revisions


def _tidy(name: str, value: Any, encoding: str | None) -> Any:
    kind = _DECLARED[name].type
    if name == "graph":
        return _graph(value, encoding)
    if name == "seasons":
        periods = _items(name, value, int) if isinstance(value, str) else value
        return checks.seasons(periods)
    if name == "holidays":
        check_holidays(value)
    if get_origin(kind) is tuple:
        return _items(name, value, get_args(kind)[0])
    if name in ("time", "site") and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if kind is bool:
        return bool(value)
    if kind is str and name in declared(Layout):
        if not isinstance(value, str | Real | tzinfo):
            raise InputError(f"{name} must be one name or word, not {value!r:.40}")
        return str(value)
    return value


def _items(name: str, value: Any, kind: type) -> tuple[Any, ...]:
    """A list that may be typed with commas. For numbers, `none` is the empty one."""
    if isinstance(value, str):
        items = [] if value == "none" and kind is not str else [word.strip() for word in value.split(",")]
        items = [word for word in items if word]
    else:
        items = list(value) if isinstance(value, Iterable) else [value]
    try:
        return tuple(map(kind, items))
    except (ValueError, TypeError):
        example = _DECLARED[name].flag.metavar
        raise InputError(f"{spelt(name)} must be numbers, such as {example}, or none, not {value!r:.40}") from None


def _graph(value: object, encoding: str | None) -> str | Edges:
    if isinstance(value, nx.Graph):
        return [(str(a), str(b)) for a, b in value.edges()]
    if not isinstance(value, str | PathLike):
        raise InputError(f"graph must be ring, complete, none, a file or a NetworkX graph, not {value!r:.40}")
    if str(value) in SHAPES:
        return str(value)
    if not Path(value).exists():
        raise InputError(f"--graph must be ring, complete, none or a file of edges; there is no {str(value)!r}")
    from flockcast.readings.tables import read_edges  # a service that is given no file needs no table reader

    return read_edges(value, encoding)


def _shown(saved: object) -> str:
    if isinstance(saved, Calendar):
        return saved.describe()
    return "an edge list" if isinstance(saved, list) else repr(saved)


def _same(name: str, given: Any, saved: Any) -> bool:
    if name == "every" and saved:
        return bool(saved.has_step(given))
    if name in ("target", "time", "site", "censored", "issued"):
        return saved is not None and fold(given) == fold(saved)
    if name in ("categories", "past", "known"):
        ours, theirs = {*map(fold, given)}, {*map(fold, saved)}
        return ours <= theirs if name == "categories" else ours == theirs
    return bool(given == saved)
