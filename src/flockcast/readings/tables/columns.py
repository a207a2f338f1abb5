"""Columns of cells, and getting them out of DuckDB without a Python object for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import duckdb
import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from flockcast.options import limits
from flockcast.options.layout import Layout
from flockcast.readings.tables.portions import Portions

# A site and a label keep their spelling. A time or a value may come converted, where there is one way to read it.
CellKind = Literal["time", "site", "label", "value"]

_PLAIN_TIMES = {"bigint": r"-?\d+", "timestamp": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?"}
# The values that need no judgement: all numbers, and not all of their points possibly marks of thousands.
_PLAIN_VALUES = r"""
    select place from (select unnest(v) as cell, generate_subscripts(v, 1) - 1 as place from cells) group by place
    having count(nullif(cell, 'NA')) = count(try_cast(replace(cell, '_', '?') as double)) and coalesce(bool_or(
        case when contains(cell, '.') then not regexp_full_match(cell, ' *-?[1-9]\d?\d?\.\d{3} *') end), true)
"""
_COLUMNS_AT_ONCE = 1000  # DuckDB sets aside about 100 kB for each
_MOST_THREADS = 4  # of DuckDB
_HEAP_MB = 384  # for each of them


@dataclass(frozen=True, eq=False)
class Fault:
    """Some rows, and the one thing that is wrong with them."""

    rows: np.ndarray  # their positions in the source
    reason: str  # for the list of rows set aside
    problem: str = ""  # for an error: the cause in the first row, and the cure. It follows "line 12"
    column: int | None = None  # where one cell is at fault
    habit: bool = False  # whether this is how the file is written, which skipping rows would not mend


@dataclass
class Source:
    names: list[str]
    first_row: list[str]
    load: Callable[[dict[int, CellKind]], dict[int, pd.Series]]  # columns by their positions
    places: Callable[[np.ndarray], list[str]] = lambda rows: [f"row {row + 1:,}" for row in rows]
    malformed: Callable[[], list[Fault]] = list  # the loaded rows whose cells may not be in their columns
    separator: str | None = None
    clock: int | None = None  # a column of times of day that the reader has made, and that completes the date
    split: Callable[[list[int]], Iterator[np.ndarray] | None] = lambda site_columns: None  # as `Portions.split`
    positions: Callable[[np.ndarray], np.ndarray] = lambda rows: rows  # of a portion's rows, among all

    def where(self, row: int) -> str:
        """A row as the user would look for it, such as "line 12"."""
        return self.places(np.array([row]))[0]


def stacked(source: Source, columns: list[int], labels: list[str], names: tuple[str, str]) -> Source:
    """A row for each cell of these columns. Two columns come in their place, last: the label, and the cell."""
    others = [at for at in range(len(source.names)) if at not in columns]
    width, label, value = len(columns), len(others), len(others) + 1

    def load(kinds: dict[int, CellKind]) -> dict[int, pd.Series]:
        wanted = {others[at]: kind for at, kind in kinds.items() if at < label}
        cells = source.load(wanted | dict.fromkeys(columns, "value"))
        count = len(cells[columns[0]])
        long = {at: cells[others[at]].repeat(width) for at in kinds if at < label}
        long[label] = pd.Series(pd.Categorical(labels)[np.tile(np.arange(width), count)])
        long[value] = pd.Series(np.column_stack([cells[at].to_numpy(na_value=np.nan) for at in columns]).ravel())
        return {at: long[at] for at in kinds}

    def of_cells(fault: Fault) -> Fault:
        return replace(fault, rows=(fault.rows[:, None] * width + np.arange(width)).ravel())

    return replace(
        source,
        names=[*(source.names[at] for at in others), *names],
        first_row=[*(source.first_row[at] for at in others), labels[0], source.first_row[columns[0]]],
        load=load,
        places=lambda rows: source.places(rows // width),
        malformed=lambda: [of_cells(fault) for fault in source.malformed()],
        split=lambda site_columns: None,
    )


def spell(cell: object) -> str:
    """A cell as text. Workbooks and frames hold the site 7 as 7.0."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def connect(folder: str, threads: int = 1) -> DuckDBPyConnection:
    """A small heap fits under a tight memory cap; a longer table spills into `folder`."""
    threads = min(threads, _MOST_THREADS)
    settings: dict[str, Any] = {"threads": threads, "memory_limit": f"{threads * _HEAP_MB}MB"}
    settings |= {"temp_directory": f"{folder}/spill"}
    settings |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config=settings)
    database.execute("set enable_progress_bar = false; set timezone = 'UTC'")
    return database


