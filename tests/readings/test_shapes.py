"""Tables in the shapes that offices, laboratories, tills and weather services give them."""

import json
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from flockcast import InputError
from flockcast.options.model import Options
from flockcast.readings.recent import Recent
from flockcast.readings.tables import Layout, read
from flockcast.sharing.graph import absent_ends, site_places


def readings(table):
    return {name: series.y.tolist() for name, series in table.sites.items()}


def first_time(table):
    return table.calendar.labels([min(series.start for series in table.sites.values())])[0]


@pytest.mark.parametrize(
    ("periods", "first"),
    [
        ("1995,1996,1997,1998", 1995),
        ("1995 [YR1995],1996 [YR1996],1997 [YR1997],1998 [YR1998]", 1995),
        ("2023-Q4,2024-Q1,2024-Q2,2024-Q3", "2023-10-01"),
        ("2024M01,2024M02,2024M03,2024M04", "2024-01-01"),
        ("Jan 2024,Feb 2024,Mar 2024,Apr 2024", "2024-01-01"),
        ("1/22/20,1/23/20,1/24/20,1/25/20", "2020-01-22"),
    ],
)
def test_columns_named_as_periods_are_times(load, periods, first):
    table = load(f'"Source","Made up",\n\nunit,country,{periods},\nkWh,North,1,2,3,4,\nkWh,South,5,6,7,8,\n')
    assert readings(table) == {"North": [1, 2, 3, 4], "South": [5, 6, 7, 8]}
    assert first_time(table) == first


def test_periods_may_need_two_columns_to_name_a_site_and_go_on_a_year_at_a_time(nights):
    rows = ["N,gas", "N,oil", "S,gas"]
    nights("land,fuel,2001,2002,2003,2004\n" + "".join(f"{row},1,2,3,4\n" for row in rows))
    table = nights("land,fuel,2005\n" + "".join(f"{row},5\n" for row in rows))
    assert readings(table) == {"N/gas": [5], "N/oil": [5], "S/gas": [5]}


def test_a_bound_is_read_as_half_of_it(load):
    table = load('time,y,age\n1,18,<5\n2,<1,<5\n3,"< 0.5",5-9\n', past=("age",))
    assert readings(table) == {"all": [18, 0.5, 0.25]} and table.layout.categories == ("age",)
    assert any("half their bound: 2" in note for note in table.notes)
    assert_array_equal(load("time,y\n1,0.5\n2,<1\n3,2\n", missing=("<1",)).sites["all"].y, [0.5, np.nan, 2])


@pytest.mark.parametrize("above", ["latitude,longitude,zone\n50.0,10.0,GMT", "station,height\nAlpha,220"])
def test_a_small_table_above_the_main_one_is_skipped(load, above):
    table = load(f"{above}\n\ntime,heat (°C)\n" + "".join(f"2024-05-0{day},{day}\n" for day in range(1, 6)))
    assert readings(table) == {"all": [1, 2, 3, 4, 5]}


def test_a_no_break_space_makes_no_second_site(load):
    table = load("time,site,y\n1,Main Street,1\n2,Main\u00a0Street,2\n3,Main\u202fStreet\u200b,3\n")
    assert readings(table) == {"Main Street": [1, 2, 3]}


@pytest.mark.parametrize("saved", [["A\u00a0B"], ["A B", "A\u00a0B"]])
def test_saved_sites_keep_their_names(load, saved):
    first = load("time,site,y\n1,x,1\n2,x,2\n")
    later = pd.DataFrame({"time": [3, 4], "site": ["A B", "A\u00a0B"], "y": 1})
    assert list(read(later, first.layout, first.calendar, Recent.beginning(dict.fromkeys(saved, 2), {})).sites) == saved


def test_several_issues_for_one_time_get_advice_that_leads_to_issued(load):
    text = "time,made,y,temp\n" + "".join(
        f"2024-05-0{day},2024-05-0{day - lead},{day},{lead}\n" for day in range(3, 9) for lead in (1, 2)
    )
    with pytest.raises(InputError, match=r"--known-file .* --issued 'made'") as caught:
        load(text, target="y", known=("temp",))
    assert "--duplicates" not in str(caught.value)
    assert len(load(text, known=("temp",), issued="made").issues[""].ticks) == 12


