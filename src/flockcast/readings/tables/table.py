"""A table's rows with those that earlier files left, as a series for each site."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.recent import Recent
from flockcast.readings.series import Series, Standing, Taken, take
from flockcast.readings.steps import Readings
from flockcast.readings.tables import advice, aside
from flockcast.readings.tables.groups import Groups
from flockcast.readings.tables.issues import Issues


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
    recent: Recent = field(default_factory=Recent)  # the rows of this file and of earlier ones, for the next
    changed: dict[str, int] = field(default_factory=dict)  # for each site that has news, the first tick that has


@dataclass(frozen=True, eq=False)
class Scan:
    """A file's own rows. Its fields are as a `Table`'s."""

    calendar: Calendar
    layout: Layout
    incoming: Mapping[str, Readings] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    set_aside: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=aside.COLUMNS))
    groups: Groups = field(default_factory=dict)
    issued: tuple[str, ...] = ()
    issues: dict[str, Issues] = field(default_factory=dict)

    @property
    def own_layout(self) -> Layout:
        """That of `incoming`."""
        return without(self.issued, self.layout)


class Extent(NamedTuple):
    """Of the steps that have news, at some sites."""

    sites: int
    steps: int
    missing: int
    first: int
    last: int


def table_of(scan: Scan, recent: Recent, fleet: Standing | None = None) -> Table:
    """Without `fleet`, these are all the sites."""
    table, extents = joined(scan, take(recent, scan.incoming, scan.own_layout, scan.calendar, fleet), recent)
    table.notes[:0] = summary(extents, scan.calendar, scan.own_layout)
    return table


def joined(scan: Scan, taken: Taken, before: Recent) -> tuple[Table, list[Extent]]:
    """The table, whose notes lack their `summary`."""
    layout = scan.own_layout
    filled = {name: cutoff + 1 for name, cutoff in before.cutoffs().items()} if layout.fill else {}
    given = {name: taken.sites[name].since(min(tick, filled.get(name, tick))) for name, tick in taken.changed.items()}
    notes = scan.notes + advice.on_flags(given, scan.incoming, scan.calendar, layout) + taken.notes
    notes += aside.describe(scan.set_aside)
    of_the_file = scan.set_aside, scan.groups, scan.issued, scan.issues
    table = Table(scan.calendar, taken.sites, scan.layout, notes, *of_the_file, taken.recent, taken.changed)
    return table, _extents([own for own in given.values() if len(own.y)])


def summary(extents: Iterable[Extent], calendar: Calendar, layout: Layout) -> list[str]:
    if not (columns := list(zip(*extents, strict=True))):
        return []
    sites, steps, missing = map(sum, columns[:3])
    first, last = calendar.labels([min(columns[3]), max(columns[4])])
    what = "A column a site" if layout.wide else f"Target {layout.target!r}"
    source = f"from {layout.time!r}" if layout.time else "from the order of the rows (--time names a column)"
    return [
        f"{what}: {sites:,} site{'s' * (sites > 1)}, {steps:,} steps, {missing:,} of them missing.",
        f"Time {source}: {calendar.describe()}, {first} to {last}.",
        *(f"The covariate {name!r} is a category." for name in layout.categories),
    ]


def without(issued: tuple[str, ...], layout: Layout) -> Layout:
    """For reading the table itself, where the values that came of these covariates are never looked at."""
    known, categories = ([name for name in names if name not in issued] for names in (layout.known, layout.categories))
    return replace(layout, known=tuple(known), categories=tuple(categories), issued=None)


def _extents(sites: list[Series]) -> list[Extent]:
    """One, if there are any sites."""
    if not sites:
        return []
    steps, missing = sum(len(own.y) for own in sites), sum(int(np.isnan(own.y).sum()) for own in sites)
    first, last = min(own.start for own in sites), max(own.start + len(own.y) - 1 for own in sites)
    return [Extent(len(sites), steps, missing, first, last)]
