"""CSV and its kin: which separator, which line is the header, and which line a row is on."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.layout import Layout, fold
from flockcast.readings.tables.columns import CellKind, Fault, Source, fetch
from flockcast.readings.tables.portions import Portions
from flockcast.readings.tables.times import TIME_OF_DAY

HEAD_ROWS = 100  # in which the header is looked for
_OPTIONS: dict[str, Any] = {
    "header": False,
    "auto_detect": False,
    "quotechar": '"',
    "escapechar": '"',
    "null_padding": True,
    "parallel": False,
    "max_line_size": 2 * limits.LINE_BYTES,
    "buffer_size": 8 * limits.LINE_BYTES,
}


class _Record(NamedTuple):
    line: int  # the number of its last
    cells: list[str]
    misquoted: bool = False


def _records(path: Path, separator: str) -> Iterator[_Record]:
    """DuckDB is faster, but counts no lines. A stray quotation mark ends with its line, so it spoils no other."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    with path.open("rb") as file:
        line, start = 0, 0  # of the last whole record, and the byte after it
        while True:
            before, reader = line, parse(map(bytes.decode, file), strict=True)
            try:
                for cells in reader:
                    line = before + reader.line_num
                    start = file.tell()
                    yield _Record(line, [cell.strip() for cell in cells])
                return
            except csv.Error:
                file.seek(start)
                cells = next(parse([file.readline().decode()]))
                line += 1
                start = file.tell()
                yield _Record(line, [cell.strip() for cell in cells], misquoted=True)


def _header(rows: list[list[str]], wanted: set[str]) -> tuple[tuple[int, ...], int]:
    """How well these rows make a table, and the header's place: the first full row with the most wanted names."""
    width = Counter(max(at for at, cell in enumerate(row) if cell) + 1 for row in rows if any(row)).most_common(1)[0][0]
    margin = min(next(at for at, cell in enumerate(row) if cell) for row in rows if any(row))

    def merit(row: list[str]) -> tuple[int, ...]:
        filled = sum(map(bool, row))
        full = len(row) >= width and filled > (width - margin) / 2 and (all(row[margin + 1 : width]) or filled > 3)
        full |= len(row) == width == 2 and not row[0] and bool(row[1])  # an unnamed index
        return len(wanted & {fold(cell) for cell in row}), full and not row[0].startswith("# ")

    at = max(range(len(rows)), key=lambda at: merit(rows[at]))
    if not merit(rows[at])[0]:
        at = _main_table(rows, at, width)
    alike = sum(len(row) >= len(rows[at]) for row in rows[at:])
    return (merit(rows[at])[0], len(rows[at]) > 1 and alike > (len(rows) - at) / 2, alike, len(rows[at])), at


def _main_table(rows: list[list[str]], at: int, width: int) -> int:
    """The header's place, where the one `at` heads only a small table, and a longer one follows an empty line."""

    def has_number(row: list[str]) -> bool:
        return any(re.match(r"-?\d", cell) for cell in row)

    for start in range(at + 3, len(rows) - 1):
        names = {cell for cell in rows[start] if cell}
        is_header = not any(rows[start - 1]) and len(names) == width and not has_number(rows[start])
        longer = len(rows) - start > start - at
        if is_header and longer and has_number(rows[at + 1]) and names != {cell for cell in rows[at] if cell}:
            return _main_table(rows, start, width)
    return at


def _holds_values(names: list[str], first: list[str], layout: Layout) -> bool:
    """Whether the best header is a row of data. A wide table's sites may be numbers, but no two the same."""
    numbers = [name for name in names if re.fullmatch(r"-?\d+([.,]\d+)?", name)]
    if numbers and sum(map(bool, first)) > 2 * len(names):  # a record of another kind, above the `first` row
        return True
    mostly = len(numbers) > len(names) / 2
    if layout.target or layout.wide:
        return mostly and len(set(numbers)) < len(numbers)
    if sum(bool(TIME_OF_DAY.fullmatch(name)) for name in names) > 2:
        return False
    worded = any(re.search(r"[^\W\d_eTZ]", name) for name in names)
    return not worded or (mostly and "y" not in map(fold, names) and not all(map(str.isdigit, numbers)))


