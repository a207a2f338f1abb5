"""From a source's cells to rows that each have a site, a time and values."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.layout import Carryover, Layout, fold, plain_spaces
from flockcast.readings.tables.aside import Sieve
from flockcast.readings.tables.cells import factorize, is_number, read_values, recoded, unit_of
from flockcast.readings.tables.columns import CellKind, Fault, Source, spell
from flockcast.readings.tables.headers import SITE_JOINER, Roles
from flockcast.readings.tables.times import read_times


@dataclass(frozen=True, eq=False)
class TableRows:
    source: Source
    origin: np.ndarray  # each row's position in the source
    names: list[str]  # of the sites
    site: np.ndarray  # each row's place in `names`
    times: pd.Index  # numbers or datetimes; without a time column, each of a site's rows is its next step
    values: dict[str, np.ndarray]  # the targets and the covariates

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def counts(self) -> np.ndarray:
        """The times as numbers: microseconds, where they are dates."""
        return self.times.asi8 if isinstance(self.times, pd.DatetimeIndex) else self.times.to_numpy()

    def where(self, row: int) -> str:
        """A row as the user would look for it, such as "line 12"."""
        return self.source.where(int(self.origin[row]))

    def without(self, dropped: np.ndarray) -> Self:
        """Less the rows of a mask, and the sites that have no others."""
        if not dropped.any():
            return self
        kept = ~dropped
        present, site = np.unique(self.site[kept], return_inverse=True)
        values = {name: column[kept] for name, column in self.values.items()}
        names = [self.names[at] for at in present]
        return type(self)(self.source, self.origin[kept], names, site, self.times[kept], values)


def load(source: Source, roles: Roles, layout: Layout) -> Sieve:
    kinds: dict[int, CellKind] = dict.fromkeys(roles.targets, "value")
    kinds |= {at: "label" if name in layout.categories else "value" for name, at in roles.covariates.items()}
    kinds |= dict.fromkeys(roles.time, "time" if len(roles.time) == 1 and not layout.time_format else "label")
    kinds |= dict.fromkeys(roles.groups.values(), "label")
    kinds |= dict.fromkeys(roles.site, "site")
    return Sieve(source, roles, source.load(kinds), layout.wide, layout.skip_bad_rows)


def read_rows(sieve: Sieve, layout: Layout, notes: list[str], saved: Collection[str] = ()) -> tuple[Layout, TableRows]:
    """The usable rows, and the layout with what they showed of how the file is spelt. `saved` names earlier sites."""
    source, roles, cells = sieve.source, sieve.roles, sieve.cells
    named = {source.names[at]: at for at in roles.targets} | roles.covariates
    memory = layout.memory or Carryover()
    units = {name: memory.units[name] if name in memory.units else unit_of(cells[at]) for name, at in named.items()}

    malformed = np.empty(0, np.int64)
    for fault in source.malformed():
        sieve.refuse(fault)
        malformed = np.append(malformed, fault.rows)

    times, dates = None, layout.dates
    if roles.time:
        times, dates = read_times({source.names[at]: cells[at] for at in roles.time}, layout, source.where, notes)
    kept = _data_rows(sieve, times, units, notes)
    if times is not None:  # otherwise a bad row is emptied, and keeps its step
        kept = kept[~np.isin(kept, malformed)]
    kept, names, site = _sites(sieve, kept, saved, notes)

    columns = {name: cells[at] if len(kept) == len(cells[at]) else cells[at].iloc[kept] for name, at in named.items()}
    read = read_values(columns, units, layout, source.separator, lambda row: source.where(int(kept[row])), notes)
    emptied = np.isin(kept, malformed)
    for flaw in read.flaws:
        at = named[flaw.name]
        sieve.refuse(Fault(kept[flaw.rows], flaw.reason, flaw.problem, at, flaw.habit))
        if not (layout.wide and at in roles.targets):  # there, the row's other cells are other sites' readings
            emptied |= flaw.rows
    for column in read.columns.values():
        column[emptied] = None if column.dtype == object else np.nan

    layout = msgspec.structs.replace(
        layout,
        dates=dates,
        usual_decimal=read.decimal,
        categories=tuple(name for name, column in read.columns.items() if column.dtype == object),
        memory=msgspec.structs.replace(memory, units=memory.units | read.units),
    )
    times = pd.Index(pd.Series(site).groupby(site).cumcount()) if times is None else times[kept]
    times = times.astype(np.int64) if times.dtype == "Int64" else times
    return layout, TableRows(source, kept, names, site, times, read.columns)


def _data_rows(sieve: Sieve, times: pd.Index | None, units: dict[str, str], notes: list[str]) -> np.ndarray:
    """The positions of the rows that are not empty, a repeated header, units, a total or a footnote."""
    source, roles, cells = sieve.source, sieve.roles, sieve.cells
    count = len(cells[roles.targets[0]])
    if times is not None:
        odd = np.flatnonzero(times.isna())
    else:  # a row with no value is a missing step, unless it has no site either or trails the table
        empty = np.all([column.isna() for column in cells.values()], axis=0)
        odd = np.flatnonzero(empty if roles.site else np.logical_and.accumulate(empty[::-1])[::-1])

    def matching(positions: list[int], pattern: str) -> np.ndarray:
        spelt = (factorize(cells[at].iloc[odd]) for at in positions)
        return np.any([texts.str.fullmatch(f"(?is){pattern}")[codes] for codes, texts in spelt], axis=0)

    if len(odd) and times is not None:
        reading = np.any([is_number(cells[at].iloc[odd], units[source.names[at]]) for at in roles.targets], axis=0)
        reading &= ~matching([*roles.time, *roles.site], r"(grand |sub)?(totals?|sum|mean|average)\b.*")
        _refuse_times(sieve, odd[reading])
        if len(worded := odd[matching(list(cells), ".+") & ~reading]):
            notes.append(f"Skipped rows that hold no reading: {len(worded):,}, from {source.where(int(worded[0]))}.")
    if len(odd) == count and not sieve.used:
        raise InputError("the table has a header but no rows with a time and a value")
    return np.delete(np.arange(count), odd)


def _refuse_times(sieve: Sieve, rows: np.ndarray) -> None:
    """Rows that have a reading, and no time that can be read."""
    parts = zip(*(sieve.cells[at].iloc[rows] for at in sieve.roles.time), strict=True)
    texts = np.array([" ".join(spell(cell) for cell in cells if pd.notna(cell)) for cells in parts], object)
    unread = ~pd.Index(texts).isin(["", *sieve.source.names])  # a wide table's header may be numbers, and repeated
    if unread.any():
        problem = (
            f": cannot read the time {texts[unread][0]!r:.60}; correct it, check --time and --dates, "
            "or give its pattern, as in --time-format '%d.%m.%Y %Hh%M'"
        )
        sieve.refuse(Fault(rows[unread], "its time cannot be read", problem))
    sieve.refuse(Fault(rows[texts == ""], "it has no time", " has a value but no time; fill it in, or check --time"))


def _sites(
    sieve: Sieve, kept: np.ndarray, saved: Collection[str], notes: list[str]
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The rows that name a site, the sites in order, and each row's place among them."""
    if not sieve.roles.site:
        return kept, ["all"] if len(kept) else [], np.zeros(len(kept), np.int64)
    codes, texts = _joined([sieve.cells[at].iloc[kept] for at in sieve.roles.site])
    codes, texts = _respaced(codes, texts, saved)
    unnamed = (texts == "")[codes]
    column = ",".join(sieve.source.names[at] for at in sieve.roles.site)
    sieve.refuse(Fault(kept[unnamed], "it has no site", f": {column!r} is empty; give every row its site"))
    codes = codes[~unnamed]
    names = texts[np.flatnonzero(np.bincount(codes))].sort_values()
    limits.check("the number of sites", len(names), limits.RUN_SITES)
    if not names.is_unique:
        twice = names[names.duplicated()][0]
        raise InputError(f"two sites would be named {twice!r:.40}; take {SITE_JOINER!r} out of one's cells")
    alike = names.str.normalize("NFKC").str.rstrip(".,;:").map(fold)
    if not alike.is_unique:
        a, b, *_ = names[alike == alike[alike.duplicated()][0]]
        notes.append(f"The sites {a!a:.40} and {b!a:.40} are spelt nearly alike, and are kept apart.")
    return kept[~unnamed], list(names), names.get_indexer(texts)[codes]


def _respaced(codes: np.ndarray, texts: pd.Index, saved: Collection[str]) -> tuple[np.ndarray, pd.Index]:
    """Names that differ only in the kind of their spaces are one site. A saved site keeps its name."""
    earlier = {plain_spaces(name): name for name in sorted(saved, reverse=True)}
    names = [text if text in saved else earlier.get(plain := plain_spaces(text), plain) for text in texts.tolist()]
    if names == texts.tolist():
        return codes, texts
    return recoded(codes, names)


def _joined(columns: list[pd.Series]) -> tuple[np.ndarray, pd.Index]:
    """`factorize` for a name made of several cells. It is empty only if they all are."""
    codes, texts = factorize(columns[0])
    for column in columns[1:]:
        further, parts = factorize(column)
        codes, pairs = pd.factorize(codes * len(parts) + further)
        halves = zip(texts[pairs // len(parts)], parts[pairs % len(parts)], strict=True)
        texts = pd.Index([a + SITE_JOINER + b if a or b else "" for a, b in halves], dtype=object)
    return codes, texts
