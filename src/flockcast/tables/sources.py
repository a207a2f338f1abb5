"""Files, standard input and data frames, each as named columns of cells whose meaning is still open."""

import bz2
import csv
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import duckdb
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from flockcast import limits
from flockcast.errors import InputError
from flockcast.tables.layout import Layout, fold

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_UNREADABLE = (
    OSError,
    EOFError,
    csv.Error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    CalamineError,
    duckdb.Error,
)


@dataclass
class Source:
    names: list[str]
    first_row: list[str]
    # load(labels, values): columns by position. Labels keep their spelling; values may come as numbers already.
    load: Callable[[list[int], list[int]], dict[int, pd.Series]]
    where: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str | None = None


@contextmanager
def opened(source: Any, layout: Layout, notes: list[str]) -> Iterator[Source]:
    if hasattr(source, "columns"):
        yield _frame(source)
        return
    name = "standard input" if source == "-" else str(source)
    try:
        with ExitStack() as stack:
            # DuckDB is given only a copy: it would take the user's file name for a pattern or an address.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flockcast-"))) / "table"
            settings: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
            settings |= {"threads": 1, "memory_limit": "512MB", "temp_directory": f"{copy}.spill"}
            database = stack.enter_context(duckdb.connect(config=settings))
            database.execute("set enable_progress_bar = false")
            stream = _unpacked(source, copy.with_name("input"), stack)
            start = stream.read(4)
            stream.seek(0)
            if start == b"PAR1":
                with copy.open("wb") as file:
                    shutil.copyfileobj(stream, file)
                yield _typed(database, database.read_parquet(str(copy)), layout)
            elif start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                _copy_sheet(stream, copy, layout.sheet, notes)
                yield _delimited(database, copy, "\t", layout, notes)
            elif _copy_text(stream, copy, layout.encoding).lstrip().removeprefix("[").lstrip().startswith("{"):
                yield _json(database, copy, layout)
            else:
                yield _delimited(database, copy, ",;\t|", layout, notes)
    except _UNREADABLE as error:
        lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Original Line")]
        cause = getattr(error, "strerror", None) or ": ".join(lines[:2]).replace(str(locals().get("copy")), name)
        raise InputError(f"cannot read {name}: {cause:.300}") from None


def _unpacked(source: Any, spool: Path, stack: ExitStack) -> IO[bytes]:
    """The source's bytes, seekable and decompressed."""
    stream: IO[bytes] = sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
    if source == "-" or not stream.seekable():
        pipe, stream = stream, stack.enter_context(spool.open("w+b"))
        shutil.copyfileobj(pipe, stream)
        stream.seek(0)
    start = stream.read(8)
    stream.seek(0)
    if start.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) == 1:
            return stack.enter_context(archive.open(members[0]))
        stream.seek(0)
    decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic[:3])), None)
    return stack.enter_context(decompress(stream)) if decompress else stream


