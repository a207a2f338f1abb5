"""--format parquet, read back by pandas and pyarrow."""

import shutil

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run
from flockcast.batch.store import Store
from flockcast.batch.writing import parts

HOURS = pd.date_range("2024-10-25 12:00", periods=60, freq="h", tz="UTC")  # the clocks go back within them
ROWS = pd.DataFrame(
    {"time": HOURS.repeat(2), "site": ["007", "=a,b"] * 60, "y": np.random.default_rng(0).normal(50, 1, 120)}
)
ROWS.loc[100, "y"] = -9999
OPTIONS = {"horizon": 2, "quantiles": [0.9], "sum_over": [2], "report": False, "graph": "none"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def night(rows, **options):
    return run(rows, **{"state": "state", "out": "out"} | OPTIONS | options)


def written(name="forecasts"):
    """Less `actual`, which is empty past the end of each night."""
    return pd.read_parquet(f"out/{name}.parquet").drop(columns="actual")


@pytest.mark.parametrize(
    "times",
    [HOURS.tz_convert("Europe/Berlin"), HOURS.tz_convert("+05:30"), HOURS.tz_localize(None), pd.RangeIndex(60)],
)
def test_the_files_are_the_frames(times, monkeypatch):
    monkeypatch.setattr(parts, "PART_ROWS", 50)
    for _ in range(2):
        result = night(ROWS.assign(time=times.repeat(2)), state=None, format="parquet")
    for name in ("forecasts", "latest", "sums", "alerts", "episodes"):
        found, expected = pd.read_parquet(f"out/{name}.parquet"), getattr(result, name)
        assert len(found) and list(found) == list(expected)
        assert_frame_equal(found, expected, check_dtype=False)
    assert str(written()["time"][0]) == str(times[1])


def test_nights_append_each_row_once_whatever_fails(tmp_path, monkeypatch):
    night(ROWS[:40], format="parquet")
    assert written("alerts").empty
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "commit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        patch.setattr(parts.Parts, "cut", lambda *_: None)  # as when it is killed
        night(ROWS[:80])
    for _ in range(2):
        night(ROWS)
    whole = run(ROWS, **OPTIONS)
    for name in ("forecasts", "alerts"):
        assert_frame_equal(written(name), getattr(whole, name).drop(columns="actual"), check_dtype=False)
    assert_frame_equal(pd.read_parquet("out/latest.parquet"), load("state").latest, check_dtype=False)
    assert not [*tmp_path.glob("out/*.csv"), *tmp_path.glob("out/*.1.*")]


def test_a_history_that_is_not_the_state_s_own_is_kept(tmp_path):
    (tmp_path / "out").mkdir()
    ROWS.to_parquet("out/alerts.parquet")
    night(ROWS[:40], format="parquet")
    assert len(pd.read_parquet("out/alerts.1.parquet")) == len(ROWS)
    shutil.copytree("state", "older")
    night(ROWS[:80])
    night(ROWS[:60], state="older")
    assert (len(written()), len(written("forecasts.1"))) == (120, 160)
    night(ROWS, state="older", quantiles=[0.5])
    assert "q0.5" in written() and "q0.9" in written("forecasts.2")


def test_rows_set_aside_are_listed_once_and_a_new_format_leaves_nothing_stale(tmp_path):
    rows = ROWS.astype({"y": object})
    rows.loc[[5, 70], "y"] = "ERR"
    night(rows[:10], skip_bad_rows=True)
    for end in (40, 120):
        night(rows[:end], format="parquet")
    assert pd.read_parquet("out/set-aside.parquet")["value"].tolist() == ["ERR"] * 2
    assert not (tmp_path / "out/latest.csv").exists() and (tmp_path / "out/forecasts.csv").exists()


def test_results_never_join_their_own_input(tmp_path, flockcast):
    ROWS.to_parquet("rows", partition_cols=["site"])
    with pytest.raises(InputError, match="part of the input"):
        run("rows", out="rows/out", format="parquet")
    assert "--format must be" in flockcast("run", "rows", "--out", "out", "--format", "orc", status=2)
    assert "latest.parquet" in flockcast("run", "rows", "--out", "out", "--format", "parquet", "--no-report")
