"""The steps of reading a table, in order."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.errors import InputError, first_few
from flockcast.options.layout import Carryover, Layout, fold
from flockcast.readings.calendar import Calendar
from flockcast.readings.notes import together
from flockcast.readings.recent import Recent
from flockcast.readings.steps import Readings
from flockcast.readings.tables import aside, grid
from flockcast.readings.tables.cells import factorize
from flockcast.readings.tables.clocks import on_the_clock
from flockcast.readings.tables.columns import Fault, Source
from flockcast.readings.tables.days import unrolled
from flockcast.readings.tables.grid import Placed
from flockcast.readings.tables.groups import Groups, read_groups
from flockcast.readings.tables.headers import Header, Roles, assign, is_index
from flockcast.readings.tables.issues import issued_columns, read_issues
from flockcast.readings.tables.keys import find_keys, read_keys
from flockcast.readings.tables.periods import by_period
from flockcast.readings.tables.plans import with_plans
from flockcast.readings.tables.rows import TableRows, load, read_rows
from flockcast.readings.tables.sources import Input, opened
from flockcast.readings.tables.spilling import SpilledReadings
from flockcast.readings.tables.strays import find_strays
from flockcast.readings.tables.table import Scan, Table, table_of, without

_COUNTED = Calendar("number", 1)  # of a table with no times


class _Portion(NamedTuple):
    layout: Layout  # with what its rows have shown
    calendar: Calendar
    incoming: dict[str, Readings]
    groups: Groups
    set_aside: pd.DataFrame


def read(
    source: Input,
    layout: Layout,
    calendar: Calendar | None = None,
    recent: Recent | None = None,
    known_file: "Input | None" = None,
) -> Table:
    """`scan` it, and join its rows to the recent ones."""
    return table_of(scan(source, layout, calendar, recent, known_file), recent or Recent())


def scan(
    source: Input,
    layout: Layout,
    calendar: Calendar | None = None,
    recent: Recent | None = None,
    known_file: "Input | None" = None,
    threads: int = 1,
) -> Scan:
    """Read a path, "-" for standard input, or a pandas or Polars frame.

    To go on from earlier files, give the last table's `layout`, `calendar` and `recent`. A first file that others
    will follow is given an empty `Recent`.
    `known_file` has values of the known covariates. With `layout.issued` they are forecasts, which may instead be in
    the source itself.
    """
    notes: list[str] = []
    with ExitStack() as stack:
        cells = stack.enter_context(opened(source, layout, notes, threads))
        forecasts = cells
        if known_file is not None and not (isinstance(known_file, str) and known_file == str(source)):
            forecasts = stack.enter_context(opened(known_file, replace(layout, sheet=None), notes))
        if not layout.issued:
            return _read(cells, layout, calendar, recent, notes, None if forecasts is cells else forecasts)

        if forecasts is cells and layout.issued not in Header(cells.names):
            raise InputError(f"--issued {layout.issued!r} is not a column of the table; give --known-file too")
        with _about_forecasts():
            issued = issued_columns(forecasts, layout)
        table = _read(_hiding(cells, (layout.issued, *issued)), without(issued, layout), calendar, recent, notes)
        found = replace(table.layout, known=layout.known, issued=layout.issued)
        with _about_forecasts():
            own = replace(found, categories=layout.categories, memory=layout.memory)
            sites = {*table.incoming, *(recent.windows if recent else ())}
            issues, categories = read_issues(forecasts, own, table.calendar, sites, table.notes)
    if exact := [name for name in layout.known if name not in issued]:
        table.notes.append(
            f"No forecasts of {', '.join(map(repr, exact))} were given, so the table's values are taken."
        )
    found = replace(found, categories=(*found.categories, *categories))
    return dataclasses.replace(table, layout=found, issued=issued, issues=issues)


@contextmanager
def _about_forecasts() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"in --known-file: {error}") from None


def _hiding(source: Source, names: tuple[str, ...]) -> Source:
    """So that none of these columns is taken for the time, the target or a site of a wide table."""
    hidden = {fold(name) for name in names}
    return dataclasses.replace(
        source,
        names=["" if fold(name) in hidden else name for name in source.names],
        first_row=[
            "" if fold(name) in hidden else cell for name, cell in zip(source.names, source.first_row, strict=False)
        ],
    )


def _read(
    table: Source,
    layout: Layout,
    calendar: Calendar | None,
    recent: Recent | None,
    notes: list[str],
    plan: Source | None = None,
) -> Scan:
    has_keys, recent = recent is not None and bool(layout.duplicates) and not layout.wide, recent or Recent()
    # A saved series that counts its rows goes on doing so, whatever columns a later file has.
    untimed = calendar == _COUNTED and layout.time is None and bool(layout.target or layout.wide)
    with _about_forecasts():
        planned = issued_columns(plan, layout) if plan else ()
    declared, only_planned = layout, tuple(name for name in planned if name not in Header(table.names))
    layout = without(only_planned, layout)
    table, layout = by_period(unrolled(table, layout, notes), layout, notes)
    layout, roles = assign(table, layout, untimed)
    incoming: dict[str, Readings] | SpilledReadings = {}
    groups: Groups = {}
    listed, own_notes = list[pd.DataFrame](), list[str]()
    reader = _Reader(roles, layout, calendar, recent, has_keys)
    for part in _portions(table, roles):
        incoming = SpilledReadings() if part is not table and not listed else incoming
        portion = reader.read(part, own_notes)
        incoming.update(portion.incoming)
        groups |= portion.groups
        listed.append(portion.set_aside)
    layout, calendar = portion.layout, portion.calendar
    notes += together(own_notes) if len(listed) > 1 else own_notes
    notes += _unused(table, roles, layout.memory.keys if layout.memory else ())
    if plan:
        categories = [name for name in declared.categories if name in only_planned]
        layout = replace(layout, known=declared.known, categories=(*layout.categories, *categories))
        with _about_forecasts():
            own = replace(layout, memory=declared.memory)
            plans, texts = read_issues(plan, own, calendar, {*incoming, *recent.windows}, notes)
            if numbers := [name for name in texts if name not in (*layout.categories, *only_planned)]:
                raise InputError(f"{numbers[0]!r} holds text, and in the table it holds numbers")
        layout = replace(layout, categories=tuple(dict.fromkeys([*layout.categories, *texts])))
        incoming.update(with_plans(incoming, plans, recent, only_planned))
    return Scan(calendar, layout, incoming, notes, pd.concat(listed, ignore_index=True), groups)


def _portions(table: Source, roles: Roles) -> Iterator[Source]:
    if not roles.site or (portions := table.split(roles.site)) is None:
        yield table
        return
    for positions in portions:
        yield dataclasses.replace(
            table,
            places=lambda rows, own=positions: table.places(own[rows]),  # type: ignore[misc]
            positions=positions.__getitem__,
        )


class _Reader:
    """Of a table's portions. Each is read with the calendar and the spelling that those before it have shown."""

    def __init__(self, roles: Roles, layout: Layout, saved: Calendar | None, recent: Recent, has_keys: bool) -> None:
        self._roles, self._saved, self._recent, self._has_keys = roles, saved, recent, has_keys
        self._layout, self._calendar = layout, saved
        self._before, self._ticks = layout, recent.ticks()

    def read(self, table: Source, notes: list[str]) -> _Portion:
        roles, recent, is_saved = self._roles, self._recent, self._saved is not None
        sieve = load(table, roles, self._layout)
        layout, rows = read_rows(sieve, self._layout, notes, recent.windows)
        memory = layout.memory or Carryover()
        if roles.time:
            strays, doubted = find_strays(rows, replace(layout, memory=self._before.memory), self._saved, self._ticks)
            sieve.set_aside(Fault(rows.origin[strays], "its time is far from every other"))
            rows = rows.without(strays)
            if doubted is not None or self._layout is self._before:
                memory = replace(memory, doubted=doubted)
        if self._calendar is None:
            _check_values(rows, layout, sieve)
        _check_censored(rows, layout)
        calendar = _calendar(rows, layout, self._calendar)
        rows, incoming = on_the_clock(rows, calendar, layout, recent, sieve, notes), {}
        if len(rows):
            placed, snaps = (
                grid.place(rows, calendar, is_saved, layout, notes) if roles.time else (Placed.counted(rows), None)
            )
            memory = replace(memory, snaps=snaps)
            grid.check_clashes(rows, roles, placed, layout, calendar, notes)
            if self._has_keys and not memory.keys and (names := find_keys(rows, roles)):
                memory = replace(memory, keys=names)
                notes.append(
                    f"Rows of one site and time go by {', '.join(map(repr, names))}, so later files may add others."
                )
            keys = read_keys(rows, memory.keys, is_first=not recent.windows) if memory.keys else None
            incoming = grid.by_site(rows, placed, keys, layout, recent.windows, notes)
        self._layout, self._calendar = replace(layout, memory=memory), calendar
        return _Portion(self._layout, calendar, incoming, read_groups(sieve, rows), sieve.listed())


