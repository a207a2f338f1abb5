"""Files, standard input and data frames, each as named columns of cells whose meaning is still open."""

import bz2
import csv
import errno
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date, time, timedelta
from itertools import starmap
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import duckdb
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from flockcast.errors import InputError, refuse_password
from flockcast.options import limits
from flockcast.options.layout import Layout, fold
from flockcast.readings.calendar.values import without_arrow
from flockcast.readings.tables import parquet
from flockcast.readings.tables.columns import CellKind, Source, connect, spell, typed
from flockcast.readings.tables.delimited import HEAD_ROWS, delimited

if TYPE_CHECKING:
    import polars as pl

Input: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pl.DataFrame | pl.LazyFrame"

_JSON_ARRAY = re.compile(r'\s*\[\s*\{\s*"')
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+(1[1-9]|[23]\d)")  # as spreadsheets save a number of over 11 digits
_ENCRYPTED = 1  # among the flags of a zip's member
_DAMAGE = (OSError, EOFError, csv.Error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, CalamineError, duckdb.Error)


@contextmanager
def opened(source: Input, layout: Layout, notes: list[str], threads: int = 1) -> Iterator[Source]:
    with _opened(source, layout, notes, threads) as table:

        def load(kinds: dict[int, CellKind]) -> dict[int, pd.Series]:
            columns = table.load(kinds)
            for at in (at for at, kind in kinds.items() if kind == "site"):
                _check_ids(table.names[at], columns[at])
            return columns

        yield replace(table, load=load)


def _check_ids(name: str, column: pd.Series) -> None:
    """A long id that has been through a float has lost its last digits, so several sites may have become one."""
    for cell in column.dropna().unique():
        if abs(np.spacing(cell)) > 1 if isinstance(cell, float | np.floating) else _ROUNDED.fullmatch(str(cell)):
            raise InputError(
                f"the site {spell(cell)!r} in {name!r} is a long id that has been rounded; export that column as text"
            )


@contextmanager
def _opened(source: Input, layout: Layout, notes: list[str], threads: int) -> Iterator[Source]:
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "columns"):
            raise InputError(f"a table must be a path, or a pandas or Polars data frame, not a {type(source).__name__}")
        yield _frame(source)
        return
    refuse_password("a file's name", source)
    name = "standard input" if source == "-" else str(source)
    with tempfile.TemporaryDirectory(prefix="flockcast-") as folder, ExitStack() as stack:
        # DuckDB is given only a copy: it would take the user's file name for a pattern or an address.
        copy = Path(folder, "table")
        try:
            database = stack.enter_context(connect(folder, threads))
            if source != "-" and Path(source).is_dir():
                yield parquet.of_folder(database, Path(source), layout, notes)
                return
            stream = _unpacked(source, Path(folder, "input"), stack)
            start = stream.read(4)
            stream.seek(0)
            if start == parquet.MAGIC and not _starts_with_text(stream):  # a column may have that name
                with copy.open("wb") as file:
                    shutil.copyfileobj(stream, file)
                yield parquet.of_files(database, [copy], layout)
            elif start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                _copy_sheet(stream, copy, layout, notes)
                yield delimited(database, copy, "\t", layout, notes)
            elif start == b"(\xb5/\xfd":
                raise InputError(
                    f"{name} is compressed with Zstandard; pipe it in, as in: zstd -dc FILE | flockcast run -"
                )
            elif re.match(r'\s*\[?\s*\{\s*"', _copy_text(stream, copy, layout.encoding)):
                yield _json(database, copy, layout)
            else:
                yield delimited(database, copy, ",;\t|", layout, notes)
        except _DAMAGE as error:
            if os.strerror(errno.ENOSPC) in str(error):  # DuckDB gives the words, and no number
                cause = f"no room in {tempfile.gettempdir()} for a working copy of {name}"
                raise InputError(f"{cause}; free some, or set TMPDIR") from None
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].replace(str(copy), name)
            raise InputError(f"cannot read {name}: {cause:.300}") from None


def _unpacked(source: str | os.PathLike[str], spool: Path, stack: ExitStack) -> IO[bytes]:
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
        if any(member.flag_bits & _ENCRYPTED for member in archive.infolist()):
            raise zipfile.BadZipFile("it has a password; unzip it first")
        if len(members) == 1:
            try:
                return stack.enter_context(archive.open(members[0]))
            except NotImplementedError:
                raise zipfile.BadZipFile("it is compressed in an unusual way; unzip it first") from None
        if not {"[Content_Types].xml", "content.xml"} & {*members}:
            raise zipfile.BadZipFile(f"it holds {len(members):,} files; unzip it, and give one of them")
        stream.seek(0)
    decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    return stack.enter_context(decompress(stream)) if decompress else stream