@pytest.mark.parametrize("kind", ["parquet", "json", "frame"])
def test_a_decimal_comma_applies_only_to_text(tmp_path, kind):
    rows = [{"time": 1, "y": 1.234, "x": "1,5"}, {"time": 2, "y": 2.5, "x": "1.000"}]
    mixed = [*rows, {"time": 3, "y": "3,5", "x": 0.125}]
    source = tmp_path / "table"
    if kind == "parquet":
        pd.DataFrame([*rows, {"time": 3, "y": 3.5, "x": "0,125"}]).to_parquet(source)
    elif kind == "json":
        source.write_text(json.dumps(mixed))
    else:
        source = pd.DataFrame(mixed)
    series = read(source, Layout(decimal=",", past=("x",))).sites["all"]
    assert (series.y.tolist(), series.covariates["x"].tolist()) == ([1.234, 2.5, 3.5], [1.5, 1000, 0.125])


def test_a_long_json_array_on_one_line(load):
    text = pd.DataFrame({"time": range(70_000), "y": 1.5}).to_json(orient="records")
    assert len(text) > 1.4e6 and load(text).sites["all"].y.sum() == 105_000


@pytest.mark.parametrize("style", ["h:mm", "[h]:mm"])
def test_a_workbook_s_24_00_is_the_next_midnight(tmp_path, style):
    book = openpyxl.Workbook()
    book.active.append(["date", "time", "y"])
    for y, (day, hour) in enumerate([(1, 22), (1, 23), (1, 24), (2, 1)]):
        book.active.append([date(2024, 1, day), hour / 24, y])
        book.active.cell(y + 2, 2).number_format = style
    book.save(tmp_path / "book.xlsx")
    assert readings(read(tmp_path / "book.xlsx", Layout())) == {"all": [0, 1, 2, 3]}


SALES = """time,site,y,price
2024-01-01 09:12,a,1,2
2024-01-01 09:12,a,1,2
2024-01-01 23:40,a,3,5
2024-01-03 13:05,a,2,2
2024-01-02 17:31,b,4,1
2024-01-05 08:02,b,1,1
"""


def test_transactions_are_added_up_and_zero_runs_on(load):
    table = load(SALES, duplicates="sum", fill="0", every="1d", past=("price",))
    assert readings(table) == {"a": [5, 0, 2, 0, 0], "b": [4, 0, 0, 1]}
    assert table.sites["a"].covariates["price"][0] == 3 and first_time(table) == "2024-01-01"
    assert len(load(SALES, duplicates="max", fill="0", every="1d").sites["a"].y) < 5
    with pytest.raises(InputError, match="--every 1d"):
        load(SALES, duplicates="sum")


def test_an_item_that_is_absent_from_a_night_s_file_sold_nothing(nights):
    nights(SALES, duplicates="sum", fill="0", every="1d")
    assert readings(nights("time,site,y\n2024-01-07 19:00,b,2\n")) == {"a": [0, 0], "b": [0, 2]}


def test_rare_sales_do_not_hide_the_step(load):
    days = pd.date_range("2024-01-01", periods=60)
    text = "time,site,y\n" + "".join(f"{day:%F},s{number % 7},1\n" for number, day in enumerate(days))
    assert load(text, duplicates="sum").calendar.describe() == "every day"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"group": ("brand",)}, "line 2 and line 4 put the site 'a' in two groups of 'brand', 'X' and 'Y'"),
        ({"censored": "stock"}, "line 3: --censored 'stock' is 7"),
        ({"compare": "stock", "known": ("stock",)}, "'stock' is used twice"),
        ({"issued": "made", "known": ("stock",)}, "give --known-file too"),
    ],
)
def test_a_column_that_cannot_serve_is_named(load, flags, cause):
    with pytest.raises(InputError, match=cause):
        load("time,site,y,brand,stock\n1,a,1,X,0\n2,a,1,,7\n3,a,1,Y,1\n", **flags)


def test_a_header_that_starts_as_parquet_does_is_text(load):
    table = load("PAR1,PAR2,time\n5,50,1\n6,60,2\n", wide=True)
    assert {name: series.y.tolist() for name, series in table.sites.items()} == {"PAR1": [5, 6], "PAR2": [50, 60]}


@pytest.mark.parametrize("site", ["Main Street", "Main\u00a0Street"], ids=["from a cell", "from a wide header"])
def test_an_edge_finds_its_site_despite_a_no_break_space(site):
    options = Options(graph=[("Main\u00a0Street", "Park")])
    assert not absent_ends(options, [site, "Park"])
    assert list(site_places(options, [site, "Park"])["Park"].neighbours) == [site]
