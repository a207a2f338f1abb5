"""Exports as people have them, and files that come night after night. Advice is tested by following it."""

import json
import re
import shlex
import zipfile

import numpy as np
import pandas as pd
import pytest
from exports import HOURS, Y, assert_hourly, csv
from numpy.testing import assert_array_equal

from flockcast import run
from flockcast.errors import InputError
from flockcast.readings.tables import Layout, read, read_edges


@pytest.fixture
def follow(load):
    """Give whatever flags the errors put first, until the file is read. Returns the table and those flags."""

    def follow(content, **flags):
        for _ in range(3):
            try:
                return load(content, **flags), flags
            except InputError as error:
                words = shlex.split(re.search(r"(--[a-z-]+[ =]('[^']*'|[^\s;,]+) ?)+", str(error))[0])
            for flag, value in zip(words[::2], words[1::2], strict=True):
                flags[flag[2:]] = tuple(value.split(",")) if flag in ("--missing", "--footnotes") else value
        pytest.fail(f"the advice led to {flags}, and the file is still refused")

    return follow


def test_the_one_column_of_dates_is_the_time(load):
    content = csv(entity_id="power", state=Y, last_changed=HOURS.strftime("%Y-%m-%dT%H:%M:%S.000Z"))
    assert_hourly(load(content, target="state", site="entity_id"), site="power", first="2024-10-24T00:00:00+00:00")


def test_a_saved_series_that_counts_rows_goes_on_so(nights):
    nights(csv(state=Y))
    assert nights(csv(state=Y, last_changed=HOURS)).calendar.unit == "number"


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("%d.%m.%Y %H:%M - ", "%d.%m.%Y %H:%M"),
        ("%d/%m/%Y %H:%M:%S (CET) – ", "%d/%m/%Y %H:%M:%S (CET)"),
        ("%Y-%m-%dT%H:%M/", "%Y-%m-%dT%H:%M"),
        ("%Y-%m-%d %H:%M to ", "%H:%M"),
        ("%Y-%m-%d,%H:%M-", "%H:%M"),
    ],
)
def test_a_span_is_its_start(load, start, end):
    spans = HOURS.strftime(start) + (HOURS + pd.Timedelta(hours=1)).strftime(end)
    header = "date,time,y\n" if "," in start else "MTU,y\n"
    assert_hourly(load(header + "".join(f"{span},{y}\n" for span, y in zip(spans, Y, strict=True))))


def test_spans_across_both_clock_changes(load):
    times = pd.date_range("2024-03-30", "2024-10-28", freq="h", tz="Europe/Paris")
    spans = times.strftime("%d.%m.%Y %H:%M - ") + (times + pd.Timedelta(hours=1)).strftime("%d.%m.%Y %H:%M")
    content = csv(MTU=spans, Price=np.arange(len(times)), Currency="EUR") + "31.03.2024 02:00 - 31.03.2024 03:00,,EUR\n"
    assert_hourly(load(content, timezone="Europe/Paris"), np.arange(len(times)), first="2024-03-30T00:00:00+01:00")


def test_a_footer_with_years_in_it(load):
    table = csv(**{"time(UTC)": HOURS.strftime("%Y%m%d:%H%M"), "T2m": Y, "RH": 80})
    content = f"Latitude: 47.0\nmonth,year\n1,2019\n{table}\nT2m: air temperature\n\n(c) The Union, 2001-2024\n"
    assert_hourly(load(content, target="T2m"))


@pytest.mark.parametrize("pattern", ["%d.%m.%Y %Hh%M", "%H%d%m%y", "day %j of %Y, %I %p", "%F_%R", "%-d|%-m|%Y|%-H"])
def test_any_pattern_of_time(load, pattern):
    assert_hourly(load(csv(when=HOURS.strftime(pattern), y=Y), time_format=pattern))


