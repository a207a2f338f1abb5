"""--query and --write-to, on SQLite and on a PostgreSQL server of the test's own."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, run
from flockcast.batch import job
from flockcast.batch.store import Store
from flockcast.batch.writing.database import Database
from flockcast.readings.tables import databases

sa = pytest.importorskip("sqlalchemy")

PASSWORD = "hunter2-horse"
NAMES = ["x'); drop table sales; --", "50% :off"]
OPTIONS = {"horizon": 2, "quantiles": [0.9], "sum_over": [2], "timezone": "Europe/Berlin"}
HOURS = pd.date_range("2024-10-25 12:00", periods=60, freq="h", tz="UTC")  # the clocks go back within them
SALES = pd.DataFrame(
    {"time": HOURS.repeat(2), "site": NAMES * 60, "y": np.random.default_rng(0).normal(50, 1, 120).round(2)}
)
SALES.loc[100, "y"] = -9999


@pytest.fixture(scope="module")
def postgres():
    """It listens only on a socket in its own folder."""
    if not (programs := max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)):
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [programs / program, "-D", folder / "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "planner", "-A", "scram-sha-256", "--pwfile", folder / "password", "-E", "UTF8", "-N")
        call("pg_ctl", "-w", "-l", folder / "log", "-o", f"-h '' -k {folder} -F", "start")
        try:
            yield f"postgresql://planner:{PASSWORD}@/postgres?host={folder}"
        finally:
            call("pg_ctl", "-w", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    url = f"sqlite:///{tmp_path}/shop.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    if request.param == "postgres":
        execute(url, "drop schema public cascade", "create schema public")
    sales = SALES.astype({"time": str}) if request.param == "sqlite" else SALES
    sales.to_sql("sales", engine(url), index=False, dtype={"y": sa.Numeric(10, 2)})
    return url


def engine(url):
    return sa.create_engine(url, poolclass=sa.NullPool)


def execute(url, *statements):
    with engine(url).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def tables(url):
    return set(sa.inspect(engine(url)).get_table_names())


def in_order(rows):
    times = {name: pd.to_datetime(rows[name], utc=True) for name in ("cutoff", "time", "raised") if name in rows}
    rows = rows.drop(columns=["actual", "ended"], errors="ignore").assign(**times)
    return rows.sort_values(list(rows)[:3], ignore_index=True)


def check(url, result):
    for name in ("forecasts", "latest", "sums", "alerts", "episodes"):
        expected = getattr(result, name)
        assert len(expected)
        assert_frame_equal(in_order(pd.read_sql_table(name, engine(url))), in_order(expected), check_dtype=False)


def test_a_query_is_read_as_its_table_would_be_and_a_run_twice_leaves_each_row_once(url, monkeypatch):
    monkeypatch.setattr(databases, "CHUNK", 50)
    expected = run(SALES, **OPTIONS)
    for _ in range(2):
        result = run(url, query="select * from sales where site like '%' or site = ':off'", write_to=url, **OPTIONS)
        assert_frame_equal(result.forecasts, expected.forecasts)
        check(url, expected)
    assert pd.read_sql_table("forecasts", engine(url))["actual"].isna().sum() == 6
    run(SALES, write_to=url, cutoffs="last", **OPTIONS | {"quantiles": [0.5]})
    forecasts = pd.read_sql_table("forecasts", engine(url))
    assert (len(forecasts), forecasts["q0.5"].count()) == (len(expected.forecasts), 4)


def test_later_nights_fill_in_and_correct_actual(url, tmp_path):
    options = OPTIONS | {"total": True}
    first = SALES[:74].assign(y=SALES["y"].mask(SALES.index == 70, 55.5))
    for night in (first, SALES[74:76], SALES[70:78], SALES[78:]):
        run(night, state=tmp_path, write_to=url, **options)
    whole = run(SALES, **options)
    for name, key in {"forecasts": "step", "sums": "steps"}.items():
        tables = pd.read_sql_table(name, engine(url)), getattr(whole, name)
        ours, expected = (
            rows.assign(cutoff=pd.to_datetime(rows["cutoff"], utc=True)).sort_values(["site", "cutoff", key])
            for rows in tables
        )
        np.testing.assert_allclose(ours["actual"], expected["actual"])


@pytest.mark.parametrize("step", [(Database, "commit"), (Store, "commit")])
def test_a_night_that_fails_halfway_is_run_again(url, tmp_path, monkeypatch, step):
    def fail(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "CHECKPOINT", 0)
    first = run(SALES[:40], state=tmp_path, write_to=url, **OPTIONS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, fail)
        run(SALES, state=tmp_path, write_to=url)
    rows = len(pd.read_sql_table("forecasts", engine(url)))
    assert rows == (len(first.forecasts) if step[0] is Database else 2 * len(SALES))
    run(SALES, state=tmp_path, write_to=url)
    check(url, run(SALES, **OPTIONS))


def test_a_table_that_flockcast_did_not_make_is_never_touched(url, tmp_path):
    execute(url, "create table latest (site text)", "insert into latest values ('mine')")
    with pytest.raises(InputError, match="'latest' that flockcast did not make"):
        run(SALES, write_to=url, out=tmp_path / "out")
    assert tables(url) == {"sales", "latest"} and not (tmp_path / "out").exists()

    execute(url, "drop table latest")
    run(SALES, write_to=url)
    execute(url, "drop table forecasts", "create table forecasts as select * from latest")
    with pytest.raises(InputError, match="'forecasts' that flockcast did not make"):
        run(SALES, write_to=url)


@pytest.mark.parametrize(
    "query", ["select * from nothing", "selec", "delete from sales returning *", "drop table sales"]
)
def test_a_bad_query_is_one_line_and_changes_nothing(url, flockcast, tmp_path, query):
    assert "--query failed" in flockcast("run", url, "--query", query, "--out", tmp_path / "out", status=2)
    assert len(pd.read_sql_table("sales", engine(url))) == len(SALES) and not (tmp_path / "out").exists()


def test_a_password_is_never_printed_or_saved(postgres, flockcast, tmp_path):
    execute(postgres, "drop schema public cascade", "create schema public")
    query = "select n as time, n % 3 as y from generate_series(1, 30) n"
    flags = "--out", tmp_path / "out", "--state", tmp_path / "state"
    said = flockcast("run", postgres, "--query", query, "--write-to", postgres, *flags)
    said += flockcast("run", postgres, *flags, status=2)
    for wrong in (f"{PASSWORD}x", f"a@{PASSWORD}"):
        said += flockcast("run", postgres.replace(PASSWORD, wrong), "--query", query, *flags, status=2)
    said += flockcast("run", f"postgresql://planner:{PASSWORD}", "--query", query, *flags, status=2)
    assert "authentication failed" in said and PASSWORD not in said
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_missing_sqlite_file_is_not_made(tmp_path):
    with pytest.raises(InputError, match="there is no SQLite database"):
        run(f"sqlite:///{tmp_path}/none.db", query="select 1")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["numeric(30)", "bigint"])
def test_long_ids_are_exact(url, kind, monkeypatch):
    monkeypatch.setattr(databases, "CHUNK", 5)
    ids = [871234567890123456 + site for site in range(3)]
    rows = ", ".join(f"({time}, {site}, {time % 3})" for site in [*ids, "null"] for time in range(8))
    execute(url, f"create table meters (time int, site {kind}, y numeric(5, 1))", f"insert into meters values {rows}")
    result = run(url.replace("postgresql:", "postgres:"), query="select * from meters", skip_bad_rows=True)
    assert list(result.latest["site"]) == list(map(str, ids))


def test_a_column_of_arrays_is_refused_in_one_line(postgres, flockcast, tmp_path):
    query = "select n as time, n as y, json_build_array(n) as tags from generate_series(1, 30) n"
    assert "holds lists" in flockcast("run", postgres, "--query", query, "--past", "tags", "--out", tmp_path, status=2)


@pytest.mark.parametrize(
    "url", ["sqlite:///", "sqlite://", "sqlite:///:memory:", "mysql://@/none?unix_socket=none", "duckdb:///:memory:"]
)
def test_a_database_that_would_not_keep_the_rows_is_refused(url, tmp_path):
    with pytest.raises(InputError, match=r"names no file|tested only"):
        run(SALES, write_to=url, state=tmp_path)
    assert not (tmp_path / "replay.state").exists()


def test_other_programs_use_sqlite_during_a_run(tmp_path, monkeypatch):
    url, commit = f"sqlite:///{tmp_path}/shop.db", Database.commit
    first = run(SALES[:40], write_to=url)
    with closing(sqlite3.connect(tmp_path / "shop.db", timeout=0, isolation_level=None)) as other:

        def beside_another(database):
            other.executescript("create table own (a); begin; select * from forecasts")
            commit(database)
            assert other.execute("select count(*) from forecasts").fetchone() == (len(first.forecasts),)

        monkeypatch.setattr(Database, "commit", beside_another)
        second = run(SALES, write_to=url)
        other.rollback()
        assert other.execute("select count(*) from forecasts").fetchone() == (len(second.forecasts),)


def test_rows_set_aside_again_are_listed_once(url):
    bad = pd.DataFrame({"time": range(3000), "y": ["1"] * 2000 + ["ERR"] * 1000})
    for _ in range(2):
        run(bad, write_to=url, skip_bad_rows=True, score_from="last")
    assert len(pd.read_sql_table("set_aside", engine(url))) == 1000
