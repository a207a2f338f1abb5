"""Databases, through SQLAlchemy. A URL may hold a password, so no message repeats one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from flockcast.errors import InputError, may_hold_password, require
from flockcast.options import limits

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

WRITABLE = ("sqlite", "postgresql")  # others differ in their types, their temporary tables and the case of names
CHUNK = 50_000  # rows fetched at once, so that only so many are ever Python objects


def is_url(source: object) -> bool:
    """Or another kind of connection string, which is then refused without being shown."""
    return isinstance(source, str) and (bool(re.match(r"[A-Za-z][\w+]+://", source)) or may_hold_password(source))


def query(text: str, sql: str) -> pd.DataFrame:
    """The rows of a query. It changes nothing, since its transaction is never committed."""
    url = parsed(text, "--query")
    file = url.database if url.get_backend_name() == "sqlite" and "uri" not in url.query else None
    if file and not Path(file).is_file():  # SQLite would make an empty one
        raise InputError(
            f"there is no SQLite database {file!r}; an absolute path takes four slashes, as in sqlite:////"
        )
    chunks, cells = [], 0
    with connected(url) as connection, explaining(url, "--query failed"):
        if connection.dialect.name == "sqlite":  # whose driver commits some statements by itself
            connection.exec_driver_sql("PRAGMA query_only = ON")
        result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(sql)
        names = list(result.keys())
        for rows in result.partitions(CHUNK):
            cells += len(rows) * len(names)
            limits.check("the number of cells that --query gives", cells, limits.GRID_VALUES)
            chunks.append(pd.DataFrame(dict(enumerate(map(_column, zip(*rows, strict=True))))))
    if not chunks:
        return pd.DataFrame(columns=names)
    table = pd.concat(chunks, ignore_index=True).infer_objects()  # a chunk may have had only NULL in a column
    return table.set_axis(names, axis="columns")


def _column(cells: tuple[Any, ...]) -> pd.Series:
    """Whole numbers stay exact, since they may be long ids. pandas would make floats of them beside a NULL."""
    kind = pd.api.types.infer_dtype(cells)
    if kind == "decimal" and not all(cell is None or (cell.is_finite() and cell == int(cell)) for cell in cells):
        return pd.Series(cells, dtype=float)
    if kind not in ("integer", "decimal"):
        return pd.Series(cells)
    whole = [None if cell is None else int(cell) for cell in cells]
    return pd.Series(whole, dtype="Int64" if all(abs(cell) < 2**63 for cell in whole if cell) else object)


def parsed(text: str, flag: str) -> "URL":
    require("sqlalchemy", "sql", flag)
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database if url.username else ''}":
        raise InputError(
            f"{flag} needs a database's URL, such as sqlite:///sales.db or postgresql://user@host/name; "
            "leave out any jdbc:, and in a password, write @ as %40"
        )
    return url.set(drivername=re.sub(r"^postgres\b", "postgresql", url.drivername))  # libpq's other name for it


def writable(text: str) -> "URL":
    url = parsed(text, "--write-to")
    if url.get_backend_name() not in WRITABLE:
        raise InputError(
            f"--write-to is tested only on SQLite and PostgreSQL, and not on {url.get_backend_name():.20}; "
            "give --out, and load its files"
        )
    return url


@contextmanager
def connected(url: "URL") -> Iterator["Connection"]:
    from sqlalchemy import NullPool, create_engine

    with explaining(url, f"cannot open the {url.get_backend_name()} database"):
        try:
            connection = create_engine(url, poolclass=NullPool, hide_parameters=True).connect()
        except ImportError as error:
            raise InputError(f"{url.drivername} needs the Python package {error.name}; install it") from None
    with connection:
        yield connection


@contextmanager
def explaining(url: "URL", what: str) -> Iterator[None]:
    """A failure becomes one line, in the database's own words."""
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        passwords = [url.password, *(value for key, value in url.query.items() if re.search("(?i)pass|pwd", key))]
        for password in map(str, filter(None, passwords)):
            cause = cause.replace(password, "***").replace(quote(password, safe=""), "***")
        raise InputError(f"{what}: {cause:.300}") from None