def _unused(table: Source, roles: Roles, keys: tuple[str, ...]) -> list[str]:
    used = {*roles.time, *roles.site, *roles.targets, *roles.covariates.values(), *roles.groups.values()}
    names = [name for at, name in enumerate(table.names) if at not in used and name not in keys and not is_index(name)]
    if not names:
        return []
    return [f"Columns that were not used: {first_few(names, 10)}. --known, --past or --group gives one a part."]


def read_edges(path: Input, encoding: str | None = None) -> list[tuple[str, str]]:
    """The first two columns of an edge list with a header."""
    with opened(path, Layout(encoding=encoding), []) as table:
        ends = [at for at, name in enumerate(table.names) if name][:2]
        if len(ends) < 2:
            raise InputError(f"{path} must have a header and two columns, the sites at the ends of each edge")
        columns = table.load(dict.fromkeys(ends, "label"))
        for fault in table.malformed():
            if len(fault.rows):
                raise InputError(f"{table.where(int(fault.rows[0]))} of {path}{fault.problem}")
        a, b = (texts[codes] for codes, texts in (factorize(columns[at]) for at in ends))
        if (halves := (a == "") != (b == "")).any():
            raise InputError(f"{table.where(int(halves.argmax()))} of {path} names one site; an edge needs two")
        return list(zip(a[a != ""], b[a != ""], strict=True))