def test_patterns_of_several_columns_offsets_and_weeks(load):
    content = csv(d=HOURS.strftime("%j/%Y"), h=HOURS.strftime("%Hh"), y=Y)
    assert_hourly(load(content, time="d,h", time_format="%j/%Y %Hh"))
    zoned = pd.date_range("2024-10-24", periods=120, freq="h", tz="Europe/Berlin").strftime("%z %Hh %d%m%Y")
    assert_hourly(load(csv(t=zoned, y=Y), time_format="%z %Hh %d%m%Y"), first="2024-10-24T00:00:00+02:00")
    weeks = load("t,y\n2024/51,1\n2024/52,2\n2025/01,3\n", time_format="%G/%V")
    assert weeks.calendar.labels([weeks.sites["all"].start + 2]) == ["2024-12-30"]
    for wrong in ("%Y", "%Q", "%d %d"):
        with pytest.raises(InputError, match=r"--time-format .* fits none"):
            load(content, time="d,h", time_format=wrong)


@pytest.mark.parametrize("unit", [" °C", "kWh", " m3/h", " µg/m³"])
def test_a_unit_that_every_cell_has(load, unit):
    table = load(csv(time=HOURS, y=[f"{y}{unit}" for y in Y], x=[f"{y} V" for y in Y]), past=("x",))
    assert_hourly(table)
    assert_array_equal(table.sites["all"].covariates["x"], Y)


def test_units_that_differ_are_never_mixed(load, nights):
    with pytest.raises(InputError, match=r"line 5: '1.2 kW' in 'y' is not a number in W; export .* one unit$"):
        load("time,y\n0,700 W\n1,800 W\n2,900 W\n3,1.2 kW\n4,1.1 kW\n5,950 W\n")
    nights("time,y\n0,700 W\n1,800 W\n")
    with pytest.raises(InputError, match="not a number in W"):
        nights("time,y\n2,1.2 kW\n3,1.3 kW\n")
    assert load("time,y,x\n0,1,2WD\n1,1,4WD\n2,1,AWD\n", past=("x",)).layout.categories == ("x",)


@pytest.mark.parametrize("ends", [False, True])
def test_columns_named_as_times_of_day(load, ends):
    clocks = [f"{(hour + ends) % 24}:00" for hour in range(24)]
    days = pd.DataFrame(Y.reshape(5, 24), columns=clocks).assign(Total=1, Date=HOURS[::24], site="m")
    content = days.to_csv(index=False)
    for flags in ({}, {"time": "Date"}, {"target": "kWh"}):
        table = load(content, **flags)
        assert_hourly(table, site="m", first=f"2024-10-24T0{ends:d}:00:00")
        assert_array_equal(load(content, time=table.layout.time, target=table.layout.target).sites["m"].y, Y)
    table = load(content.replace(f",{Y[30]},", ",ERR,"), skip_bad_rows=True)
    assert table.set_aside[["where", "value"]].to_numpy().tolist() == [["line 3", "ERR"]]
    assert_array_equal(np.flatnonzero(np.isnan(table.sites["m"].y)), [30])


@pytest.mark.parametrize("flags", [{"site": "sensor"}, {}])
def test_advice_names_the_columns_that_tell_rows_apart(follow, flags):
    parts = [
        pd.DataFrame({"table": n, "_time": HOURS, "_value": Y + n, "_field": field, "kind": "air", "sensor": sensor})
        for n, (field, sensor) in enumerate([("co", "S1"), ("co", "S2"), ("temp", "S1"), ("temp", "S2")])
    ]
    table, flags = follow(pd.concat(parts).to_csv(index=False), target="_value", **flags)
    assert sorted(flags["site"].split(",")) == ["_field", "sensor"]
    assert len(table.sites) == 4
    assert_hourly(table, Y + 2, site="S1/temp" if flags["site"] == "sensor,_field" else "temp/S1")


def test_advice_names_the_time_of_day_and_then_a_zone(follow):
    times = pd.date_range("2024-11-01", periods=120, freq="h", tz="America/New_York")
    clocks = {"START TIME": times.strftime("%H:00"), "END TIME": times.strftime("%H:59")}
    table, flags = follow("Name,A\n\n" + csv(TYPE="Electric", DATE=times.date, **clocks, kWh=Y), target="kWh")
    assert flags == {"target": "kWh", "time": "DATE,START TIME", "timezone": "America/New_York"}
    assert_hourly(table, first="2024-11-01T00:00:00-04:00")


