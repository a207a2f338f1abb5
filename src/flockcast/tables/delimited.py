"""CSV and its kin: which separator, which line is the header, and which line a row is on."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from flockcast import limits
from flockcast.errors import InputError
from flockcast.layout import Layout, fold
from flockcast.tables.columns import Kind, Source, fetch
from flockcast.tables.layout import TIME_OF_DAY

HEAD_ROWS = 100  # in which the header is looked for
_OPTIONS = {"header": False, "auto_detect": False, "quotechar": '"', "escapechar": '"', "null_padding": True}
_OPTIONS |= {"parallel": False, "max_line_size": 2 * limits.LINE_BYTES, "buffer_size": 8 * limits.LINE_BYTES}


def _records(path: Path, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its last line. DuckDB is faster, but counts neither."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
        for record in reader:
            yield reader.line_num, [cell.strip() for cell in record]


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
    alike = sum(len(row) >= len(rows[at]) for row in rows[at:])
    return (merit(rows[at])[0], len(rows[at]) > 1 and alike > (len(rows) - at) / 2, alike, len(rows[at])), at


def _holds_values(names: list[str], layout: Layout) -> bool:
    """Whether the best header is a row of data. A wide table's sites may be numbers, but no two the same."""
    numbers = [name for name in names if re.fullmatch(r"-?\d+([.,]\d+)?", name)]
    mostly = len(numbers) > len(names) / 2
    if layout.target or layout.wide:
        return mostly and len(set(numbers)) < len(numbers)
    if sum(bool(TIME_OF_DAY.fullmatch(name)) for name in names) > 2:
        return False
    worded = any(re.search(r"[^\W\d_eTZ]", name) for name in names)
    return not worded or (mostly and "y" not in map(fold, names) and not all(map(str.isdigit, numbers)))


def _trim(body: Path, separator: str, width: int, header: int) -> None:
    """Join each row's surplus cells into one, which is all that DuckDB is told of. Refuse a stray quotation mark."""
    trimmed, number = body.with_name("trimmed"), header + 1
    with trimmed.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        try:
            for last, record in _records(body, separator, strict=True):
                writer.writerow([*record[:width], "".join(record[width:])] if record else [])
                number = header + last + 1
        except csv.Error:
            raise InputError(f"line {number:,} has a quotation mark out of place; close or double it") from None
    if width > 1:  # a single column is read by whole lines
        trimmed.replace(body)


def delimited(database: Any, path: Path, separators: str, layout: Layout, notes: list[str]) -> Source:
    named = (layout.target, *f"{layout.site or ''},{layout.time or ''}".split(","), *layout.past, *layout.known)
    wanted = {fold(name) for name in named if name}
    heads = {separator: list(islice(_records(path, separator), HEAD_ROWS)) for separator in separators}
    heads = {separator: head for separator, head in heads.items() if any(any(row) for _, row in head)}
    if not heads:
        raise InputError("the file is empty; it needs a header and rows")
    limits.check("the number of columns", max(len(row) for head in heads.values() for _, row in head), limits.COLUMNS)
    fits = {separator: _header([row for _, row in head], wanted) for separator, head in heads.items()}
    separator = max(fits, key=lambda separator: fits[separator][0])
    head, at = heads[separator], fits[separator][1]
    line, names = head[at]
    if any(any(row) for _, row in head[:at]):
        notes.append(f"The header is on line {line}; skipped what is above it.")
    if _holds_values(names, layout):
        raise InputError(f"the table has no header, as line {line} holds values; add a line that names the columns")
    body, quotes = path.with_name("body"), 0
    with path.open("rb") as whole, body.open("wb") as file:
        for block in chain(islice(whole, line, line + 1), iter(lambda: whole.read(2**20), b"")):
            quotes += block.count(b'"')
            file.write(block)
    spare = len(names)  # a cell in this column means that its row has slipped

    slipped = np.empty(0, np.int64)

    def places(rows: np.ndarray) -> list[str]:
        lines = (number for number, record in _records(body, separator) if record or spare == 1)
        numbers = np.fromiter(islice(lines, int(rows.max()) + 1), np.int64)
        return [f"line {line + number:,}" for number in numbers[rows]]

    def load(kinds: dict[int, Kind]) -> dict[int, pd.Series]:
        nonlocal slipped
        if quotes % 2:  # DuckDB lets an open quote swallow the rest of the file
            _trim(body, separator, spare, line)
        # It keeps the empty lines of a single column, which are missing values, only if it is given no other.
        extra: dict[int, Kind] = {spare: "label"} if spare > 1 else {}
        columns = {f"c{at}": "VARCHAR" for at in (*range(spare), *extra)}
        doubtful = (layout.decimal or layout.usual_decimal) == "," or (separator == ";" and not layout.decimal)

        def attempt() -> dict[int, pd.Series]:
            relation = database.read_csv(str(body), columns=columns, sep=separator if extra else "\x1f", **_OPTIONS)
            return fetch(database, relation, kinds | extra, cast=not doubtful)

        try:
            loaded = attempt()
        except duckdb.InvalidInputException:
            _trim(body, separator, spare, line)
            loaded = attempt()
        if extra:
            surplus = loaded.pop(spare)
            slipped = np.flatnonzero(surplus.isin([cell for cell in surplus.cat.categories if cell.strip()]))
        return loaded

    first = next((row for _, row in head[at + 1 :] if any(cell[:1].isdigit() for cell in row)), [])
    return Source(names, first + [""] * spare, load, places, lambda: slipped, separator if spare > 1 else None)
