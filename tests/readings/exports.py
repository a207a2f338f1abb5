"""An hourly series, for the tests of reading tables to spell in their many ways."""

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

HOURS = pd.date_range("2024-10-24", periods=120, freq="h")
Y = np.random.default_rng(0).normal(50, 9, 120).round(2)


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False, lineterminator="\n")


def assert_hourly(table, y=Y, site="all", first="2024-10-24T00:00:00"):
    assert table.calendar.labels([table.sites[site].start]) == [first]
    assert table.calendar.seasons() == (24, 168)
    assert_array_equal(table.sites[site].y, y)