def test_advice_to_merge_where_no_column_tells_rows_apart(follow):
    content = csv(time=HOURS, y=Y, sky=["sun", "rain"] * 60)
    table, flags = follow(content, every="1d")
    assert flags == {"every": "1d", "duplicates": "mean"}
    assert table.sites["all"].y == pytest.approx(Y.reshape(5, 24).mean(axis=1))


def test_advice_names_every_word_for_no_value(follow):
    table, _ = follow("time,y\n0,1\n1,off\n2,ERR\n3,-1e163\n4,5\n5,6\n")
    assert_array_equal(table.sites["all"].y, [1, np.nan, np.nan, np.nan, 5, 6])


@pytest.mark.parametrize("flags", [{}, {"wide": True}, {"target": "load"}, {"target": "kWh"}])
def test_no_header(load, flags):
    days = "".join(f"300,2025010{day},{'0.25,0.23,' * 23}0.25,0.2{day},A,,\n" for day in range(1, 8))
    with pytest.raises(InputError, match="has no header"):
        load(f"100,NEM12,202503010000\n200,NMI1,E1,kWh\n{days}900\n", **flags)


def test_json_with_many_keys(load):
    rows = [{"time": step, **{f"s{n}": n + step for n in range(300)}} for step in range(4)]
    table = load("".join(json.dumps(row) + "\n" for row in rows), wide=True)
    assert len(table.sites) == 300
    assert_array_equal(table.sites["s299"].y, [299, 300, 301, 302])


def test_a_zip_that_cannot_be_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "locked.zip", "w") as archive:
        archive.writestr("a.csv", "y\n1\n")
        archive.getinfo("a.csv").flag_bits |= 1
    with pytest.raises(InputError, match="has a password; unzip it"):
        read(tmp_path / "locked.zip", Layout())
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.csv", "y\n1\n")
        archive.writestr("b.csv", "y\n1\n")
    with pytest.raises(InputError, match="holds 2 files"):
        read(tmp_path / "two.zip", Layout())


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"time": HOURS, "y": Y}).to_excel(book, sheet_name="Shown", index=False)
        pd.DataFrame({"y": range(500)}).to_excel(book, sheet_name="Old", index=False)
        book.sheets["Old"].sheet_state = "hidden"
    assert_hourly(read(tmp_path / "book.xlsx", Layout()))
    assert len(read(tmp_path / "book.xlsx", Layout(sheet="Old")).sites["all"].y) == 500


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_frame_held_by_pyarrow(zone):
    frame = pd.DataFrame({"time": HOURS.tz_localize(zone), "site": "a", "y": Y, "x": [1, None] * 60})
    arrow = frame.convert_dtypes(dtype_backend="pyarrow")
    for form in (arrow, arrow.set_index("time").rename_axis(None)):
        table = read(form, Layout(past=("x",)))
        assert_hourly(table, site="a", first="2024-10-24T00:00:00" + "+09:00" * bool(zone))
        assert_array_equal(table.sites["a"].covariates["x"], frame.x)
    days = pd.DataFrame({"day": pd.array(HOURS[::24].date, "date32[pyarrow]"), "y": 1})
    assert read(days, Layout()).calendar.describe() == "every day"


@pytest.mark.parametrize(("step", "third"), [("M", "2020-03-01"), ("Q-JUN", "2020-07-01"), ("D", "2020-01-03")])
def test_periods_in_parquet(tmp_path, step, third):
    frame = pd.DataFrame({"period": pd.period_range("2020-01-01", periods=9, freq=step), "y": 1.0})
    for form in (frame, frame.set_index("period").rename_axis(None)):
        form.to_parquet(tmp_path / "table.parquet")
        table = read(tmp_path / "table.parquet", Layout())
        assert table.calendar.labels([table.sites["all"].start + 2]) == [third]


