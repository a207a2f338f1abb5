"""`flockcast regress`, from files and frames."""

import json
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from common import FLOCKCAST
from machines import SMALL, machines
from namespaces import ISOLATED, needs_namespaces
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from flockcast import InputError, regress
from flockcast.regression.intervals import Intervals
from flockcast.regression.scaler import Scaler

FLAGS = [word for name, value in SMALL.items() for word in (f"--{name}", str(value))]


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a) - np.asarray(b)) ** 2))


def test_windows_are_learnt_and_new_machines_predicted_within_their_bands(tmp_path, flockcast):
    new = machines(40, seed=1)
    table = pd.concat([machines(100), new.assign(life=np.nan)])
    table.to_csv(tmp_path / "in.csv", index=False)
    said = flockcast("regress", tmp_path / "in.csv", *FLAGS[:4], "--window", 8, "--out", tmp_path)
    made = pd.read_csv(tmp_path / "predictions.csv")
    assert list(made) == ["site", "sequence", "time", "actual", "prediction", "lower", "upper"]
    assert made[["sequence", "time"]].to_numpy().tolist() == table[["unit", "time"]].to_numpy().tolist()
    asked, overall = made[made["actual"].isna()], json.loads((tmp_path / "metrics.json").read_text())["overall"]
    assert rmse(asked["prediction"], new["life"]) == pytest.approx(overall["unseen_rmse"], rel=0.3)
    assert overall["unseen_rmse"] < overall["linear_rmse"] < 0.6 * overall["mean_rmse"]
    assert (
        0.82 < np.mean((asked["lower"].to_numpy() <= new["life"]) & (new["life"] <= asked["upper"].to_numpy())) < 0.98
    )
    assert overall["rmse"] == pytest.approx(overall["unseen_rmse"], rel=0.01)
    assert "Left out columns of text: 'plant'" in said


