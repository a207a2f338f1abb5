"""The steps of reading a table, in order."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.options.layout import Layout, Memory, fold
from flockcast.readings.calendar import Calendar
from flockcast.readings.tables import aside, filling, grid
from flockcast.readings.tables.cells import factorize
from flockcast.readings.tables.clocks import on_the_clock
from flockcast.readings.tables.columns import Fault, Source
from flockcast.readings.tables.days import unrolled
from flockcast.readings.tables.grid import Series
from flockcast.readings.tables.groups import Groups, read_groups
from flockcast.readings.tables.headers import Columns, assign
from flockcast.readings.tables.issues import Issues, issued_columns, read_issues
from flockcast.readings.tables.periods import by_period
from flockcast.readings.tables.rows import Rows, load, read_rows
from flockcast.readings.tables.sources import Input, opened
from flockcast.readings.tables.strays import find_strays

_COUNTED = Calendar("number", 1)  # of a table with no times


@dataclass(frozen=True, eq=False)
class Table:
    calendar: Calendar
    sites: dict[str, Series]  # sorted by name
    layout: Layout  # with target, time, site, dates and so on filled in, where they were inferred
    notes: list[str]  # what was inferred, dropped or snapped
    set_aside: pd.DataFrame  # the rows that were not used, as text: where, site, time, value and reason
    groups: Groups = field(default_factory=dict)
    issued: tuple[str, ...] = ()  # the known covariates that come as forecasts. The sites' own columns leave them out
    issues: dict[str, Issues] = field(default_factory=dict)  # of those, by site


def read(
    source: Input,
    layout: Layout,
    calendar: Calendar | None = None,
    cutoffs: Mapping[str, int] | None = None,
    known_file: "Input | None" = None,
) -> Table:
    """Read a path, "-" for standard input, or a pandas or Polars frame.

    To go on from earlier files, give the last table's `layout` and `calendar`, and each site's last tick in `cutoffs`.
    With `layout.issued`, forecasts of the known covariates are in `known_file`, or else in the source itself.
    """
    if known_file is not None and not layout.issued:
        raise InputError("--known-file needs --issued, the column that says when each forecast was issued")
    notes: list[str] = []
    with ExitStack() as stack:
        cells = stack.enter_context(opened(source, layout, notes))
        if not layout.issued:
            return _read(cells, layout, calendar, cutoffs or {}, notes)

        forecasts = cells
        if known_file is not None and not (isinstance(known_file, str) and known_file == str(source)):
            forecasts = stack.enter_context(opened(known_file, replace(layout, sheet=None), notes))
        elif layout.issued not in Columns(cells.names):
            raise InputError(f"--issued {layout.issued!r} is not a column of the table; give --known-file too")
        with _about_forecasts():
            issued = issued_columns(forecasts, layout)
        table = _read(
            _hiding(cells, (layout.issued, *issued)), _without(issued, layout), calendar, cutoffs or {}, notes
        )
        found = replace(table.layout, known=layout.known, issued=layout.issued)
        with _about_forecasts():
            own = replace(found, categories=layout.categories, memory=layout.memory)
            issues, categories = read_issues(
                forecasts, own, table.calendar, {*table.sites, *(cutoffs or ())}, table.notes
            )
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


def _without(issued: tuple[str, ...], layout: Layout) -> Layout:
    """For reading the table itself, where the values that came of these covariates are never looked at."""
    known, categories = ([name for name in names if name not in issued] for names in (layout.known, layout.categories))
    return replace(layout, known=tuple(known), categories=tuple(categories), issued=None)


def _read(
    table: Source, layout: Layout, calendar: Calendar | None, saved: Mapping[str, int], notes: list[str]
) -> Table:
    # A saved series that counts its rows goes on doing so, whatever columns a later file has.
    untimed = calendar == _COUNTED and layout.time is None and bool(layout.target or layout.wide)
    table, layout = by_period(unrolled(table, layout, notes), layout, notes)
    layout, roles = assign(table, layout, untimed)
    sieve = load(table, roles, layout)
    layout, rows = read_rows(sieve, layout, notes, saved)
    memory = layout.memory or Memory()
    cutoffs = saved if roles.time else {}
    if roles.time:
        strays, doubted = find_strays(rows, layout, calendar, cutoffs)
        sieve.set_aside(Fault(rows.origin[strays], "its time is far from every other"))
        rows, memory = rows.without(strays), replace(memory, doubted=doubted)
    if calendar is None:
        _check_values(rows, layout, sieve)
    _check_censored(rows, layout)
    calendar, rows, ticks = _on_grid(rows, layout, calendar, sieve, notes)
    grids = grid.spread(rows, roles, ticks, layout, calendar, notes) if len(rows) else []
    set_aside = sieve.listed()
    sites = _sites(rows, grids, layout, notes)
    if layout.fill and sites:
        sites, readings = filling.fill(sites, rows, ticks, layout, cutoffs)
        memory = replace(memory, readings=readings if layout.fill == "last" else [])
        notes.append(f"Filled the steps between readings with {layout.fill.replace('last', 'the last reading')}.")
    else:
        notes += filling.empty_hours(sites, calendar)
    if layout.duplicates == "sum" and layout.fill_value is not None and sites and roles.time:
        sites = filling.run_on(sites, layout, cutoffs)
    notes = _summary(calendar, sites, layout) + notes + aside.describe(set_aside)
    return Table(calendar, sites, replace(layout, memory=memory), notes, set_aside, read_groups(sieve, rows))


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


def _targets(rows: Rows, layout: Layout) -> list[str]:
    return [name for name in rows.values if name not in layout.companions]


def _check_values(rows: Rows, layout: Layout, sieve: aside.Sieve) -> None:
    """A first table must have something to learn."""
    targets = _targets(rows, layout)
    if all(np.isnan(rows.values[name]).all() for name in targets):
        if sieve.used:
            raise InputError("no row can be read; leave out --skip-bad-rows to see why")
        raise InputError(f"the column {targets[0]!r} has no values; name another with --target")


def _check_censored(rows: Rows, layout: Layout) -> None:
    if layout.censored:
        flags = rows.values[layout.censored]
        if (odd := ~(np.isnan(flags) | (flags == 0) | (flags == 1))).any():
            row = int(odd.argmax())
            raise InputError(
                f"{rows.where(row)}: --censored {layout.censored!r} is {flags[row]:g}; "
                "it must be 1 where the reading is only a lower bound, and otherwise 0 or empty"
            )


def _on_grid(
    rows: Rows, layout: Layout, saved: Calendar | None, sieve: aside.Sieve, notes: list[str]
) -> tuple[Calendar, Rows, np.ndarray]:
    """The calendar, the rows that have a place on it, and their ticks."""
    if layout.time is None:
        if layout.every or layout.timezone or layout.time_format or saved not in (None, _COUNTED):
            raise InputError("the table has no time column that is known by its name; name one with --time")
        return _COUNTED, rows, rows.times.to_numpy()
    calendar = saved or grid.find_calendar(rows, layout)
    rows = on_the_clock(rows, calendar, layout, sieve, notes)
    ticks = grid.place(rows, calendar, saved is not None, layout, notes) if len(rows) else np.empty(0, np.int64)
    return calendar, rows, ticks


def _sites(
    rows: Rows, grids: list[tuple[int, dict[str, np.ndarray]]], layout: Layout, notes: list[str]
) -> dict[str, Series]:
    sites, targets = {}, _targets(rows, layout)
    for site, (start, columns) in zip(rows.names, grids, strict=True):
        covariates = {name: columns[name] for name in layout.companions}
        if not layout.wide:
            sites[site] = Series(start, columns[targets[0]], covariates)
            continue
        for name in targets:
            if len(present := np.flatnonzero(~np.isnan(columns[name]))):
                # An empty cell is no row of that site's, unless it holds the place of future covariates.
                span = slice(present[0], None if layout.known else present[-1] + 1)
                own = {key: column[span] for key, column in covariates.items()}
                sites[name] = Series(start + int(present[0]), columns[name][span], own)
            else:
                notes.append(f"Skipped the column {name!r}, which has no numbers.")
    return dict(sorted(sites.items()))


def _summary(calendar: Calendar, sites: dict[str, Series], layout: Layout) -> list[str]:
    if not sites:
        return []
    first, last = calendar.labels(
        [min(s.start for s in sites.values()), max(s.start + len(s.y) - 1 for s in sites.values())]
    )
    steps, missing = sum(len(s.y) for s in sites.values()), sum(np.isnan(s.y).sum() for s in sites.values())
    what = "A column a site" if layout.wide else f"Target {layout.target!r}"
    source = f"from {layout.time!r}" if layout.time else "from the order of the rows (--time names a column)"
    return [
        f"{what}: {len(sites):,} site{'s' * (len(sites) > 1)}, {steps:,} steps, {missing:,} of them missing.",
        f"Time {source}: {calendar.describe()}, {first} to {last}.",
        *(f"The covariate {name!r} is a category." for name in layout.categories),
    ]
