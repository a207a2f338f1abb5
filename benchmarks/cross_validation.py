"""What FlockForecast's cross-validation costs beside one fit, on made-up shops with a promotion."""

import time

import numpy as np
import pandas as pd

from flockcast.compat.nixtla import FlockForecast

SHOPS, DAYS, HORIZON, WINDOWS = 100, 730, 28, 20


def shops() -> pd.DataFrame:
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=DAYS)
    promo = rng.random((SHOPS, DAYS)) < 0.1
    usual = rng.lognormal(3, 1, (SHOPS, 1)) * (1 + 0.3 * np.sin(np.arange(DAYS) * 2 * np.pi / 7)) * (1 + promo)
    keys = {"unique_id": np.arange(SHOPS).repeat(DAYS), "ds": np.tile(days, SHOPS)}
    return pd.DataFrame(keys | {"y": rng.poisson(usual).ravel(), "promo": promo.ravel().astype(int)})


def seconds(call, *arguments, **keywords) -> float:
    start = time.process_time()
    call(*arguments, **keywords)
    return time.process_time() - start


def main() -> None:
    table, model = shops(), FlockForecast("D", HORIZON, threads=1)
    model.fit(table[: 2 * DAYS]).cross_validation(table[: 2 * DAYS], h=HORIZON)  # loads the kernels
    fit = seconds(model.fit, table)
    print(f"{SHOPS} shops of {DAYS} days, {HORIZON} ahead. One fit: {fit:.1f} processor-seconds")
    for step in (1, 7, HORIZON):
        cost = seconds(model.cross_validation, table, h=HORIZON, n_windows=WINDOWS, step_size=step, level=[80, 95])
        print(f"{WINDOWS} windows, {step} apart: {cost:.1f}, or {cost / fit:.2f} times the fit")


if __name__ == "__main__":
    main()
