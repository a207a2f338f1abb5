"""A Parquet file, or a folder of them as Spark, Polars and pandas write one."""

import glob
import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from flockcast.errors import InputError, first_few
from flockcast.options.layout import Layout
from flockcast.readings.calendar.values import time_zone
from flockcast.readings.tables import arrow_schema
from flockcast.readings.tables.columns import CellKind, Source, spell, typed

MAGIC = b"PAR1"


def of_folder(database: DuckDBPyConnection, folder: Path, layout: Layout, notes: list[str]) -> Source:
    """All the files in it and below it. A folder such as site=north gives its files that column."""
    if (folder / "_delta_log").exists() or any(folder.glob("metadata/*.metadata.json")):
        raise InputError(f"{folder} is a Delta or Iceberg table, whose files include old versions; export its rows")
    found = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    found = sorted((path for path in found if not any(map(_is_hidden, path.parts))), key=_naturally)
    parts = [path for path in found if _is_parquet(folder / path)]
    if not parts:
        raise InputError(f"{folder} is a folder with no Parquet file; give a file, or a folder of Parquet files")
    if others := sorted(map(str, {*found} - {*parts})):
        notes.append(f"Skipped files that are not Parquet: {len(others):,} ({first_few(others, 3)}).")
    paths = [folder.resolve() / part for part in parts]

    def places(rows: np.ndarray) -> list[str]:
        query = "select num_rows from parquet_file_metadata(?)"
        starts = np.cumsum([0, *(database.execute(query, [_pattern(path)]).fetchall()[0][0] for path in paths)])
        files = starts.searchsorted(rows, side="right") - 1
        return [f"row {row - starts[at] + 1:,} of {parts[at]}" for row, at in zip(rows, files, strict=True)]

    source = of_files(database, paths, layout, partitioned=any("=" in str(part.parent) for part in parts))
    return replace(source, places=places)


def of_files(database: DuckDBPyConnection, paths: list[Path], layout: Layout, partitioned: bool = False) -> Source:
    """Columns are matched by name, and one that a file lacks is empty there."""
    options = {"union_by_name": True, "hive_partitioning": partitioned, "hive_types_autocast": False}  # 007 is not 7
    files = ", ".join(str(duckdb.ConstantExpression(_pattern(path))) for path in paths)
    relation = database.sql(f"from read_parquet([{files}], {', '.join(f'{key}={on}' for key, on in options.items())})")
    source = _with_periods(database, typed(database, relation, layout), _pattern(paths[0]))
    return _with_zones(database, source, _pattern(paths[0]))


def _pattern(path: Path) -> str:
    """DuckDB takes a name for a pattern."""
    return glob.escape(str(path))


def _is_hidden(name: str) -> bool:
    """As _SUCCESS, _temporary and checksums are."""
    return name.startswith((".", "_")) and "=" not in name


def _is_parquet(path: Path) -> bool:
    """One that is named so counts even if it is damaged, so that its rows are not passed over."""
    with path.open("rb") as file:
        return path.suffix.lower() in (".parquet", ".parq", ".pq") or file.read(len(MAGIC)) == MAGIC


def _naturally(path: Path) -> list[str | int]:
    """So that part-2 comes before part-10, for rows that have only their order."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", str(path)))]


def _with_periods(database: DuckDBPyConnection, source: Source, pattern: str) -> Source:
    """pandas writes a Period as a count, and its frequency in the file's metadata."""
    query = "select value from parquet_kv_metadata(?) where key = 'pandas'"
    try:
        periods = {
            source.names.index(column["field_name"]): pd.PeriodDtype(column["numpy_type"])
            for (metadata,) in database.execute(query, [pattern]).fetchall()
            for column in json.loads(metadata)["columns"]
            if column["numpy_type"].startswith("period[") and column["field_name"] in source.names
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise duckdb.InvalidInputException("its pandas metadata is damaged") from None

    def starts(counts: pd.Series, at: int) -> pd.Series:
        ordinals = pd.to_numeric(counts.astype(object)).astype("Int64").to_numpy(np.int64, na_value=pd.NaT.value)
        return pd.Series(pd.PeriodIndex.from_ordinals(ordinals, freq=periods[at].freq).start_time)

    def load(kinds: dict[int, CellKind]) -> dict[int, pd.Series]:
        return {at: starts(cells, at) if at in periods else cells for at, cells in source.load(kinds).items()}

    first = [
        spell(starts(pd.Series([cell]), at)[0]) if cell and at in periods else cell
        for at, cell in enumerate(source.first_row)
    ]
    return replace(source, first_row=first, load=load)


def _with_zones(database: DuckDBPyConnection, source: Source, pattern: str) -> Source:
    """Parquet's times are in UTC, where a local midnight may be on the day before. Arrow's writers keep their zone."""
    query, zones = "select value from parquet_kv_metadata(?) where key = 'ARROW:schema'", {}
    for (schema,) in database.execute(query, [pattern]).fetchall():
        for name, zone in arrow_schema.zones(schema).items():
            with suppress(InputError):  # the instants are right in any zone
                zones[name] = time_zone(zone)

    def load(kinds: dict[int, CellKind]) -> dict[int, pd.Series]:
        columns = source.load(kinds)
        for at in (at for at, kind in kinds.items() if kind == "time" and source.names[at] in zones):
            codes, texts = pd.factorize(columns[at])
            times = pd.to_datetime(np.asarray(texts), format="ISO8601", utc=True, errors="coerce")
            columns[at] = pd.Series(times.tz_convert(zones[source.names[at]]).array.take(codes, allow_fill=True))
        return columns

    return replace(source, load=load)
