"""--write-to: a run's results as tables of a database, all in one transaction.

Rows gather in temporary tables, so the database's own are locked only at the end, and each takes a few statements.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pandas as pd
import sqlalchemy as sa

from flockcast.errors import InputError
from flockcast.readings.calendar import Calendar
from flockcast.readings.tables import databases

# A new row takes the place of the old ones that agree with it in these columns. With none, of all the old ones.
REPLACED_BY = {
    "forecasts": ("site", "cutoff"),
    "sums": ("site", "cutoff"),
    "alerts": ("site", "time", "kind"),
    "set_aside": ("site", "time", "value"),
    "latest": (),
    "episodes": (),
    "paths": (),
}
UNIQUE = {"forecasts": ("site", "cutoff", "step"), "sums": ("site", "cutoff", "steps"), "alerts": REPLACED_BY["alerts"]}
FILLED_IN = {name: (*UNIQUE[name], "actual") for name in ("forecasts", "sums")}  # of earlier nights' rows
TIMES = ("cutoff", "time", "raised", "ended")
WORDS = ("site", "kind", "id", "text", "event")
PATIENCE = 60  # seconds that SQLite waits for another program's lock
BATCH = 10_000  # rows sent at once


class Database:
    def __init__(self, url: sa.URL, connection: sa.Connection, calendar: Calendar) -> None:
        self._url, self._connection, self._calendar = url, connection, calendar
        self._staged: dict[str, sa.Table] = {}
        self._actuals: dict[str, sa.Table] = {}
        self._written: set[str] = set()
        # SQLite has no type for times, and its usual text for them would lose the offset.
        self._as_text = connection.dialect.name == "sqlite" and not (calendar.unit == "number" or calendar.epoch)

    def prepare(self, tables: Mapping[str, list[str]]) -> None:
        """The tables are made and unmade, so that what would fail at the end fails now."""
        for name, columns in tables.items():
            self._staged[name] = self._temporary(f"flockcast_new_{name}", name, columns)
            if name in FILLED_IN:
                self._actuals[name] = self._temporary(f"flockcast_actual_{name}", name, FILLED_IN[name])
        self._connection.commit()
        self._begin()
        for name in tables:
            self._made(name)
        self._connection.rollback()

    def write(self, name: str, frame: pd.DataFrame) -> None:
        self._written.add(name)
        self._stage(self._staged[name], name, frame)

    def fill_in(self, name: str, frame: pd.DataFrame) -> None:
        """Give rows of earlier nights their `actual`."""
        self._stage(self._actuals[name], name, frame)

    def commit(self) -> None:
        with databases.explaining(self._url, "--write-to: cannot commit"):
            self._begin()
            for name, staged in self._staged.items():
                table, keys = self._made(name), REPLACED_BY[name]
                if (actuals := self._actuals.get(name)) is not None:
                    same = [table.c[key] == actuals.c[key] for key in UNIQUE[name]]
                    self._connection.execute(table.update().values(actual=actuals.c.actual).where(*same))
                if name not in self._written:
                    continue
                replaced = [sa.tuple_(*table.c[keys]).in_(sa.select(*staged.c[keys]))] if keys else []
                self._connection.execute(table.delete().where(*replaced))
                self._connection.execute(table.insert().from_select(staged.c.keys(), staged.select()))
            self._connection.commit()

    def _temporary(self, title: str, name: str, columns: Iterable[str]) -> sa.Table:
        typed = (sa.Column(column, self._type(name, column)) for column in columns)
        table = sa.Table(title, sa.MetaData(), *typed, prefixes=["TEMPORARY"])
        table.create(self._connection)
        return table

    def _stage(self, table: sa.Table, name: str, frame: pd.DataFrame) -> None:
        with databases.explaining(self._url, f"--write-to: cannot write the table {name!r}"):
            for rows in self._batches(name, frame):
                self._connection.execute(table.insert(), rows)
            self._connection.commit()

    def _begin(self) -> None:
        if self._connection.dialect.name == "sqlite":  # whose driver would begin only at the first row
            self._connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _made(self, name: str) -> sa.Table:
        """Make the table, or give one that an earlier run made the columns that it lacks.

        An index with a name of flockcast's marks a table as its own, and goes wherever the table goes.
        """
        connection, mark = self._connection, f"flockcast_{name}_"
        table = sa.Table(name, sa.MetaData(), *(sa.Column(own.name, own.type) for own in self._staged[name].c))
        inspector = sa.inspect(connection)
        if not inspector.has_table(name):
            keys = UNIQUE.get(name, ("site",))
            sa.Index(mark + secrets.token_hex(4), *(table.c[key] for key in keys), unique=name in UNIQUE)
            table.create(connection)
            return table
        if not any((index["name"] or "").startswith(mark) for index in inspector.get_indexes(name)):
            raise InputError(
                f"--write-to: the database has a table {name!r} that flockcast did not make; "
                "rename it, or write to another database or schema"
            )
        had = {column["name"] for column in inspector.get_columns(name)}
        for column in (column for column in table.columns if column.name not in had):
            definition = sa.schema.CreateColumn(column).compile(connection)
            connection.exec_driver_sql(f"ALTER TABLE {name} ADD {definition}")
        return table

    def _type(self, table: str, column: str) -> sa.types.TypeEngine:
        calendar = self._calendar
        if column in WORDS or table == "set_aside" or (column in TIMES and self._as_text):
            return sa.Text()
        if column in TIMES and calendar.unit != "number" and not calendar.epoch:
            return sa.DateTime(timezone=bool(calendar.zone))
        whole = column in ("step", "steps", "path") or (column in TIMES and calendar.times([0]).dtype.kind == "i")
        return sa.BigInteger() if whole else sa.Double()

    def _batches(self, name: str, frame: pd.DataFrame) -> Iterator[list[dict[str, object]]]:
        for first in range(0, len(frame), BATCH):
            part = frame.iloc[first : first + BATCH]
            columns = [self._values(part[column], is_time=column in TIMES and name != "set_aside") for column in part]
            yield [dict(zip(frame.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def _values(self, column: pd.Series, is_time: bool) -> list[object]:
        if not (is_time and column.dtype.kind == "M"):
            return column.to_numpy(object, na_value=None).tolist()
        codes, times = pd.factorize(column)
        if self._as_text:
            values = self._calendar.labels(self._calendar.ticks(times))
        else:
            values = (times.tz_convert("UTC") if times.tz else times).to_pydatetime()
        return np.append(values, [None])[codes].tolist()


@contextmanager
def opened(text: str, calendar: Calendar, tables: Mapping[str, list[str]]) -> Iterator[Database]:
    """With these tables and columns ready. Nothing is kept unless it is committed."""
    url = databases.writable(text)
    with databases.connected(url) as connection:
        database = Database(url, connection, calendar)
        with databases.explaining(url, "--write-to: cannot prepare the tables"):
            if connection.dialect.name == "sqlite":
                _share(connection)
            database.prepare(tables)
        yield database


def _share(connection: sa.Connection) -> None:
    """With a write-ahead log, SQLite's readers and its writer do not wait for each other."""
    if not connection.exec_driver_sql("SELECT file FROM pragma_database_list WHERE name = 'main'").scalar():
        raise InputError("--write-to names no file, so the tables would be lost; write it as in sqlite:///sales.db")
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {PATIENCE * 1000}")
    connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
