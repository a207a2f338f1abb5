"""One bad row costs only itself: stray times and unreadable rows, in one file and night after night."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from exports import HOURS, Y, assert_hourly, csv
from numpy.testing import assert_array_equal

from flockcast.errors import InputError
from flockcast.readings.tables import Layout, read


@pytest.mark.parametrize(
    ("times", "stray"),
    [
        (HOURS, "2025-10-26 02:00:00"),
        (HOURS, "2024-11-26 02:00:00"),
        (HOURS, "1970-01-01 00:00:00"),
        (pd.bdate_range("2024-01-01", periods=120), "2025-03-08 00:00:00"),  # a Saturday
        (pd.date_range("2010-01-01", periods=120, freq="MS"), "2041-03-01 00:00:00"),
        (1_700_000_000 + 60 * np.arange(120), "0"),
        (np.arange(120), "5050"),
    ],
    ids=["next year", "next month", "1970", "business days", "months", "epoch", "numbers"],
)
def test_a_stray_time_costs_only_its_row(load, times, stray):
    spelt = [str(time) for time in times]
    table = load(csv(time=[*spelt[:50], stray, *spelt[51:]], site="a", y=Y))
    clean = load(csv(time=spelt, site="a", y=np.where(np.arange(120) == 50, np.nan, Y)))
    assert (table.calendar, table.sites["a"].start) == (clean.calendar, clean.sites["a"].start)
    assert_array_equal(table.sites["a"].y, clean.sites["a"].y)
    assert table.set_aside.to_numpy().tolist() == [
        ["line 52", "a", stray, str(Y[50]), "its time is far from every other"]
    ]
    assert "Set aside 1 row, at line 52" in table.notes[-1]
    assert clean.set_aside.empty


@pytest.mark.parametrize(
    "days",
    [
        [*range(30), 400, 401],
        [*range(30), 200, 400, 401],
        [0, 1, 2, 30, 31, 60, 61, 90, 91, 140],
        [0, 40, 300],
        [0, 400],
    ],
    ids=["a return", "one between", "gaps by habit", "sparse", "two rows"],
)
def test_long_gaps_are_no_strays(load, days):
    table = load(csv(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"), y=1), every="1d")
    assert table.set_aside.empty
    assert np.nansum(table.sites["all"].y) == len(days)


@pytest.mark.parametrize("zone", [None, "Pacific/Auckland"])
def test_strays_in_files_of_one_row(nights, zone):
    def taken(time, site="a"):
        table = nights(f"time,site,y\n{time},{site},1\n")
        assert len(table.sites) + len(table.set_aside) == 1
        return bool(table.sites)

    nights(csv(time=HOURS.repeat(2), site=["a", "b"] * 120, y=1), timezone=zone)
    assert not taken("2025-10-29 00:00")
    assert not taken("2025-10-29 00:00")  # the same file again proves nothing
    assert taken("2024-10-29 01:00")
    assert not taken("2025-10-29 02:00")  # and the true row has ended the doubt about the first
    assert taken("2025-10-29 03:00")  # so this is a site that has returned
    assert taken("2025-03-01 00:00", site="b")  # a site that is behind, and not beyond the clock


def test_rows_of_another_step_are_no_strays(nights):
    nights(csv(time=HOURS, y=Y))
    with pytest.raises(InputError, match="these rows come every month"):
        nights(csv(time=pd.date_range("2025-01-01", periods=6, freq="MS"), y=1))


@pytest.mark.parametrize("other", ["NORTH", "North.", "Ｎorth"])
def test_sites_spelt_nearly_alike_get_a_note(load, other):
    assert "spelt nearly alike" in load(f"time,site,y\n0,North,1\n1,North,2\n2,{other},3\n").notes[-1]


def test_sites_that_return_together_go_on(nights):
    nights(csv(time=HOURS, site="a", y=Y))
    assert list(nights("time,site,y\n2025-10-29 00:00,a,1\n2025-10-29 00:00,b,1\n").sites) == ["a", "b"]


BAD_ROWS = {
    "2024-10-24 02:00,a,ERR,1": "the cell in 'y' is not a number",
    "2024-10-24 02:00,a,1e163,1": "the cell in 'y' is beyond the limit of ±1e+100",
    "2024-10-24 02:00,a,3,ERR": "the cell in 'x' is not a number",
    "2024-13-45 02:00,a,3,1": "its time cannot be read",
    ",a,3,1": "it has no time",
    "2024-10-24 02:00,,3,1": "it has no site",
    "2024-10-24 02:00,a,3,1,5": "it has more cells than the header",
    "2024-10-24 02:00,a,3,1,5,6,7": "it has more cells than the header",
    '2024-10-24 02:00,a,"3,1': "it has a quotation mark out of place",
    '"2024-10-24 02:00,a,3,1': "it has a quotation mark out of place",
}


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_stops_the_run_or_is_set_aside(load, row):
    content = f"time,site,y,x\n2024-10-24 00:00,a,1,1\n\n2024-10-24 01:00,a,2,1\n{row}\n2024-10-24 03:00,a,4,1\n"
    with pytest.raises(InputError, match=r"^line 5.*--skip-bad-rows"):
        load(content, past=("x",))
    table = load(content, past=("x",), skip_bad_rows=True)
    assert_hourly(table, [1, 2, np.nan, 4], "a")
    assert_array_equal(table.sites["a"].covariates["x"], [1, 1, np.nan, 1])
    assert table.set_aside[["where", "reason"]].to_numpy().tolist() == [["line 5", BAD_ROWS[row]]]


@pytest.mark.parametrize(
    ("times", "flags"),
    [
        ("2024-03-10T00:00 2024-03-10T01:00 2024-03-10T02:00 2024-03-10T03:00", {"timezone": "America/New_York"}),
        ("2024-03-07 2024-03-08 2024-03-09 2024-03-11", {"every": "1B"}),
        ("2024-03-07T00:00Z 2024-03-07T01:00Z 2024-03-07T09:00 2024-03-07T02:00Z", {}),
    ],
)
def test_a_time_that_the_calendar_lacks(load, times, flags):
    content = csv(time=times.split(), y=[1, 2, 9, 3])
    with pytest.raises(InputError, match=r"^line 4.*--skip-bad-rows"):
        load(content, **flags)
    assert_array_equal(load(content, skip_bad_rows=True, **flags).sites["all"].y, [1, 2, 3])


def test_open_quotes_spoil_only_their_own_lines(load):
    content = 'time,y,remark\n0,1,"two\nlines"\n1,2,"open\n2,3,\n3,4,"open too\n4,5,"a,b"\n'
    table = load(content, every="1", skip_bad_rows=True)
    assert_array_equal(table.sites["all"].y, [1, np.nan, 3, np.nan, 5])
    assert table.set_aside["where"].tolist() == ["line 4", "line 6"]
    assert_array_equal(load('y\n1\n\n"2\n3\n', skip_bad_rows=True).sites["all"].y, [1, np.nan, np.nan, 3])


def test_a_bad_cell_keeps_its_step_and_its_neighbours(load):
    assert_array_equal(load("y\n1\nERR\n3\n", skip_bad_rows=True).sites["all"].y, [1, np.nan, 3])
    wide = load("time,a,b\n0,1,4\n1,ERR,5\n2,3,6\n", wide=True, skip_bad_rows=True)
    assert_array_equal([series.y for series in wide.sites.values()], [[1, np.nan, 3], [4, 5, 6]])
    assert wide.set_aside[["site", "time", "value"]].to_numpy().tolist() == [["a", "1", "ERR"]]


def test_skipping_is_not_advised_for_a_whole_file(load, nights):
    content = "time,y\n1st hour,1\n2nd hour,2\n3rd hour,3\n"
    with pytest.raises(InputError, match=r"--time-format '[^']*'$"):
        load(content)
    with pytest.raises(InputError, match="no row can be read"):
        load(content, skip_bad_rows=True)
    nights(csv(time=HOURS, y=Y))
    table = nights("time,y\nsoon,1\n", skip_bad_rows=True)
    assert (table.sites, len(table.set_aside)) == ({}, 1)


def test_a_value_beyond_the_limit_in_a_frame():
    with pytest.raises(InputError, match=r"row 2: 1e\+163 in 'y' is beyond the limit of ±1e\+100"):
        read(pd.DataFrame({"y": [1, 1e163, 1e100]}), Layout())


def test_a_layout_needs_no_reader():
    script = "import sys, flockcast.options.layout; print({'duckdb', 'pandas', 'python_calamine'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_command_remembers_between_nights(flockcast, tmp_path):
    def night(rows, *flags):
        (tmp_path / "night.csv").write_text("time,a,b,y\n" + "".join(f"{time},m,1,{y}\n" for time, y in rows))
        said = flockcast("run", tmp_path / "night.csv", "--state", tmp_path / "s", "--out", tmp_path / "o", *flags)
        return " ".join(said.split()), pd.read_csv(tmp_path / "o" / "latest.csv").cutoff[0]

    night([("01x03x24", 1), ("02x03x24", 7)], "--site", "a,b", "--time-format", "%dx%mx%y", "--fill", "last")
    said, cutoff = night([("03x03x25", 3)])
    assert ("Set aside 1 row" in said, cutoff) == (True, "2024-03-02")
    said, cutoff = night([("04x03x24", "ERR"), ("05x03x24", 5)], "--skip-bad-rows")
    assert ("3 steps, 0 of them missing" in said, cutoff) == (True, "2024-03-05")
    assert night([("01x06x24", 3)])[1] == "2024-03-05"
    assert night([("02x06x24", 3)])[1] == "2024-06-02"


def test_a_mistaken_flag_is_one_line(flockcast):
    assert "--fill" in flockcast("run", "table.csv", "--out", "out", "--fill", status=2)
