"""Other futures for the known covariates, at one site, at a total, or site by site."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from flockcast import InputError, load, run

OPTIONS = {"known": "promo", "group": "brand", "total": True, "horizon": 3, "score_from": "last"}
PLAN = [1, 0, 1]


def sales(plan):
    """`late` is a step behind the others, and `new` has no readings. Brand x has the `plan`, and y no promotion."""
    rng, parts = np.random.default_rng(0), []
    for site, (brand, readings) in {"a": ("x", 80), "late": ("x", 79), "new": ("x", 0), "b": ("y", 80)}.items():
        promo = np.append(rng.integers(0, 2, 80), plan if brand == "x" else [0, 0, 0])
        y = np.where(np.arange(83) < readings, 50 + 30 * promo + rng.normal(size=83), np.nan)
        parts.append(pd.DataFrame({"site": site, "brand": brand, "time": range(83), "promo": promo, "y": y}))
    return pd.concat(parts)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    run(sales([0, 0, 0]), state=(folder := tmp_path_factory.mktemp("state")), **OPTIONS)
    return load(folder)


@pytest.mark.parametrize("quantiles", [None, [0.2]])
def test_it_gives_what_a_run_with_that_future_would_and_changes_nothing(saved, quantiles):
    before, planned = saved.latest, run(sales(PLAN), quantiles=quantiles, **OPTIONS).latest
    assert_frame_equal(saved.what_if(sales(PLAN).set_index(["site", "time"])[["promo"]], quantiles), planned)
    for name in ("total/brand=x", "new", "a"):
        made = saved.forecast(name, {"promo": PLAN}, quantiles)
        assert_allclose(made, planned.loc[planned["site"] == name, made.columns])
    assert saved.forecast("total", {"promo": PLAN})["forecast"].iloc[0] > saved.forecast()["forecast"].iloc[0] + 80
    assert_frame_equal(saved.latest, before)
    assert_frame_equal(saved.what_if(), before)


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        (sales(PLAN), "indexed by site and time"),
        (sales(PLAN).assign(site="c").set_index(["site", "time"]), "there is no site 'c'"),
        (sales(PLAN).set_index(["site", "time"])[["promo"]].add_suffix("s"), "did you mean 'promo'"),
    ],
)
def test_a_mistake_names_its_cause(saved, known, cause):
    with pytest.raises(InputError, match=cause):
        saved.what_if(known)