def _copy_text(stream: IO[bytes], copy: Path, encoding: str | None) -> str:
    """Write the text as UTF-8 with one kind of line end, and return how it starts."""
    start, lines = "", 0
    try:
        with (
            io.TextIOWrapper(stream, encoding or "utf-8") as text,
            copy.open("w", encoding="utf-8", newline="") as file,
        ):
            # Blocks are shorter than the limit, so only a line that crosses the end of one can pass it.
            while block := text.read(limits.LINE_BYTES // 4):
                block = block.replace("\ufeff", "") + text.readline(limits.LINE_BYTES + 1)
                lines += block.count("\n", 0, -1) + 1
                if len(block.removesuffix("\n").rpartition("\n")[2].encode()) > limits.LINE_BYTES:
                    raise InputError(f"line {lines:,} is longer than the limit of {limits.LINE_BYTES:,} bytes")
                if "\0" in block:
                    raise UnicodeError
                start = start or block
                file.write(block)
    except UnicodeError:
        raise InputError(
            f"the file is not {encoding or 'UTF-8'} text; give its --encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown; use a name such as cp1252 or utf-16") from None
    return start


def _copy_sheet(stream: IO[bytes], copy: Path, sheet: str | None, notes: list[str]) -> None:
    book = CalamineWorkbook.from_filelike(stream)
    names = book.sheet_names
    chosen = sheet or next((name for name in names if book.get_sheet_by_name(name).height), names[0])
    if chosen not in names:
        raise InputError(f"--sheet {sheet!r} is not in the workbook; there are {', '.join(map(repr, names))}")
    if len(names) > 1 and not sheet:
        notes.append(f"Read the sheet {chosen!r}, one of {len(names)}; --sheet chooses another.")
    rows = book.get_sheet_by_name(chosen).to_python(skip_empty_area=False)
    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(map(spell, row) for row in rows)


def spell(cell: object) -> str:
    """A cell as text. Workbooks and frames hold the site 7 as 7.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _records(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the number of its last line. DuckDB is faster, but counts neither."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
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


def _delimited(database: Any, path: Path, separators: str, layout: Layout, notes: list[str]) -> Source:
    named = (layout.target or "y", layout.site, *(layout.time or "").split(","), *layout.past, *layout.known)
    wanted = {fold(name) for name in named if name}
    heads = {separator: list(islice(_records(path, separator), 100)) for separator in separators}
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
    body = path.with_name("body")
    with path.open("rb") as whole, body.open("wb") as file:
        file.writelines(islice(whole, line, line + 1))
        shutil.copyfileobj(whole, file)

    def rows() -> Iterator[tuple[int, list[str]]]:
        return ((line + number, row) for number, row in _records(body, separator) if row)

    def load(labels: list[int], values: list[int]) -> dict[int, pd.Series]:
        spare = len(names)  # a cell in this column means that its row has slipped
        try:
            columns = {f"c{at}": "VARCHAR" for at in range(spare + 1)}
            options = {
                "quotechar": '"',
                "escapechar": '"',
                "max_line_size": 2 * limits.LINE_BYTES,
                "buffer_size": 2**23,
            }
            relation = database.read_csv(
                str(body), columns=columns, sep=separator, header=False, auto_detect=False, null_padding=True, **options
            )
            # Where a point may separate thousands, numbers have to be read from their text.
            doubtful = layout.decimal == "," or (separator == ";" and not layout.decimal)
            loaded = _fetch(database, relation, [*labels, spare], values, cast=not doubtful)
            if not "".join(loaded.pop(spare).cat.categories).strip():
                return loaded
        except duckdb.InvalidInputException:
            if not any(any(row[spare:]) for _, row in rows()):
                raise
        number = next(number for number, row in rows() if any(row[spare:]))
        raise InputError(
            f"line {number:,} has more cells than the header's {spare}; quote those that hold {separator!r}"
        )

    first = next((row for _, row in head[at + 1 :] if any(cell[:1].isdigit() for cell in row)), [])
    where = lambda row: f"line {next(islice(rows(), row, None))[0]:,}"  # noqa: E731
    return Source(names, first + [""] * len(names), load, where, separator)


def _json(database: Any, path: Path, layout: Layout) -> Source:
    keys = database.read_json(str(path), sample_size=-1, maximum_depth=1, records="true").columns
    # As text, since DuckDB's own dates would lose their offsets.
    return _typed(database, database.read_json(str(path), columns=dict.fromkeys(keys, "VARCHAR")), layout)


def _typed(database: Any, relation: Any, layout: Layout) -> Source:
    names = relation.columns
    limits.check("the number of columns", len(names), limits.COLUMNS)
    database.execute("set timezone = 'UTC'")
    relation = relation.project(", ".join(f"#{at + 1}::varchar as c{at}" for at in range(len(names))))
    first = [cell or "" for cell in [*relation.limit(1).fetchall(), [""] * len(names)][0]]
    return Source(
        names, first, lambda labels, values: _fetch(database, relation, labels, values, layout.decimal != ",")
    )


def _fetch(database: Any, relation: Any, labels: list[int], values: list[int], cast: bool) -> dict[int, pd.Series]:
    """Labels as categories and, if `cast`, columns of plain numbers as floats: no Python object for each cell."""
    relation.project(", ".join(f"c{at}" for at in labels + values)).to_table("cells")
    chosen = {at: f"c{at}" for at in values}
    if cast and values:
        tests = (f"count(c{at}) = count(try_cast(replace(c{at}, '_', '?') as double))" for at in values)
        plain = database.sql(f"select {', '.join(tests)} from cells").fetchall()[0]
        chosen |= {at: f"c{at}::double" for at, is_plain in zip(values, plain, strict=True) if is_plain}
    for at in labels:
        database.execute(f"create type t{at} as enum (select distinct c{at} from cells where c{at} is not null)")
        chosen[at] = f"c{at}::t{at}"
    frame = database.sql(f"select {', '.join(chosen.values())} from cells").df()
    return {at: column for at, (_, column) in zip(chosen, frame.items(), strict=True)}


def _frame(frame: Any) -> Source:
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame({column.name: _from_polars(column) for column in frame.lazy().collect()})
    elif isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.reset_index(names="time", allow_duplicates=True)
    elif any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    first = [spell(column.iloc[0]) if len(column) else "" for _, column in frame.items()]
    names = [spell(name) for name in frame.columns]
    return Source(names, first, lambda labels, values: {at: frame.iloc[:, at] for at in labels + values})


def _from_polars(column: Any) -> pd.Series:
    """Through NumPy, since Polars' own conversion needs pyarrow."""
    series = pd.Series(column.to_numpy())
    zone = getattr(column.dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