def _starts_with_text(stream: IO[bytes]) -> bool:
    """Whether the first line is whole, and has no control character."""
    line = stream.readline(limits.LINE_BYTES)
    stream.seek(0)
    return bool(re.match(rb"[\t -\xff]*[\r\n]", line))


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
                block = block.replace("\ufeff", "")
                if not _JSON_ARRAY.match(start or block):  # which is often one line; DuckDB limits each of its objects
                    block += text.readline(limits.LINE_BYTES + 1)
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


def _copy_sheet(stream: IO[bytes], copy: Path, layout: Layout, notes: list[str]) -> None:
    book = CalamineWorkbook.from_filelike(stream)
    names = book.sheet_names

    def merit(name: str) -> tuple[bool, int]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        top = {fold(str(cell)) for row in sheet.to_python(nrows=HEAD_ROWS) for cell in row}
        return fold(layout.target or "y") in top, sheet.height * sheet.width

    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible] or names
    chosen = layout.sheet or (max(shown, key=merit) if len(shown) > 1 else shown[0])
    if chosen not in names:
        raise InputError(f"--sheet {chosen!r} is not in the workbook; there are {', '.join(map(repr, names))}")
    if len(names) > 1 and not layout.sheet:
        notes.append(f"Read the sheet {chosen!r}, one of {len(names)}; --sheet chooses another.")
    rows = book.get_sheet_by_name(chosen, load_merged_cells=False).to_python(skip_empty_area=False)

    clocks = {at for row in rows[:HEAD_ROWS] for at, cell in enumerate(row) if isinstance(cell, time)}

    def text(at: int, cell: object) -> str:
        if isinstance(cell, timedelta):
            minutes, seconds = divmod(round(cell.total_seconds()), 60)
            return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        if at in clocks and cell == date(1900, 1, 1):  # a time of day that has reached a whole day
            return "24:00:00"
        return spell(cell).replace(".", layout.decimal or ".") if isinstance(cell, float) else spell(cell)

    with copy.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(starmap(text, enumerate(row)) for row in rows)


def _json(database: DuckDBPyConnection, path: Path, layout: Layout) -> Source:
    # Left to itself, DuckDB takes an object with many keys, or with rare ones, for one value.
    every_key: dict[str, Any] = {"map_inference_threshold": -1, "field_appearance_threshold": 0.0}
    keys = database.read_json(str(path), sample_size=-1, maximum_depth=1, records="true", **every_key).columns
    # As text, since DuckDB's own dates would lose their offsets. JSON is slower, but tells a number from text.
    kind = "JSON" if layout.has_decimal_comma else "VARCHAR"
    return typed(database, database.read_json(str(path), columns=dict.fromkeys(keys, kind)), layout)


def _frame(frame: "pd.DataFrame | pl.DataFrame | pl.LazyFrame") -> Source:
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame({column.name: _from_polars(column) for column in frame.lazy().collect()})
    elif (frame.index.dtype.kind == "M" or isinstance(frame.index, pd.PeriodIndex)) and frame.index.name is None:
        frame = frame.reset_index(names="time", allow_duplicates=True)
    elif any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    first = [spell(column.iloc[0]) if len(column) else "" for _, column in frame.items()]
    names = [spell(name) for name in frame.columns]
    return Source(names, first, lambda kinds: {at: _cells(names[at], frame.iloc[:, at]) for at in kinds})


def _cells(name: str, column: pd.Series) -> pd.Series:
    cells = pd.Series(without_arrow(column.array))
    if cells.dtype == object and not all(issubclass(kind, Hashable) for kind in set(map(type, cells.to_numpy()))):
        raise InputError(f"the column {name!r} holds lists or objects; give each of their parts a column of its own")
    return cells


def _from_polars(column: "pl.Series") -> pd.Series:
    """Through NumPy, since Polars' own conversion needs pyarrow."""
    if column.dtype.is_integer() and column.null_count():  # NumPy would make floats of long ids
        return pd.Series(pd.array(column.to_list()))
    series = pd.Series(column.to_numpy())
    zone = getattr(column.dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
