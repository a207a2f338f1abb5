"""Each form of a table is compared with the clean file, and each mistake with its message."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.readings.tables import Layout, read, scan

TIMES = pd.date_range("2024-01-11", periods=12, freq="6h")
CLEAN = pd.DataFrame(
    {
        "time": TIMES.repeat(2),
        "site": ["007", "Zürich"] * 12,
        "load": np.where(np.arange(24) == 5, np.nan, np.random.default_rng(0).normal(1500, 900, 24).round(2)),
        "air temp": np.arange(24) / 4 - 2,
        "sky": ["sun", "rain, light", None] * 8,
    }
)
FLAGS = {"target": "load", "past": ("air temp",), "known": ("sky",)}


def text(frame=CLEAN, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def spelt(pattern):
    return text(CLEAN.assign(time=CLEAN.time.dt.strftime(pattern)))


def grouped(marks, separator):
    load = CLEAN.load.map(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", marks)))
    return text(CLEAN.assign(load=load), sep=separator, decimal=marks[1])


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", content)
    return buffer.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(content, calendar=None, **flags):
        path = tmp_path / "it's [a] *table?.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, Layout(**flags), calendar)

    return load


@pytest.fixture
def clean(load):
    return load(text(), **FLAGS)


def assert_same(table, other, calendar=True):
    assert not calendar or table.calendar == other.calendar
    assert list(table.sites) == list(other.sites)
    for one, two in zip(table.sites.values(), other.sites.values(), strict=True):
        assert one.start == two.start
        assert_array_equal(one.y, two.y, strict=True)
        assert list(one.covariates) == list(two.covariates)
        for name in one.covariates:
            assert_array_equal(one.covariates[name], two.covariates[name], strict=True)


def test_the_clean_file(clean):
    assert list(clean.sites) == ["007", "Zürich"]
    site = clean.sites["Zürich"]
    assert clean.calendar.labels([site.start]) == ["2024-01-11T00:00:00"]
    assert_array_equal(site.y, CLEAN.load[1::2])
    assert_array_equal(site.covariates["air temp"], CLEAN["air temp"][1::2])
    assert site.covariates["sky"][:3].tolist() == ["rain, light", "sun", None]
    assert replace(clean.layout, memory=None) == Layout(time="time", site="site", categories=("sky",), **FLAGS)
    assert "every 6 hours" in clean.notes[1]


PARTS = {part: getattr(CLEAN.time.dt, part) for part in ("hour", "day", "month", "year")}
FORMS = {
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "all quoted": text(quoting=1),
    "spaces after commas": text(sep="|").replace("rain, light", '"rain, light"').replace("|", ", "),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "xz": lzma.compress(text().encode()),
    "zip": zipped(text()),
    "JSON Lines": CLEAN.to_json(orient="records", lines=True, date_format="iso"),
    "JSON array": CLEAN.to_json(orient="records", date_format="iso"),
    "byte-order mark": "\ufeff" + text(),
    "CRLF": text(lineterminator="\r\n"),
    "CR": text(lineterminator="\r"),
    "mixed line ends": text().replace("\n", "\r\n", 5),
    "title": 'Load, by site\nExported,2024-02-01\n"two\nlines"\n\n' + text(),
    "units and a total": text().replace("\n", "\n,,MW,°C,\n", 1) + "Total,,36000.5,21,\nSource: the 2024 survey\n",
    "empty rows": "\n" + text().replace("\n", "\n\n,,,,\n  \n"),
    "trailing separators": text().replace("\n", ",\n"),
    "remarks over two lines": text(CLEAN.assign(remarks='a "b"\nc')),
    "other case and spaces": text(CLEAN.rename(columns=lambda name: f" {name.upper().replace(' ', '_')} ")),
    "thousands commas": grouped(",.", ","),
    "thousands points": grouped(".,", ";"),
    "thousands spaces": grouped("\u202f,", ";"),
    **{word: text(CLEAN.fillna({"load": np.inf})).replace("inf", word) for word in ("NA", "#N/A", "null", "-", "inf")},
    "index column": text(index=True),
    "shuffled": text(CLEAN.sample(frac=1, random_state=0)),
    "each row twice": text(CLEAN.loc[CLEAN.index.repeat(2)]),
    "exported twice": text() + text(),
    "a gap": text(CLEAN.drop(5)) + "2024-01-11 12:00:00,Zürich,,-0.75,\n",
    "jitter": text(CLEAN.assign(time=CLEAN.time + pd.to_timedelta(np.arange(24) * 37 % 41 - 20, unit="s"))),
    "time in parts": text(CLEAN.drop(columns="time").assign(**PARTS)),
    "date and time": text(CLEAN.assign(date=CLEAN.time.dt.date, time=CLEAN.time.dt.time)),
    "date and hour": text(CLEAN.drop(columns="time").assign(date=CLEAN.time.dt.date, hour=PARTS["hour"])),
    "24:00": text().replace("2024-01-12 00:00:00", "2024-01-11 24:00"),
    "serial dates": text(CLEAN.assign(time=(CLEAN.time - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1))),
    **{
        pattern: spelt(pattern)
        for pattern in (
            *("%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%d.%m.%y %H:%M", "%m/%d/%Y %I:%M:%S %p"),
            *("%d-%b-%y %H:%M", "%a, %d %b %Y %H:%M:%S", "%B %dth, %Y %I%p", "%Y%m%d%H", "%Y%m%dT%H%M%S"),
        )
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file(load, clean, form):
    assert_same(load(FORMS[form], **FLAGS), clean)


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (text().encode("cp1252"), {"encoding": "cp1252"}),
        (text().encode("utf-16"), {"encoding": "utf-16"}),
        (text(CLEAN.fillna({"load": -999})), {"missing": ("-999",)}),
        (text(CLEAN.fillna({"load": np.inf})).replace("inf", "Offline"), {"missing": ("offline",)}),
        (FORMS["time in parts"], {"time": "year,month,day,hour"}),
        (text(CLEAN.rename(columns={"site": 'a"; drop', "time": "t,*"})), {"site": 'a"; drop', "time": "t,*"}),
    ],
    ids=range(6),
)
def test_a_flag_settles_a_form(load, clean, content, flags):
    assert_same(load(content, **FLAGS, **flags), clean)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_epoch_times(load, clean, unit):
    counts = CLEAN.time.dt.as_unit(unit).astype("int64")
    table = load(text(CLEAN.assign(time=counts)) + ",,,,\n", **FLAGS)
    assert_same(table, clean, calendar=False)
    assert table.calendar.seasons() == clean.calendar.seasons()
    assert table.calendar.labels([table.sites["007"].start]) == [counts[0]]


def test_parquet(tmp_path, clean):
    duckdb.from_df(CLEAN).write_parquet(str(tmp_path / "table.parquet"))
    assert_same(read((tmp_path / "table.parquet").rename(tmp_path / "[a]*.parquet"), Layout(**FLAGS)), clean)


def test_excel(tmp_path, clean):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"About": range(500)}).to_excel(book, sheet_name="Cover")
        CLEAN.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
        CLEAN[:4].to_excel(book, sheet_name="Sample")
    assert_same(read(tmp_path / "book.xlsx", Layout(**FLAGS)), clean)
    assert_same(read(tmp_path / "book.xlsx", Layout(decimal=",", **FLAGS)), clean)
    assert len(read(tmp_path / "book.xlsx", Layout(sheet="Sample", **FLAGS)).sites["007"].y) == 2


def test_standard_input(monkeypatch, clean):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert_same(read("-", Layout(**FLAGS)), clean)


@pytest.mark.parametrize(
    "frame",
    [CLEAN, CLEAN.set_index(["site", "time"]), CLEAN.set_index("time").rename_axis(None), CLEAN.convert_dtypes()],
    ids=range(4),
)
def test_pandas(frame, clean):
    before = frame.copy()
    assert_same(read(frame, Layout(**FLAGS)), clean)
    assert frame.equals(before)


def test_polars_without_pyarrow():
    pytest.importorskip("polars")
    script = """
