"""--known-file with no --issued, which equals a table that has those values. And columns that have no part."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flockcast import InputError, run

OPTIONS = {"known": ["price", "event"], "horizon": 3}
DAYS = pd.date_range("2024-01-01", periods=43)
RNG = np.random.default_rng(0)
WHOLE = pd.DataFrame(
    {
        "time": DAYS.repeat(2),
        "site": ["a", "b"] * len(DAYS),
        "price": RNG.integers(1, 5, 2 * len(DAYS)).astype(float),
        "event": RNG.choice(["none", "fair"], len(DAYS)).repeat(2),
        "y": np.append(RNG.normal(50, 5, 80), [np.nan] * 6),
    }
)
PAST, PLAN = WHOLE[:80], WHOLE.drop(columns="y")


@pytest.mark.parametrize(
    ("table", "plan"),
    [
        (PAST, PLAN[80:]),
        (PAST, PLAN.assign(price=PLAN["price"].mask(PLAN.index < 80, 9.0))),
        (PAST.drop(columns=["price", "event"]), pd.concat([PLAN, PLAN[:1].assign(site="other")])),
        (WHOLE.drop(columns="event"), PLAN[["time", "event"]]),
    ],
    ids=["the future", "what came stands", "all the values", "one plan for all sites"],
)
def test_it_equals_one_table(table, plan):
    assert_frame_equal(run(table, known_file=plan, **OPTIONS).forecasts, run(WHOLE, **OPTIONS).forecasts)


def test_a_later_nights_plan_revises_the_future_and_not_what_came(tmp_path):
    old = PLAN.assign(price=9.0)
    old.assign(time=old["time"].dt.strftime("%d %b %Y")).to_csv(tmp_path / "plan.csv", index=False)
    run(PAST[:70], known_file=tmp_path / "plan.csv", state=tmp_path, **OPTIONS)
    latest = run(PAST[70:], known_file=pd.concat([old[:80], PLAN[80:]]), state=tmp_path).latest
    assert_frame_equal(latest, run(WHOLE, **OPTIONS).latest)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (PLAN.drop(columns="site"), "row .* gives 'price' a second value for its time; .* with issued="),
        (PLAN.assign(price="low"), "in known_file=: .*'price'"),
        (PLAN.drop(columns="time"), "in known_file=: time='time' is not a column"),
    ],
)
def test_a_plan_that_cannot_be_used_is_refused(plan, cause):
    with pytest.raises(InputError, match=cause):
        run(PAST, known_file=plan, **OPTIONS)


def test_columns_that_were_not_used_are_named():
    notes = run(PAST.reset_index().assign(region="x"), group="region").notes
    assert "Columns that were not used: 'price', 'event'." in " ".join(notes)
    assert "not used" not in " ".join(run(PAST, **OPTIONS).notes)