@dataclass
class _Body:
    """The lines below the header."""

    database: duckdb.DuckDBPyConnection
    path: Path
    separator: str
    width: int  # of the header
    header: int  # its line
    cast: bool  # whether DuckDB may read the numbers, as it can unless a comma may be their decimal mark
    misquoted: list[int] = field(default_factory=list)  # rows, as `mend` finds them
    slipped: list[int] = field(default_factory=list)  # rows with more cells than the header, as `load` finds them

    def __post_init__(self) -> None:
        self._portions = Portions(self.database, self._relation)

    def places(self, rows: np.ndarray) -> list[str]:
        lines = (record.line for record in _records(self.path, self.separator) if self._is_row(record))
        numbers = np.fromiter(islice(lines, int(rows.max()) + 1), np.int64)
        return [f"line {self.header + number:,}" for number in numbers[rows]]

    def load(self, kinds: dict[int, CellKind]) -> dict[int, pd.Series]:
        try:
            return self._fetch(kinds)
        except duckdb.InvalidInputException:
            self.mend()
            return self._fetch(kinds)

    def split(self, site_columns: list[int]) -> Iterator[np.ndarray] | None:
        try:
            return self._portions.split(site_columns)
        except duckdb.InvalidInputException:
            self.mend()
            return self._portions.split(site_columns)

    def malformed(self) -> list[Fault]:
        misquoted, positions = np.array(self.misquoted, np.int64), self._portions.positions
        misquoted = misquoted if positions is None else np.flatnonzero(np.isin(positions, misquoted))
        quote = " has a quotation mark out of place; close or double it"
        surplus = f" has more cells than the header; quote those with {self.separator!r}"
        return [
            Fault(misquoted, "it has a quotation mark out of place", quote),
            Fault(np.array(self.slipped, np.int64), "it has more cells than the header", surplus),
        ]

    def mend(self) -> None:
        """Write it again as DuckDB can read it: with every quote closed, and a row's surplus cells joined into one."""
        mended, width, row = self.path.with_name("mended"), self.width, 0
        with mended.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.separator, lineterminator="\n")
            for record in _records(self.path, self.separator):
                if record.misquoted:
                    self.misquoted.append(row)
                row += self._is_row(record)
                cells = record.cells
                joined = [*cells[:width], "".join(cells[width:])] if width > 1 else [self.separator.join(cells)]
                writer.writerow(joined if cells else [])
        mended.replace(self.path)

    def _is_row(self, record: _Record) -> bool:
        return bool(record.cells) or self.width == 1  # in a single column, an empty line is a missing value

    def _relation(self) -> duckdb.DuckDBPyRelation:
        if self.width == 1:  # DuckDB keeps its empty lines only if it is given no other column, and so no separator
            return self.database.read_csv(str(self.path), columns={"c0": "VARCHAR"}, sep="\x1f", **_OPTIONS)
        columns = {f"c{at}": "VARCHAR" for at in range(self.width + 1)}
        return self.database.read_csv(str(self.path), columns=columns, sep=self.separator, **_OPTIONS)

    def _fetch(self, kinds: dict[int, CellKind]) -> dict[int, pd.Series]:
        relation = self._portions.relation()
        if self.width == 1:
            return fetch(self.database, relation, kinds, self.cast)
        spare = self.width  # a cell in this column means that its row has slipped
        loaded = fetch(self.database, relation, kinds | {spare: "label"}, self.cast)
        surplus = loaded.pop(spare)
        self.slipped = np.flatnonzero(surplus.isin([cell for cell in surplus.cat.categories if cell.strip()])).tolist()
        return loaded


def delimited(
    database: duckdb.DuckDBPyConnection, path: Path, separators: str, layout: Layout, notes: list[str]
) -> Source:
    separator, head, at = _find_header(path, separators, layout)
    line, names, _ = head[at]
    if any(any(record.cells) for record in head[:at]):
        notes.append(f"The header is on line {line}; skipped what is above it.")
    below = (record.cells for record in head[at + 1 :])
    first = next((cells for cells in below if any(cell[:1].isdigit() for cell in cells)), [])
    if _holds_values(names, first, layout):
        raise InputError(f"the table has no header, as line {line} holds values; add a line that names the columns")

    doubtful = layout.has_decimal_comma or (separator == ";" and not layout.decimal)
    body = _Body(database, path.with_name("body"), separator, len(names), header=line, cast=not doubtful)
    quotes = 0
    with path.open("rb") as whole, body.path.open("wb") as file:
        for block in chain(islice(whole, line, line + 1), iter(lambda: whole.read(2**20), b"")):
            quotes += block.count(b'"')
            file.write(block)
    if quotes % 2:  # DuckDB lets an open quote swallow the rest of the file
        body.mend()

    padded = first + [""] * len(names)
    return Source(
        names, padded, body.load, body.places, body.malformed, separator if len(names) > 1 else None, split=body.split
    )


def _find_header(path: Path, separators: str, layout: Layout) -> tuple[str, list[_Record], int]:
    """The separator that makes the best table, the first records by it, and the header's place among them."""
    named = (layout.target, *f"{layout.site or ''},{layout.time or ''}".split(","), *layout.past, *layout.known)
    wanted = {fold(name) for name in named if name}
    heads = {separator: list(islice(_records(path, separator), HEAD_ROWS)) for separator in separators}
    rows = {separator: [record.cells for record in head] for separator, head in heads.items()}
    rows = {separator: own for separator, own in rows.items() if any(map(any, own))}
    if not rows:
        raise InputError("the file is empty; it needs a header and rows")
    limits.check("the number of columns", max(len(row) for own in rows.values() for row in own), limits.COLUMNS)
    fits = {separator: _header(own, wanted) for separator, own in rows.items()}
    separator = max(fits, key=lambda separator: fits[separator][0])
    return separator, heads[separator], fits[separator][1]