@pytest.mark.parametrize("every", ["W", "W-WED", "ME", "MS", "QE-NOV", "QS-FEB"])
def test_finer_rows_are_merged_as_pandas_resamples(every):
    y = pd.Series(np.arange(1000.0), pd.date_range("2024-01-03", periods=1000, freq="6h"), name="y")
    table, expected = read(y.to_frame(), Layout(every=every, duplicates="max")), y.resample(every).max()
    assert_array_equal(table.sites["all"].y, [*expected[:-1], 999 if every == "W" else np.nan])  # the others are open
    assert table.calendar.times([table.sites["all"].start])[0] == expected.index[0]


def panel(days=6):
    """A solar panel that is logged on change: every half hour by day, and once as it falls to nothing."""
    times = pd.date_range("2025-05-01", periods=48 * days, freq="30min")
    times = times[(times.hour >= 7) & (times.hour <= 17)]
    y = np.where((times.hour == 17) & (times.minute == 30), 0, 100.0 + np.arange(len(times)))
    return pd.DataFrame({"time": times + pd.Timedelta(seconds=2), "y": y, "x": 1})


HOURLY = {"every": "1h", "duplicates": "mean"}


@pytest.mark.parametrize("fill", ["last", "0"])
def test_hours_that_never_have_a_row(load, fill):
    content = panel().to_csv(index=False)
    gappy, filled = load(content, **HOURLY), load(content, fill=fill, **HOURLY)
    assert any("13 of a day's 24 steps" in note and f"--fill {fill}" in note for note in gappy.notes)
    assert filled.sites["all"].y == pytest.approx(np.nan_to_num(gappy.sites["all"].y), rel=0.002)  # rows are 2 s late
    assert not any("--fill" in note for note in load(csv(time=HOURS, y=np.where(Y > 60, np.nan, Y))).notes)


def test_a_panel_that_is_filled_is_forecast_to_give_nothing_at_midnight():
    latest = run(panel(days=21), fill="last", horizon=24, cutoffs="last", **HOURLY).latest
    forecast = latest.set_index(latest["time"].dt.hour)["forecast"]
    assert forecast[0] < 0.01 * forecast[12]


@pytest.mark.parametrize("wide", [False, True])
def test_filling_looks_only_back(load, wide):
    table = load("time,y,x\n0,,1\n1,5,1\n2,,1\n5,7,1\n6,,2\n", fill="last", known=("x",), wide=wide)
    (series,) = table.sites.values()
    assert_array_equal(series.y[-6:], [5, 5, 5, 5, 7, np.nan])
    assert np.isnan(series.y[:-6]).all()


@pytest.mark.parametrize("fill", ["last", "-1"])
def test_filling_goes_on_from_night_to_night(load, nights, fill):
    frame, flags = panel(), {"fill": fill, "past": ("x",), **HOURLY}
    frame["y"] += frame.time.dt.day  # so that each night holds a value of its own
    parts = [nights(day.to_csv(index=False), **flags).sites["all"] for _, day in frame.groupby(frame.time.dt.day)]
    whole = load(frame.to_csv(index=False), **flags).sites["all"]
    assert_array_equal(np.concatenate([part.y for part in parts]), whole.y)
    assert_array_equal(np.concatenate([part.covariates["x"] for part in parts]), whole.covariates["x"])


@pytest.mark.parametrize("fill", ["next", "nan", "inf", "1e200", ""])
def test_a_bad_filling_is_refused(fill):
    with pytest.raises(InputError, match="--fill must be"):
        Layout(fill=fill)


def test_edges(tmp_path):
    (tmp_path / "edges.csv").write_text("from;to;weight\n007;b;0,5\n\nb;NA;1\n")
    assert read_edges(tmp_path / "edges.csv") == [("007", "b"), ("b", "NA")]


