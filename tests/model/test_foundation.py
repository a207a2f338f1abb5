"""Chronos-2 mixed into a forecast, with its real weights. They are downloaded by name, once."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from flockcast import Forecaster, InputError, load, run
from flockcast.model import foundation

NAME = "amazon/chronos-2"
LEVELS = [0.1, 0.5, 0.9]
FLAGS = {"target": "y", "known": ["price"], "horizon": 4, "seasons": [7], "quantiles": LEVELS, "report": False}
COLUMNS = ["forecast", "lower", "upper", "q0.1", "q0.5", "q0.9"]
needs_it = pytest.mark.usefixtures("weights")


@pytest.fixture(scope="module")
def weights():
    if not find_spec("chronos"):
        pytest.skip("the extra 'foundation' is not installed")
    from huggingface_hub import snapshot_download

    try:
        snapshot_download(NAME, allow_patterns=["config.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{NAME} cannot be downloaded: {error}")


def sales(rows=100):
    rng = np.random.default_rng(0)
    price = rng.uniform(1, 3, rows)
    y = 50 + 5 * np.sin(np.arange(rows) * 2 * np.pi / 7) - 8 * price + rng.normal(size=rows)
    return pd.DataFrame({"time": np.arange(rows), "y": y, "price": price})


def latest(table, **flags):
    """The last four rows give the coming prices."""
    coming = table.assign(y=table["y"].where(np.arange(len(table)) < len(table) - 4))
    return run(coming, **FLAGS | flags, score_from="last").latest[COLUMNS].to_numpy()


@needs_it
def test_the_forecast_is_a_weighted_mean_of_ours_and_two_of_the_makers_own_calls():
    table = sales()
    past, coming = table[:-4], table[-4:]
    question = {
        "target": past["y"].to_numpy(),
        "past_covariates": {"price": past["price"].to_numpy()},
        "future_covariates": {"price": coming["price"].to_numpy()},
    }
    predict = foundation.load(NAME)._pipeline.predict_quantiles
    (upright,), _ = predict([question], 4, [0.05, 0.95, *LEVELS])
    (negated,), _ = predict([question | {"target": -question["target"]}], 4, [0.95, 0.05, *LEVELS[::-1]])
    mixed = latest(table, foundation=NAME)
    assert mixed[:, 1:] == pytest.approx(0.3 * latest(table)[:, 1:] + 0.35 * (upright - negated)[0].numpy(), abs=0.01)

    model = Forecaster(4, [7], known=["price"], quantiles=LEVELS, foundation=NAME)
    model.learn_many(past, target="y", time="time")
    model = Forecaster.from_bytes(model.to_bytes())
    assert model.forecast_frame({"price": coming["price"]}).to_numpy() == pytest.approx(mixed, abs=0.01)


@needs_it
def test_a_backtest_sees_nothing_later_than_its_cutoff_and_resumes(tmp_path):
    table, flags = sales(), FLAGS | {"foundation": NAME}
    whole = run(table, **flags, score_from=90).forecasts.query("cutoff == 95")[COLUMNS].to_numpy()
    assert whole == pytest.approx(latest(table, foundation=NAME), abs=0.01)
    run(table[:60], **flags, score_from="last", state=tmp_path)
    assert latest(table[60:], state=tmp_path) == pytest.approx(whole, abs=0.01)


def shops(rows=100):
    table = sales(rows)
    return pd.concat([table.assign(site=name, y=np.roll(table["y"], shift)) for shift, name in enumerate("abc")])


@needs_it
def test_sites_are_read_together_only_at_one_cutoff_and_only_if_they_share():
    def of_a(table, **flags):
        made = run(table, **FLAGS | flags, foundation=NAME, score_from=92, interval=1000).forecasts
        return made.query("site == 'a' and cutoff == 92")[COLUMNS].to_numpy()

    table = shops().query("time <= 94")
    later = table.assign(y=table["y"].mask((table["site"] != "a") & (table["time"] > 92), 500.0))
    together, apart = of_a(table), of_a(table, graph="none")
    assert of_a(later) == pytest.approx(together, abs=1e-3)
    assert apart == pytest.approx(of_a(table.query("site == 'a'")), abs=1e-3)
    assert apart != pytest.approx(together, abs=0.02)


@needs_it
def test_a_saved_run_reads_its_sites_together_as_the_run_did(tmp_path):
    made = run(shops(), **FLAGS, foundation=NAME, score_from="last", state=tmp_path).latest
    saved = load(tmp_path)
    assert saved.forecast("b").to_numpy() == pytest.approx(made.query("site == 'b'")[COLUMNS].to_numpy(), abs=1e-3)
    dearer = saved.forecast("b", known={"price": [3.0] * 4})
    assert not np.allclose(dearer, saved.forecast("b"), atol=0.1)


@needs_it
def test_neither_the_unit_nor_a_loggers_code_matters():
    table, mixed = sales(), latest(sales(), foundation=NAME)
    assert (latest(table.assign(y=table["y"] * 1e40), foundation=NAME)) / 1e40 == pytest.approx(mixed, rel=0.01)
    table.loc[95, "y"] = -9999
    assert latest(table, foundation=NAME)[:, 0] == pytest.approx(mixed[:, 0], abs=3)


@needs_it
def test_a_category_and_a_flat_or_sparse_series():
    rng = np.random.default_rng(0)
    table = sales().assign(price=rng.choice(["high", "low"], 100))
    table["y"] = 10.0 * (table["price"] == "low") + rng.poisson(0.2, 100)
    mixed = latest(table, foundation=NAME)
    assert mixed[:, 0] == pytest.approx(10.0 * (table["price"][-4:] == "low"), abs=2)
    assert mixed.min() >= 0
    assert latest(sales().assign(y=7.0), foundation=NAME)[:, 0] == pytest.approx(7.0, rel=1e-3)


@needs_it
def test_the_quantiles_of_a_count_are_counts_in_any_unit():
    table = sales().assign(y=np.random.default_rng(0).poisson(3, 100))
    mixed = latest(table, foundation=NAME)
    assert (mixed[:, 3:] == mixed[:, 3:].round()).all()
    assert (mixed[:, 0] != mixed[:, 0].round()).all()
    scaled = latest(table.assign(y=table["y"] * 0.7), foundation=NAME)
    assert scaled[:, 3:] == pytest.approx(0.7 * mixed[:, 3:], abs=0.01)
    ours = 1 - foundation.WEIGHT  # of a count's band, which is rounded by less than one
    assert scaled[:, :3] == pytest.approx(0.7 * mixed[:, :3], abs=0.7 * ours)


@needs_it
def test_a_folder_is_a_model_and_one_that_cannot_be_had_is_one_line(tmp_path, flockcast):
    from huggingface_hub import snapshot_download

    assert latest(sales(), foundation=snapshot_download(NAME)) == pytest.approx(latest(sales(), foundation=NAME))
    sales().to_csv(tmp_path / "in.csv", index=False)
    for name in (tmp_path, tmp_path / "absent"):
        words = "run", tmp_path / "in.csv", "--target", "y", "--out", tmp_path / "out", "--foundation", name
        assert "cannot load the foundation model" in flockcast(*words, status=2)
    assert not (tmp_path / "out").exists()


def test_without_the_extra_it_says_which(monkeypatch):
    monkeypatch.setattr("flockcast.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs the extra 'foundation'"):
        Forecaster(foundation="a/model")


def test_nothing_else_imports_pytorch():
    code = (
        "import sys, flockcast.model.foundation, flockcast.batch.job; assert not {'torch', 'chronos'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