def typed(database: DuckDBPyConnection, relation: DuckDBPyRelation, layout: Layout) -> Source:
    """A table whose columns have names and types of their own."""
    names, types = relation.columns, [str(kind) for kind in relation.types]
    limits.check("the number of columns", len(names), limits.COLUMNS)
    comma, portions = layout.has_decimal_comma, Portions(database, lambda: relation)

    def text(at: int, is_value: bool) -> str:
        """A true number is given the decimal mark that the text beside it has."""
        cell = f"(#{at + 1} ->> '$')" if types[at] == "JSON" else f"#{at + 1}::varchar"
        if not (comma and is_value) or types[at] == "VARCHAR":
            return cell
        is_number = f"json_type(#{at + 1}) = 'DOUBLE'" if types[at] == "JSON" else "true"
        return f"case when {is_number} then replace({cell}, '.', ',') else {cell} end"

    def as_text(kinds: dict[int, CellKind]) -> DuckDBPyRelation:
        cells = (f"{text(at, kinds.get(at) == 'value')} as c{at}" for at in range(len(names)))
        return portions.relation().project(", ".join(cells))

    first = [cell or "" for cell in [*as_text({}).limit(1).fetchall(), ("",) * len(names)][0]]
    return Source(
        names, first, lambda kinds: fetch(database, as_text(kinds), kinds, cast=not comma), split=portions.split
    )


def fetch(
    database: DuckDBPyConnection, relation: DuckDBPyRelation, kinds: dict[int, CellKind], cast: bool
) -> dict[int, pd.Series]:
    """From text columns named c0, c1, ...: no name of the user's enters a query. Values stay text unless `cast`."""
    labels = [at for at in kinds if kinds[at] != "value"]
    values = [at for at in kinds if kinds[at] == "value"]
    columns: dict[int, pd.Series] = {}
    for start in range(0, max(len(values), 1), _COLUMNS_AT_ONCE):
        batch = values[start : start + _COLUMNS_AT_ONCE]
        listed = f"[{', '.join(f'c{at}' for at in batch)}]::varchar[] as v"
        relation.project(", ".join([*(f"c{at}" for at in labels), listed])).to_table("cells")
        columns |= {at: _labels(database, f"c{at}", kinds[at]) for at in labels if at not in columns}
        columns |= _values(database, batch, cast)
        database.execute("drop table cells")
    return columns


def _labels(database: DuckDBPyConnection, column: str, kind: CellKind) -> pd.Series:
    def ask(expression: str) -> pd.Series:
        return database.sql(f"select {expression} from cells").df().iloc[:, 0]

    if kind == "site" and ask("count(*)")[0] > limits.RUN_SITES:
        limits.check("the number of sites", ask(f"count(distinct trim({column}))")[0], limits.RUN_SITES)
    for name, pattern in _PLAIN_TIMES.items() if kind == "time" else ():
        plain = f"regexp_full_match({column}, '{pattern}') and try_cast({column} as {name}) is not null"
        if not database.sql(f"select 1 from cells where not ({plain}) and {column} is not null limit 1").fetchall():
            return ask(f"{column}::{name}")
    distinct = f"select distinct {column} from cells where {column} is not null order by 1"
    database.execute(f"create type t{column} as enum ({distinct})")
    labels = ask(f"{column}::t{column}")
    database.execute(f"drop type t{column}")
    return labels


def _values(database: DuckDBPyConnection, positions: list[int], cast: bool) -> dict[int, pd.Series]:
    """Queries see the values as one list a row, since their cost grows quickly with the columns that they name."""
    plain = {place for (place,) in database.sql(_PLAIN_VALUES).fetchall()} if cast else set()
    columns: dict[int, pd.Series] = {}
    for places, cell in (
        (sorted(plain), "try_cast(cell as double)"),
        (sorted({*range(len(positions))} - plain), "cell"),
    ):
        if places:
            cells = f"select unnest(list_select(v, {[place + 1 for place in places]})) as cell from cells"
            block = np.asarray(database.sql(f"select {cell} from ({cells})").df()).reshape(-1, len(places))
            columns |= {
                positions[place]: pd.Series(one, dtype=block.dtype) for place, one in zip(places, block.T, strict=True)
            }
    return columns
