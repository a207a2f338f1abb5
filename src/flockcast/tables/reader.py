"""The steps of reading a table, in order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast import limits
from flockcast.calendar import Calendar
from flockcast.errors import InputError
from flockcast.tables.cells import factorize, read_values
from flockcast.tables.columns import Kind, Source, spell
from flockcast.tables.grid import Rows, Series, count_steps, place, spread
from flockcast.tables.layout import Layout, Roles, assign, fold
from flockcast.tables.sources import opened
from flockcast.tables.times import read_times


@dataclass(frozen=True, eq=False)
class Table:
    calendar: Calendar
    sites: dict[str, Series]  # sorted by name
    layout: Layout  # with target, time, site, dates and so on filled in, where they were inferred
    notes: list[str]  # what was inferred, dropped or snapped
    set_aside: pd.DataFrame  # the rows that were not used, as text: where, site, time, value and reason


def read(
    source: Any, layout: Layout, calendar: Calendar | None = None, cutoffs: Mapping[str, int] | None = None
) -> Table:
    """Read a path, "-" for standard input, or a pandas or Polars frame; onto `calendar`, if one is given."""
    notes: list[str] = []
    with opened(source, layout, notes) as table:
        layout, rows, times = _rows(table, layout, notes)
        targets = [name for name in rows.values if name not in (*layout.past, *layout.known)]
        if calendar is None and all(np.isnan(rows.values[name]).all() for name in targets):
            raise InputError(f"the column {targets[0]!r} has no values; name another with --target")
        if times is None:
            calendar, ticks = count_steps(rows, layout, calendar)
        else:
            calendar, ticks = place(rows, times, layout, calendar, notes)
        grids = spread(rows, ticks, layout, calendar, notes)
    sites = {}
    for site, (start, columns) in zip(rows.names, grids, strict=True):
        covariates = {name: columns[name] for name in (*layout.past, *layout.known)}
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
    sites = dict(sorted(sites.items()))
    set_aside = pd.DataFrame(columns=["where", "site", "time", "value", "reason"])
    return Table(calendar, sites, layout, _summary(calendar, sites, layout) + notes, set_aside)


def read_edges(path: Any, encoding: str | None = None) -> list[tuple[str, str]]:
    """The first two columns of an edge list with a header."""
    with opened(path, Layout(encoding=encoding), []) as table:
        ends = [at for at, name in enumerate(table.names) if name][:2]
        if len(ends) < 2:
            raise InputError(f"{path} must have a header and two columns, the sites at the ends of each edge")
        columns = table.load(dict.fromkeys(ends, "label"))
        a, b = (texts[codes] for codes, texts in (factorize(columns[at]) for at in ends))
        if (halves := (a == "") != (b == "")).any():
            raise InputError(f"{table.where(int(halves.argmax()))} of {path} names one site; an edge needs two")
        return list(zip(a[a != ""], b[a != ""], strict=True))


def _rows(table: Source, layout: Layout, notes: list[str]) -> tuple[Layout, Rows, pd.Index | None]:
    layout, roles = assign(table.names, table.first_row, layout)
    named = {table.names[at]: at for at in roles.targets} | roles.covariates
    kinds: dict[int, Kind] = {at: "label" if name in layout.categories else "value" for name, at in named.items()}
    kinds |= dict.fromkeys(roles.time, "time" if len(roles.time) == 1 else "label")
    kinds |= dict.fromkeys(roles.site, "site")
    columns = table.load(kinds)
    times, dates = None, layout.dates
    if roles.time:
        times, dates = read_times({table.names[at]: columns[at] for at in roles.time}, layout, table.where, notes)
    kept = _data_rows(table, columns, roles, times, notes)
    if len(kept) < len(columns[roles.targets[0]]):
        columns = {at: column.iloc[kept] for at, column in columns.items()}
        times = None if times is None else times[kept]

    def where(row: int) -> str:
        return table.where(int(kept[row]))

    site, names = np.zeros(len(kept), np.int64), pd.Index(["all"])
    if roles.site:
        codes, texts = factorize(columns[roles.site[0]])
        if (unnamed := (texts == "")[codes]).any():
            raise InputError(f"{where(int(unnamed.argmax()))}: {layout.site!r} is empty; give every row its site")
        names = texts[np.flatnonzero(np.bincount(codes))].sort_values()
        limits.check("the number of sites", len(names), limits.SITES)
        alike = names.str.normalize("NFKC").map(fold)
        if not alike.is_unique:
            a, b, *_ = names[alike == alike[alike.duplicated()][0]]
            notes.append(f"The sites {a!a:.40} and {b!a:.40} are spelt nearly alike, and are kept apart.")
        site = names.get_indexer(texts)[codes]
    cells = {name: columns[at] for name, at in named.items()}
    values, decimal = read_values(cells, layout, table.separator, where, notes)
    categories = tuple(name for name in values if values[name].dtype == object)
    return (
        replace(layout, dates=dates, usual_decimal=decimal, categories=categories),
        Rows(list(names), site, values, where),
        times,
    )


def _data_rows(
    table: Source, columns: dict[int, pd.Series], roles: Roles, times: pd.Index | None, notes: list[str]
) -> np.ndarray:
    """The positions of the rows that are not empty, a repeated header, units, a total or a footnote."""

    def matching(positions: list[int], pattern: str, among: Any) -> np.ndarray:
        spelt = (factorize(columns[at].iloc[among]) for at in positions)
        return np.any([texts.str.fullmatch(f"(?is){pattern}")[codes] for codes, texts in spelt], axis=0)

    count = len(columns[roles.targets[0]])
    if times is not None:
        odd = np.flatnonzero(times.isna())
    else:  # a row with no value is a missing step, unless it has no site either or trails the table
        empty = np.all([column.isna() for column in columns.values()], axis=0)
        odd = np.flatnonzero(empty if roles.site else np.logical_and.accumulate(empty[::-1])[::-1])
    if len(odd):
        total = matching([*roles.time, *roles.site], r"(grand |sub)?(totals?|sum|mean|average)\b.*", odd)
        if (unread := matching(roles.targets, r"[^a-z]*\d[^a-z]*(e[-+]?\d+)?", odd) & ~total).any():
            row = int(odd[unread.argmax()])
            cells = (columns[at].iloc[row] for at in roles.time)
            if (text := " ".join(spell(cell) for cell in cells if pd.notna(cell))) not in ("", *table.names):
                raise InputError(
                    f"{table.where(row)}: cannot read the time {text!r:.60}; write it as in 2024-03-01 12:00, "
                    "or check --time and --dates"
                )
            if not text:
                raise InputError(f"{table.where(row)} has a value but no time; fill it in, or check --time")
        if len(worded := odd[matching(list(columns), ".+", odd)]):
            notes.append(f"Skipped rows that hold no reading: {len(worded):,}, from {table.where(int(worded[0]))}.")
    if len(odd) == count:
        raise InputError("the table has a header but no rows with a time and a value")
    return np.delete(np.arange(count), odd)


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
