"""Times keep their local day, whether Parquet holds them in UTC or the clocks change after the first night."""

import base64

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

from flockcast import run
from flockcast.readings.tables import Layout, arrow_schema, read


def days(zone, every="D"):
    times = pd.date_range("2024-03-01", "2024-04-20", freq=every, tz=zone)
    return pd.DataFrame({"time": times, "y": 100.0 + 50 * (times.day_of_week == 5)})


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Paris", "UTC", "+05:30"])
def test_parquet_keeps_its_zone(tmp_path, zone):
    table, path = days(zone).assign(made=pd.Timestamp("2024-01-01"), Japan="text"), tmp_path / "table.parquet"
    expected = read(table, Layout(target="y"))
    for write in [table.to_parquet] + [lambda path: pl.from_pandas(table).write_parquet(path)] * (zone[0] != "+"):
        write(path)
        found = read(path, Layout(target="y"))
        assert (found.calendar, found.notes) == (expected.calendar, expected.notes)
    assert read(path, Layout(target="y", timezone="America/Lima")).calendar.zone == "America/Lima"


def test_a_damaged_schema_raises_nothing(tmp_path):
    days("Asia/Tokyo").to_parquet(path := tmp_path / "table.parquet")
    schema, rng = base64.b64decode(pq.read_metadata(path).metadata[b"ARROW:schema"]), np.random.default_rng(0)
    assert arrow_schema.zones(base64.b64encode(schema)) == {"time": "Asia/Tokyo"}
    for at in range(len(schema)):
        for damaged in (schema[:at], schema[:at] + rng.bytes(2) + schema[at + 2 :]):
            assert len(arrow_schema.zones(base64.b64encode(damaged))) <= 2


@pytest.mark.parametrize(
    ("zone", "every", "exported"),
    [("Europe/Paris", "D", None), ("Europe/London", "6h", None), ("Europe/Paris", "D", "UTC")],
)
def test_days_stay_local_when_the_clocks_change_after_the_first_night(tmp_path, zone, every, exported):
    table, flags = days(zone, every), {"every": "1d", "duplicates": "sum"}
    nights = [table[table["time"].dt.day_of_year.between(*own)] for own in ((0, 80), (81, 95), (96, 200))]
    if exported:  # the same instants by another clock, which is no change of the clocks
        table, nights = table[:30], [table[:20], table[20:30].assign(time=table["time"].dt.tz_convert(exported))]
    for night in nights:
        night.to_csv(tmp_path / "night.csv", index=False)
        result = run(tmp_path / "night.csv", state=tmp_path / "state", **flags)
    assert any("The offset has changed" in note for note in result.notes)
    whole = run(table.assign(time=table["time"].dt.tz_localize(None)), **flags)
    assert_frame_equal(result.latest[["forecast", "upper"]], whole.latest[["forecast", "upper"]], rtol=1e-6)


@pytest.mark.parametrize("every", ["1h", "15min"])
def test_hours_labelled_by_their_end_are_recognised_in_autumn_alone(every):
    starts = pd.date_range("2024-10-26", "2024-10-28", freq=every, tz="Europe/Paris")
    table = pd.DataFrame({"time": starts.tz_localize(None) + pd.Timedelta(every), "y": np.arange(len(starts))})
    found = read(table, Layout(timezone="Europe/Paris"))
    assert found.sites["all"].y.tolist() == table["y"].tolist()