def test_advice_keeps_the_values_that_have_footnotes(follow):
    months = [f"2024-{month:02} " for month in range(1, 7)]
    rows = [["unit,geo\\TIME_PERIOD", *months], ["NR,AA", "1 ", "2 e", ": c", ": ", "5 p", "6 p"]]
    table, flags = follow("".join("\t".join(row) + "\n" for row in rows))
    assert flags == {"footnotes": ("c", "e", "p")}
    assert_array_equal(table.sites["NR,AA"].y, [1, 2, np.nan, np.nan, 5, 6])
    mostly = [f"{value} p" if at else value for at, value in enumerate(Y)]
    assert_hourly(follow(csv(time=HOURS, y=mostly))[0])


@pytest.mark.parametrize("pattern", ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_a_column_of_dates_in_digits_is_the_time(load, pattern):
    assert_hourly(load(csv(station=20240101, MESS_DATUM=HOURS.strftime(pattern), TT=Y), target="TT"))


def test_amounts_that_begin_like_a_date_are_no_time(load):
    amounts = 20240101 + 1234 * np.arange(120)
    assert load(csv(amount=amounts, y=Y)).layout.time is None
    assert load(csv(amount=amounts)).layout.target == "amount"


@pytest.mark.parametrize("length", ["1h", "3599s"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_start_and_an_end_are_a_span(load, length, order):
    columns = {"Début": HOURS, "Fin": HOURS + pd.Timedelta(length)}
    columns = {name: times.strftime("%d/%m/%Y %X")[::order] for name, times in [*columns.items()][::order]}
    assert_hourly(load(csv(**columns, Valeur=Y[::order])))
    with pytest.raises(InputError, match="several columns hold dates"):
        load(csv(ordered=HOURS, shipped=HOURS + pd.Timedelta("3h"), y=Y))


def test_long_ids_are_exact_or_refused(load):
    ids = [871234567890123456 + site for site in range(3)]
    rows = {"time": [*range(8)] * 3 + [8], "site": [*np.repeat(ids, 8).tolist(), None], "y": [1.0] * 25}
    lines = "\n".join(json.dumps(dict(zip(rows, row, strict=True))) for row in zip(*rows.values(), strict=True))
    assert list(load(lines, skip_bad_rows=True).sites) == list(map(str, ids))
    frame = pytest.importorskip("polars").DataFrame(rows)
    assert list(read(frame, Layout(skip_bad_rows=True)).sites) == list(map(str, ids))
    with pytest.raises(InputError, match="rounded"):
        read(pd.DataFrame(rows), Layout(skip_bad_rows=True))
    with pytest.raises(InputError, match="rounded"):
        load(csv(time=HOURS, site="8.71235E+17", y=Y))


def test_a_folder_of_parquet_files_is_one_table(tmp_path):
    folder = tmp_path / "sales' [2024]*"
    rows = pd.DataFrame({"time": HOURS.repeat(2), "site": ["007", "a/b"] * 120, "y": Y.repeat(2).astype(str)})
    rows[:200].to_parquet(folder, partition_cols=["site"])
    rows[200:].assign(later=1)[["later", "y", "site", "time"]].to_parquet(folder, partition_cols=["site"])
    for name in ("_SUCCESS", ".part.crc", "README.md"):
        (folder / name).write_text("no table")
    table = read(folder, Layout())
    for site in ("007", "a/b"):
        assert_hourly(table, site=site)
    assert any("README.md" in note for note in table.notes)

    rows[:2].assign(y=["1", "ERR"]).drop(columns="site").to_parquet(folder / "site=007/z.parquet")
    with pytest.raises(InputError, match=r"row 2 of site=007/z\.parquet"):
        read(folder, Layout())
    (folder / "site=007/z.parquet").write_bytes(b"")
    with pytest.raises(InputError, match=r"cannot read .*z\.parquet"):
        read(folder, Layout())


def test_parts_with_no_times_come_in_the_order_of_their_numbers(tmp_path):
    for part in range(12):
        pd.DataFrame({"y": Y[10 * part : 10 * part + 10]}).to_parquet(tmp_path / f"part-{part}")
    assert_array_equal(read(tmp_path, Layout()).sites["all"].y, Y)