import sys; sys.modules["pyarrow"] = None
from datetime import datetime
import polars as pl
from flockcast.readings.tables import Layout, read
frame = pl.DataFrame({"ds": [datetime(2024, 1, 1, h) for h in (0, 1, 3)], "unique_id": ["01"] * 3, "y": [1, None, 3]})
table = read(frame.with_columns(pl.col("ds").dt.replace_time_zone("Europe/Paris")), Layout())
print(table.calendar.labels([table.sites["01"].start])[0], table.sites["01"].y.tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "2024-01-01T00:00:00+01:00 [1.0, nan, nan, 3.0]\n"


def test_wide(load):
    wide = CLEAN.pivot(index="time", columns="site", values="load").assign(remarks="fine").reset_index()
    assert_same(load(text(wide, index=True), wide=True), load(text(), target="load"))


def test_nixtla_columns_need_no_flags(load):
    frame = CLEAN.rename(columns={"time": "ds", "site": "unique_id", "load": "y"})
    assert_same(load(text(frame)), load(text(), target="load"))


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_floats_are_read_exactly(load, options):
    y = np.random.default_rng(0).normal(size=400) * 10.0 ** np.arange(-300, 100)
    assert_array_equal(load(text(pd.DataFrame({"time": range(400), "y": y}), **options)).sites["all"].y, y)


def test_sites_start_and_end_apart(load):
    sites = load("time,site,y,x\n3,NA,1,\n5,NA,2,\n6,NA,,9\n1,1.0,3,\n2,1.0,4,\n", known=("x",)).sites
    assert {name: site.start for name, site in sites.items()} == {"1.0": 1, "NA": 3}
    assert_array_equal(sites["NA"].y, [1, np.nan, 2, np.nan])
    assert sites["NA"].covariates["x"][-1] == 9


@pytest.mark.parametrize("content", ["y\n1\n\n3\n\n", "y,x\n1,a\n\n,b\n3,c\n,\n", "site,y\nall,1\n,\nall,\nall,3\n"])
def test_without_times_rows_are_steps(load, content):
    assert_array_equal(load(content).sites["all"].y, [1, np.nan, 3])


@pytest.mark.parametrize(
    ("times", "flags", "label"),
    [
        ("01/02/2024 01/03/2024", {"dates": "dmy"}, "2024-04-01"),
        ("01/02/2024 01/03/2024", {"dates": "mdy"}, "2024-01-04"),
        ("2024-11 2024-12", {}, "2025-01-01"),
        ("202411 202412", {}, "2025-01-01"),
        ("202411 202412", {"dates": "number"}, 202413),
        ("Nov-2024 Dec-2024", {}, "2025-01-01"),
        ("2024Q3 2024Q4", {}, "2025-01-01"),
        ("2024-W51 2024-W52", {}, "2024-12-30"),
        ("45292 45293", {"dates": "serial"}, "2024-01-03"),
        ("2023 2024", {}, 2025),
        ("2024-03-01T00:00+05:30 2024-03-01T01:00+05:30", {}, "2024-03-01T02:00:00+05:30"),
        ("2024-03-01T00:00Z 2024-03-01T01:00Z", {"timezone": "Europe/Paris"}, "2024-03-01T03:00:00+01:00"),
    ],
)
def test_the_next_time(load, times, flags, label):
    table = load("time,y\n" + "".join(f"{time},1\n" for time in times.split()), **flags)
    assert table.calendar.labels([table.sites["all"].start + 2])[0] == label


@pytest.mark.parametrize("night", ["2024-03-10", "2024-11-03"])
def test_clock_changes(load, night):
    zone = "America/New_York"
    times = pd.date_range(pd.Timestamp(night) - pd.Timedelta(days=1), periods=48, freq="h", tz=zone)
    frame = pd.DataFrame({"time": times, "y": np.arange(48.0)})
    expected = read(frame, Layout())
    assert_array_equal(expected.sites["all"].y, frame.y)
    assert_same(load(text(frame.sample(frac=1, random_state=0))), expected)
    local = frame.assign(time=times.tz_localize(None))
    for form in (local, local[::-1], pd.concat([local, local])):
        assert_same(load(text(form), timezone=zone), expected)


def test_several_readings_to_a_step(load):
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=48, freq="h"), "y": np.arange(48)})
    assert_array_equal(load(text(frame), every="1d", duplicates="mean").sites["all"].y, [11.5, 35.5])
    assert_array_equal(load(text(frame), every="1d", duplicates="max").sites["all"].y, [23, 47])
    office = frame[frame.time.dt.hour.between(9, 17)]
    assert_array_equal(load(text(office), every="1d", duplicates="min").sites["all"].y, [9, 33])


