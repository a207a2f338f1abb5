"""Under NUMBA_DISABLE_JIT=1 the model runs as plain Python, and forecasts as it does compiled."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from flockcast import Forecaster


def forecasts():
    """A week's cycle, a promotion, a holiday and a missing reading."""
    rng, made = np.random.default_rng(0), []
    model = Forecaster(3, hidden=2, known=["promotion"], holidays="DE", sum_over=[2])
    for row, time in enumerate(pd.date_range("2023-12-10", periods=24)):
        promotion = float(row % 5 == 0)
        y = 100 + 10 * (time.day_of_week > 4) + 15 * promotion + rng.normal()
        model.learn_one(np.nan if row == 12 else y, {"promotion": promotion}, time)
        if row % 8 == 7:
            made += np.ravel(model.forecast({"promotion": [0, 1, 0]})).tolist()
    return made + model.sums({"promotion": [0, 1, 0]})[["forecast", "lower", "upper"]].to_numpy().ravel().tolist()


def test_plain_python_forecasts_as_compiled_code_does():
    plain = subprocess.check_output([sys.executable, __file__], env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert_allclose(json.loads(plain), forecasts(), rtol=1e-3)


if __name__ == "__main__":
    print(json.dumps(forecasts()))