def _targets(rows: TableRows, layout: Layout) -> list[str]:
    return [name for name in rows.values if name not in layout.companions]


def _check_values(rows: TableRows, layout: Layout, sieve: aside.Sieve) -> None:
    """A first table must have something to learn."""
    targets = _targets(rows, layout)
    if all(np.isnan(rows.values[name]).all() for name in targets):
        if sieve.used:
            raise InputError("no row can be read; leave out --skip-bad-rows to see why")
        raise InputError(f"the column {targets[0]!r} has no values; name another with --target")


def _check_censored(rows: TableRows, layout: Layout) -> None:
    if layout.censored:
        flags = rows.values[layout.censored]
        if (odd := ~(np.isnan(flags) | (flags == 0) | (flags == 1))).any():
            row = int(odd.argmax())
            raise InputError(
                f"{rows.where(row)}: --censored {layout.censored!r} is {flags[row]:g}; "
                "it must be 1 where the reading is only a lower bound, and otherwise 0 or empty"
            )


def _calendar(rows: TableRows, layout: Layout, saved: Calendar | None) -> Calendar:
    if layout.time is not None:
        return saved or grid.find_calendar(rows, layout)
    if layout.every or layout.timezone or layout.time_format or saved not in (None, _COUNTED):
        raise InputError("the table has no time column that is known by its name; name one with --time")
    return _COUNTED