@pytest.mark.parametrize(
    ("content", "flags", "values"),
    [
        ('time,y\n0,"1,234"\n1,987\n', {}, [1234, 987]),
        ("time;y\n0;1,234\n1;987\n", {}, [1.234, 987]),
        ("time;y\n0;1.234\n1;987\n", {"decimal": ","}, [1234, 987]),
        ("time;y\n0;-$5\n1;$-6\n2;+€ 7,5\n", {}, [-5, -6, 7.5]),
        ("y\n1,5\n2,5\n", {"target": "y"}, [1.5, 2.5]),
        ("time\ty\tx\n0\t1.234\t0,5\n1\t987\t1\n", {"past": ("x",)}, [1234, 987]),
        ("time,y\n0,1.234\n1,987\n", {}, [1.234, 987]),
    ],
)
def test_thousands_or_decimals(load, content, flags, values):
    assert_array_equal(load(content, **flags).sites["all"].y, values)


HOURS = "time,y\n2024-03-10 00:00,1\n2024-03-10 01:00,2\n"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("time,y\n01/02/2024,1\n01/03/2024,2\n", {}, "line 2: .*'01/02/2024'.*--dates dmy or --dates mdy"),
        ("time,y\n13/02/2024,1\n14/02/2024,1\n02/15/2024,2\n", {}, "line 4: cannot read the time '02/15/2024'"),
        ("Title\n\ntime,y\n0,1\n\n1,broken\n", {}, "line 6: 'broken' in 'y'.*--missing"),
        ("y\n1\n\nbroken\n", {}, "line 4: 'broken'"),
        ("time,y\n0,1\n1,1_000\n", {}, "line 3: '1_000'"),
        ("time,y,x\n0,1,2\n1,1,3\n2,1,calm\n", {"past": ("x",)}, "line 4: 'calm'.*--categories"),
        ("time,y\n0,1\n1,2\n0,3\n", {}, "line 2 and line 4 .* 1.0 and 3.0.*--duplicates"),
        ("time;y\n0;1.234\n1;987\n", {}, "line 2: '1.234'.*--decimal"),
        ("time;y\n0;1,5\n1;2,5\n2;3.5\n", {}, "line 4: '3.5'.*--decimal"),
        ("time,y\n0,1\n1,2,5\n2,3\n", {}, "line 3 has more cells"),
        ("time,y\n0,1\n1,2,5,6\n2,3\n", {}, "line 3 has more cells"),
        ('time,y,x\n0,1,a\n1,2,"b\n2,3,c\n', {}, "line 3 has a quotation mark"),
        ("time,y\n0,1\n,2\n", {}, "line 3 has a value but no time"),
        ("time,site,y\n0,a,1\n1,,2\n", {}, "line 3: 'site' is empty"),
        (HOURS + "2024-02-30 00:00,3\n", {}, "line 4: cannot read the time"),
        (HOURS + "2024-03-10 02:00Z,3\n", {}, "line 2: .*no offset"),
        (HOURS + "2024-03-10 02:30,3\n", {"timezone": "America/New_York"}, "line 4: .*skipped.*--timezone"),
        (HOURS + "2024-03-10 02:00,3\n1970-01-01 00:00,3\n1970-01-01 01:00,3\n", {}, "line 5: the time 1970.*limit"),
        (HOURS + "9999-12-31 23:00,3\n", {"timezone": "America/New_York"}, "line 4: .*9999"),
        (HOURS, {"every": "1B"}, "weekend"),
        (HOURS, {"target": "load"}, "--target 'load' is not a column; there are 'time', 'y'"),
        (HOURS, {"target": "y", "past": ("y",)}, "'y' is used twice"),
        (HOURS, {"encoding": "klingon"}, "--encoding"),
        (HOURS, {"dates": "soon"}, "--dates must be"),
        ("time,a,b\n0,1,2\n", {}, "--target"),
        ("time,y,y\n0,1,2\n", {}, "several columns"),
        ("time,y\n0,1\n", {}, "--every"),
        ("time,y\n0,\n1,NA\n", {}, "no values"),
        ("2024-01-01,1\n2024-01-02,2\n", {}, "header"),
        ("time,y\n", {}, "no rows"),
        ("y\n", {}, "no rows"),
        (" \n", {}, "empty"),
        ('{"time": 0, "y": 1}\n{"time": 1, "y"\n', {}, "cannot read"),
        ("time,y,é\n0,1,2\n".encode("cp1252"), {}, "not UTF-8.*--encoding"),
        (HOURS.encode("utf-16-le"), {}, "not UTF-8.*--encoding"),
        (FORMS["gzip"][:-20], {}, "cannot read"),
        (b"PAR1 cut short", {}, "cannot read"),
        (b"PK\x03\x04 cut short", {}, "cannot read"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_mistake_is_one_line_with_its_cure(load, content, flags, message):
    with pytest.raises(InputError, match=message) as error:
        load(content, **flags)
    assert "\n" not in str(error.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv", Layout())


def test_limits(load):
    with pytest.raises(InputError, match="number of columns"):
        load("a," * limits.COLUMNS + "y\n")
    with pytest.raises(InputError, match="number of covariates"):
        Layout(past=tuple(map(str, range(limits.COVARIATES + 1))))
    with pytest.raises(InputError, match="line 4 is longer"):
        load(HOURS + "x" * (limits.LINE_BYTES + 1))


def test_a_resumed_run_keeps_the_grid(load, clean):
    row = load("time,y\n2024-01-14 00:00:05,1\n", clean.calendar)
    assert row.sites["all"].start == clean.sites["007"].start + 12
    for step in ("h", "D", "MS"):
        frame = pd.DataFrame({"time": pd.date_range("2024-02-01", periods=8, freq=step), "y": 1})
        with pytest.raises(InputError, match="saved series runs every 6 hours"):
            read(frame, Layout(), clean.calendar)
    with pytest.raises(InputError, match=r"line 2: .*is a number"):
        load("time,y\n5,1\n", clean.calendar)


@pytest.mark.parametrize(
    ("name", "flags", "site", "first", "steps"),
    [
        ("EKPC_hourly", {"duplicates": "mean"}, "all", "2013-06-01T01:00:00", 45_336),
        ("EKPC_hourly", {"timezone": "America/New_York"}, "all", "2013-06-01T01:00:00-04:00", 45_336),
        ("PRSA_Dingling", {"target": "PM2.5", "past": ("wd",)}, "all", "2013-03-01T00:00:00", 35_064),
        ("gefcom_wide", {"wide": True}, "wp7", "2009-07-01T00:00:00", 26_197),
    ],
)
def test_files_as_published(data, name, flags, site, first, steps):
    table = read(data / "as_published" / f"{name}.csv.gz", Layout(**flags))
    assert table.calendar.labels([table.sites[site].start]) == [first]
    assert table.calendar.seasons() == (24, 168)
    assert len(table.sites[site].y) == steps


def test_threads_keep_the_order_of_a_file_with_no_times(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": rng.choice([*"abcdef"], 300_000), "y": rng.normal(size=300_000)})
    table.to_parquet(path := tmp_path / "rows.parquet", row_group_size=20_000)
    incoming = scan(path, Layout(), threads=4).incoming
    for name, own in table.groupby("site"):
        np.testing.assert_array_equal(incoming[name].values, own["y"])