def test_the_error_on_unseen_sequences_is_not_fooled_by_rote():
    """Each sequence has a label of its own, and a signature that says nothing of any other's."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(10, 13)).repeat(80, axis=0), columns=["life", *"abcdefghijkl"])
    made, metrics, _ = regress(table.assign(unit=np.arange(800) // 80), **SMALL | {"networks": 3}, window=3)
    overall = metrics["overall"]
    assert overall["linear_rmse"] / 0.8 < overall["mean_rmse"] < min(overall["rmse"], overall["unseen_rmse"])
    assert overall["mean_rmse"] < rmse(*made.dropna()[["prediction", "actual"]].to_numpy().T)


def test_whole_sequences_of_any_length():
    rng = np.random.default_rng(0)
    lengths = np.concatenate([[1, 500], rng.integers(1, 40, 600)])
    table = pd.DataFrame({"unit": np.arange(len(lengths)).repeat(lengths), "x": rng.normal(size=lengths.sum())})
    table["life"] = 3 * table["x"] + table.groupby("unit")["x"].shift().fillna(0)
    made, metrics, _ = regress(table, **SMALL)
    assert made["actual"].tolist() == table.groupby("unit")["life"].last().tolist()
    assert made["time"].tolist() == (lengths - 1).tolist()
    assert metrics["overall"]["rmse"] < 0.6 * metrics["overall"]["linear_rmse"]
    with pytest.raises(InputError, match="'7' has 10,001 rows, and the limit is 10,000"):
        regress(pd.DataFrame({"unit": 7, "x": np.arange(10_001), "life": 1.0}), **SMALL)


def test_a_curve_is_learnt_beside_a_slow_input_in_long_sequences():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"unit": np.arange(600).repeat(200), "slow": rng.normal(size=600).repeat(200)})
    table["quick"] = rng.normal(size=len(table))
    overall = regress(table.assign(life=table["slow"] + table["quick"] ** 2), **SMALL | {"hidden": 4}).metrics[
        "overall"
    ]
    assert overall["rmse"] < 0.8 * overall["linear_rmse"]


def test_an_example_is_predicted_before_its_label_is_seen():
    table = machines(20)
    changed = table.assign(life=np.where(table.index < 400, table["life"], 99.0))
    one, other = (regress(rows, **SMALL, window=4, in_order=True).predictions for rows in (table, changed))
    assert_frame_equal(one.drop(columns="actual")[:401], other.drop(columns="actual")[:401], check_exact=True)


def test_two_runs_equal_one(tmp_path, trainer):
    """They are cut within a sequence and within a round."""
    table = machines(33 if trainer == "ekf" else 6, plants=3).sort_values("time", kind="stable")
    table = table.assign(turn=table.groupby("plant").cumcount()).sort_values(["turn", "plant"]).drop(columns="turn")
    table.loc[table.index[::7], "wear"] = np.nan
    flags, cut = SMALL | {"window": 4, "site": "plant", "in_order": True, "trainer": trainer}, 4 * len(table) // 5 + 1
    regress(table, **flags, out=tmp_path / "one", report=False, threads=2)
    regress(table[:cut], **flags, state=tmp_path / "state", out=tmp_path / "two", report=False)
    regress(table[cut:], in_order=True, state=tmp_path / "state", out=tmp_path / "two", report=False)
    for name in ("predictions.csv", "metrics.json"):
        assert (tmp_path / "two" / name).read_bytes() == (tmp_path / "one" / name).read_bytes()


def test_a_saved_model_predicts_a_later_file_and_learns_nothing_twice(tmp_path):
    old, new, folders = (
        machines(12),
        machines(2, seed=1),
        {"state": tmp_path / "state", "out": tmp_path, "report": False},
    )
    together = regress(pd.concat([old, new.assign(life=np.nan)]), **SMALL, window=4).predictions
    regress(old, **SMALL, window=4, **folders)
    for _ in range(2):
        later = regress(pd.concat([old, new.assign(life=np.nan)]), **folders)
        assert later.predictions["prediction"].tolist() == together["prediction"][len(old) :].tolist()
    assert f"an earlier run has learnt: {len(old)}." in " ".join(later.notes)
    assert len(regress(new, **folders).predictions.dropna()) == len(new)  # the labels have come
    assert pd.read_csv(tmp_path / "predictions.csv")["actual"].tolist() == [*old["life"], *new["life"]]
    with pytest.raises(InputError, match="window= differs from the saved state"):
        regress(new, window=5, **folders)


def test_an_example_at_midnight_is_listed_once_however_its_time_was_written(tmp_path):
    def dated(table):
        return table.assign(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(12 * table["time"], "h"))

    old, new, folders = dated(machines(4)), dated(machines(1, seed=1)), {"state": tmp_path / "state", "out": tmp_path}
    regress(old, **SMALL, window=4, **folders, report=False)
    regress(new[:1].assign(life=np.nan), **folders, report=False)
    regress(new, **folders, report=False)
    assert pd.read_csv(tmp_path / "predictions.csv")["actual"].tolist() == [*old["life"], *new["life"]]


def test_a_plant_with_few_machines_gains_from_the_ring():
    table, new = machines(60, plants=2), machines(20, seed=1).assign(plant="small")
    table = pd.concat([table, machines(1, seed=2).assign(plant="small"), new.assign(life=np.nan)])
    ring, alone = (
        rmse(
            regress(table, **SMALL, window=8, site="plant", graph=graph).predictions["prediction"][-len(new) :],
            new["life"],
        )
        for graph in ("ring", "none")
    )
    assert ring < 0.9 * alone


def test_a_site_with_no_label_is_predicted_by_a_neighbour_or_not_at_all():
    table = pd.concat([machines(6), machines(1, seed=1).assign(plant="new", life=np.nan)])
    linked, alone = (regress(table, **SMALL, window=2, site="plant", graph=graph) for graph in ("ring", "none"))
    assert linked.predictions["prediction"].isna().sum() == 1  # the first that was learnt
    assert linked.predictions.query("site == 'new'")["prediction"].notna().all()
    assert "those of 'p0' predict for it" in linked.notes[-1]
    assert alone.predictions.query("site == 'new'")["prediction"].isna().all()


def test_a_table_as_it_is_really_saved_gives_the_clean_ones_result(tmp_path):
    table = machines(5).drop(columns="plant")
    table["time"] = pd.Timestamp("2024-01-13") + pd.to_timedelta(table["time"], "D")
    table.loc[3, "wear"] = np.nan
    messy = pd.concat([table, table[:2]]).sample(frac=1, random_state=0).assign(remark="fine")
    messy.to_csv(tmp_path / "in.csv", sep=";", decimal=",", na_rep="n/a", date_format="%d.%m.%Y", encoding="utf-8-sig")
    with closing(sqlite3.connect(tmp_path / "in.db")) as database:
        table.to_sql("rows", database, index=False)
    held = table.assign(wear=table["wear"].ffill())
    sources = (held, None), (tmp_path / "in.csv", None), (f"sqlite:///{tmp_path}/in.db", "select * from rows")
    clean, *others = (
        regress(source, query=query, **SMALL, window=3).predictions.sort_values(["sequence", "time"])
        for source, query in sources
    )
    for other in others:
        assert_array_equal(other["prediction"], clean["prediction"])


def test_a_text_input_is_a_category_and_a_name_stays_text(tmp_path):
    kinds = np.random.default_rng(0).choice(["a", "b", "c"], 300)
    table = pd.DataFrame({"unit": [f"=A{n}" for n in range(300)], "kind": kinds, "life": 5.0 * (kinds == "b")})
    assert regress(table, **SMALL, inputs=["kind"], out=tmp_path, report=False).metrics["overall"]["rmse"] < 0.2
    assert pd.read_csv(tmp_path / "predictions.csv")["sequence"][0] == "'=A0"


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        ("a,1,2,3\n", ["--inputs", "z"], "--inputs 'z' is not a column"),
        ("a,1,2,3\n", ["--inputs", "life"], "'life' is used twice"),
        ("a,1,2,3\n", ["--window", "0"], "--window must be a whole number"),
        ("a,1,2,3\n", ["--pooling", "sum"], "--pooling must be"),
        ("a,1,2,\n", [], "'life' has no values"),
        ("a,1,ok,3\n", [], "no column of numbers"),
        ("a,1,2,3\n,2,2,3\n", [], "line 3: 'unit' is empty"),
        ("a,1,2,3\na,2,2,3\na,3,oops,3\n", [], "line 4: 'oops' in 'x' is not a number"),
        ("a,1,2,3\na,1,4,3\n", [], "line 2 and line 3 give 'x' two values, 2.0 and 4.0, for sequence 'a' at 1"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, flockcast, rows, flags, cause):
    (tmp_path / "in.csv").write_text("unit,time,x,life\n" + rows)
    folders = "--out", tmp_path / "out", "--state", tmp_path / "state"
    assert cause in flockcast("regress", tmp_path / "in.csv", *FLAGS, *flags, *folders, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_intervals_follow_the_size_of_the_errors():
    rng, intervals = np.random.default_rng(0), Intervals(0.9)
    predictions = rng.uniform(1, 10, 6000)
    labels = predictions * rng.normal(1, 0.1, 6000)
    (bands,) = intervals.learn(predictions[None], predictions, labels, np.arange(6000))
    inside = (bands.lower <= labels) & (labels <= bands.upper)
    assert [inside[predictions < 3].mean(), inside[predictions > 8].mean()] == pytest.approx([0.9, 0.9], abs=0.035)


def test_neighbours_agree_on_a_scale_unless_their_units_differ():
    scaler = Scaler(1)
    scaler(np.random.default_rng(0).normal(size=(500, 1, 1)), np.ones(500, int), np.linspace(0, 1, 500)[:, None])
    before = scaler.moments()
    scaler.approach([before + np.array([[0.2, 30.0, 0.0], [0.0, 0.0, 0.0]]), np.full_like(before, np.nan)])
    assert scaler.moments() - before == pytest.approx(np.array([[0.1, 0.0, 0.0], [0.0, 0.0, 0.0]]))


@needs_namespaces
@pytest.mark.slow
def test_ray_equals_a_local_run(tmp_path, flockcast):
    pd.concat([machines(30, plants=2), machines(1, seed=1).assign(life=None)]).to_csv(tmp_path / "in.csv", index=False)
    words = "regress", tmp_path / "in.csv", *FLAGS, "--window", "4", "--site", "plant", "--no-report", "--out"
    flockcast(*words, tmp_path / "local")
    subprocess.run([*ISOLATED, *FLOCKCAST, *words, tmp_path / "ray", "--engine", "ray"], check=True, timeout=300)
    assert (tmp_path / "ray/predictions.csv").read_bytes() == (tmp_path / "local/predictions.csv").read_bytes()


def test_a_sum_of_rows_with_no_label_is_no_label():
    table = pd.concat([machines(3), machines(1, seed=1).assign(life=np.nan)])
    made = regress(pd.concat([table, table[:1]]), window=4, duplicates="sum", **SMALL).predictions
    assert_array_equal(made["actual"].isna(), table["life"].isna())
