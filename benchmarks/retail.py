"""From forecasts to orders: daily sales of 118 kinds of pasta beside LightGBM, and the bands of sums and totals.

python benchmarks/retail.py [pasta] [stock_outs]

`python benchmarks/retail.py peer` fits LightGBM again, which takes minutes, and rewrites retail.json.
"""

import json
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from common import data_folder, run_sections, show

import flockcast

PEER = Path(__file__).with_name("retail.json")
HORIZON, WEEKS, SUMS, ITEMS = 28, 48, (7, 28), 118


def read_pasta():
    """A day with no rows is one on which the shop was closed."""
    sales = duckdb.read_parquet(str(data_folder() / "board/pasta_promotions.parquet")).df()
    days = pd.date_range(sales["time"].min(), sales["time"].max())
    index = pd.MultiIndex.from_product([sorted(set(sales["site"])), days], names=["site", "time"])
    table = sales.set_index(["site", "time"])[["y", "promo"]].reindex(index).reset_index()
    return table.assign(closed=table["y"].isna() * 1, brand=table["site"].str[:2]).fillna(0)


def cutoffs(table):
    """Weekly, over the last year."""
    return pd.date_range(end=table["time"].max() - pd.Timedelta(days=HORIZON), periods=WEEKS, freq="7D")


def score(made):
    """`made` has site, cutoff, step, actual, forecast and q0.9."""
    assert len(made) == ITEMS * WEEKS * HORIZON and np.isfinite(made[["actual", "forecast", "q0.9"]]).all(axis=None)
    error, over = made["forecast"] - made["actual"], made["actual"] - made["q0.9"]
    sums = {days: error[made["step"] <= days].groupby([made["site"], made["cutoff"]]).sum() for days in SUMS}
    return {
        "wape": error.abs().sum() / made["actual"].sum(),
        "rmse": (error**2).mean() ** 0.5,
        "pinball0.9": np.maximum(0.9 * over, -0.1 * over).mean(),
        **{f"sum{days}": (errors**2).mean() ** 0.5 for days, errors in sums.items()},
    }


def coverage(rows):
    return float(rows["actual"].between(rows["lower"], rows["upper"]).mean())


def pasta():
    table, theirs, rows = read_pasta(), json.loads(PEER.read_text()), []
    tested = cutoffs(table)
    options = {"target": "y", "known": "promo,closed", "horizon": HORIZON, "quantiles": [0.9], "sum_over": SUMS}
    for name, flags in {"one ring": {}, "--group brand": {"group": "brand", "total": True}}.items():
        result = flockcast.run(table, cutoffs=7, score_from=tested[0], **options, **flags)
        made, sums = (own[own["cutoff"].isin(tested)] for own in (result.forecasts, result.sums))
        items = set(table["site"])
        ours, of_items = score(made[made["site"].isin(items)]), sums[sums["site"].isin(items)]
        ratios = [ours[key] / theirs[key] for key in ours]
        rows.append([name, *ratios, *(coverage(own) for _, own in of_items.groupby("steps"))])
    headings = ["", *ours, *(f"coverage, sum{days}" for days in SUMS)]
    show("Pasta: errors over LightGBM's, and the share of sums in their 90% band", headings, rows)

    totals = made[~made["site"].isin(items)]
    wide = totals.pivot(index=["cutoff", "step"], columns="site", values="forecast")
    np.testing.assert_allclose(wide.drop(columns="total").sum(axis=1), wide["total"])
    rows = [
        [name, coverage(own), *(coverage(own) for _, own in sums[sums["site"] == name].groupby("steps"))]
        for name, own in totals.groupby("site")
    ]
    show("Pasta: the share of totals in their 90% band", ["", "days", *(f"sum{days}" for days in SUMS)], rows)


def stock_outs():
    rng, days, items = np.random.default_rng(0), 1000, 10
    demand, stock = rng.normal(20, 4, days * items), rng.uniform(14, 30, days * items)
    table = pd.DataFrame({"time": np.arange(days).repeat(items), "site": np.tile(np.arange(items), days)})
    table = table.assign(y=np.minimum(demand, stock), sold_out=demand > stock)
    means = [
        float(flockcast.run(table, target="y", horizon=7, score_from=days // 2, **flags).forecasts["forecast"].mean())
        for flags in ({}, {"censored": "sold_out"})
    ]
    show("Demand N(20, 4), stock from 14 to 30: the mean forecast", ["from sales", "with --censored"], [means])


def peer():
    """One model over all items and steps, for the mean and for the 90% quantile, fitted again every twelve weeks."""
    from lightgbm import LGBMRegressor

    table = read_pasta()
    days = pd.DatetimeIndex(table["time"].unique())
    tested = days.get_indexer(cutoffs(table))
    samples = lightgbm_samples(table, np.arange(tested[-1], 56, -7)[::-1])
    features = samples.columns.drop(["actual", "cutoff"])
    losses = {
        "forecast": {"objective": "tweedie", "tweedie_variance_power": 1.2},
        "q0.9": {"objective": "quantile", "alpha": 0.9},
    }
    for some in np.array_split(tested, 4):
        seen, asked = samples[samples["cutoff"] + samples["step"] <= some[0]], samples[samples["cutoff"].isin(some)]
        for column, loss in losses.items():
            model = LGBMRegressor(
                n_estimators=300, learning_rate=0.05, min_child_samples=50, n_jobs=1, verbose=-1, **loss
            )
            samples.loc[asked.index, column] = (
                model.fit(seen[features], seen["actual"]).predict(asked[features]).clip(0)
            )
    figures = score(samples[samples["cutoff"].isin(tested)])
    PEER.write_text(json.dumps({name: round(value, 4) for name, value in figures.items()}) + "\n")


def lightgbm_samples(table, cuts):
    """A row for each step, cutoff and item. `cuts` number the days."""
    sales, promo, closed = (table.pivot(index="time", columns="site", values=name) for name in ("y", "promo", "closed"))
    y, parts = sales.mask(closed > 0), []
    past = {f"mean{span}": y.rolling(span, 1).mean() for span in (1, 7, 28, 91, 364)}
    for kind, flag in (("on", 1), ("off", 0)):
        past |= {f"{kind}{span}": y.where(promo == flag).rolling(span, 1).mean() for span in (56, 364)}
    past |= {"promo_now": promo, "promo_lately": promo.rolling(28, 1).mean()}
    for step in range(1, HORIZON + 1):
        goal, weeks = cuts + step, -(-step // 7)
        columns = {name: frame.to_numpy()[cuts] for name, frame in past.items()} | {
            "same_weekday": np.mean([sales.to_numpy()[goal - 7 * (weeks + back)] for back in range(4)], axis=0),
            "promo": promo.to_numpy()[goal],
            "promo_age": promo.rolling(14, 1).sum().to_numpy()[goal],
            "closed": closed.to_numpy()[goal],
            "actual": sales.to_numpy()[goal],
        }
        frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
        frame = frame.assign(site=np.tile(np.arange(ITEMS), len(cuts)), cutoff=np.repeat(cuts, ITEMS), step=step)
        times = sales.index[frame["cutoff"] + step]
        parts.append(frame.assign(weekday=times.day_of_week, day=times.day_of_year))
    return pd.concat(parts, ignore_index=True)


if __name__ == "__main__":
    peer() if sys.argv[1:] == ["peer"] else run_sections([pasta, stock_outs])
