"""A site that is carried over to a longer horizon has lost nothing that its near steps depend on."""

import numpy as np
import pandas as pd
import pytest

from flockcast import run

HOURS = pd.date_range("2024-03-04", periods=5 * 168, freq="h", tz="Europe/Paris")  # through a change of the clocks


def upstream_gauge(rng):
    gauge = 100 + rng.normal(size=len(HOURS) + 12).cumsum()
    return {"gauge": gauge[12:], "y": gauge[:-12] + rng.normal(0, 0.1, len(HOURS))}, {"past": "gauge"}


def weekly_backup(rng):
    return {"y": 10 + rng.normal(0, 0.1, len(HOURS)) + 8 * ((HOURS.day_of_week == 6) & (HOURS.hour == 22))}, {}


@pytest.mark.parametrize("kind", [upstream_gauge, weekly_backup])
def test_the_near_steps_stay_as_they_were(kind, tmp_path):
    columns, flags = kind(np.random.default_rng(0))
    table = pd.DataFrame({"time": HOURS} | columns)[:-5]
    options = flags | {"target": "y", "lateness": 0, "score_from": "last"}
    run(table[:-1], horizon=6, state=tmp_path, **options)
    grown, whole = run(table[-1:], horizon=24, state=tmp_path, **options), run(table, horizon=6, **options)
    np.testing.assert_allclose(grown.latest["forecast"][:6], whole.latest["forecast"], atol=0.3)
