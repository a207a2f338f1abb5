"""A long table of many sites is read a portion at a time. Each portion has all the rows of some of the sites."""

import glob
from collections.abc import Callable, Iterator

import numpy as np
from duckdb import ConstantExpression, DuckDBPyConnection, DuckDBPyRelation

from flockcast.options import limits

ROWS = 1_000_000  # of a portion, about
FEWEST_SITES = 500  # of a portion, about. The first must show the calendar and the spelling for all


class Portions:
    """The rows that a source loads: all of a relation's, or after `split` one portion's."""

    def __init__(self, database: DuckDBPyConnection, whole: Callable[[], DuckDBPyRelation]) -> None:
        self._database, self.relation = database, whole
        self.positions: np.ndarray | None = None  # of the portion's rows, among all

    def split(self, site_columns: list[int]) -> Iterator[np.ndarray] | None:
        """Goes to each portion in turn, and yields its `positions`. None if one portion will do."""
        whole = self.relation()
        if (rows := whole.aggregate("count(*)").fetchall()[0][0]) <= ROWS:
            return None
        columns = [f"c{at}" for at in range(len(whole.columns))]
        whole = whole.project(", ".join(f"#{at + 1} as {column}" for at, column in enumerate(columns)))
        name = f"concat_ws('/', {', '.join(f'{columns[at]}::varchar' for at in site_columns)})"
        sites = whole.aggregate(f"count(distinct hash(trim({name})))").fetchall()[0][0]
        limits.check("the number of sites", sites, limits.RUN_SITES)
        if (count := min(-(-rows // ROWS), sites // FEWEST_SITES)) < 2:
            return None

        folder = self._database.sql("select current_setting('temp_directory')").fetchall()[0][0] + "-portions"
        letters = rf"regexp_replace({name}, '[^\pL\pN]', '', 'g')"  # names that differ in their spaces may be one
        whole.project(f"*, row_number() over () - 1 as place, hash({letters}) % {count} as portion").to_view("dealt")
        options = "format parquet, partition_by portion, row_group_size 20000, overwrite"
        self._database.execute(f"copy dealt to {ConstantExpression(folder)} ({options})")
        return self._each(glob.escape(folder), count, ", ".join(columns))

    def _each(self, folder: str, count: int, columns: str) -> Iterator[np.ndarray]:
        whole = self.relation
        for pattern in filter(glob.glob, (f"{folder}/portion={number}/*" for number in range(count))):
            rows = self._database.read_parquet(pattern, hive_partitioning=False).order("place")
            self.relation = lambda rows=rows: rows.project(columns)  # type: ignore[misc]
            self.positions = np.asarray(rows.project("place").fetchnumpy()["place"])
            yield self.positions
        self.relation, self.positions = whole, None  # --issued reads it again
