"""Whether paths are right across steps and across sites.

python benchmarks/paths.py [zones] [load] [air] [pasta] [cost]
"""

import time
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import data_folder, run_sections, show, synthetic
from sums import pasta_sales

from flockcast import Forecaster, run
from flockcast.model.monitors import errors
from flockcast.storage import arrays

HORIZON, PATHS, EVERY = 24, 200, 13  # the last is the hours from one cutoff to the next
LEVELS = np.arange(1, 20) / 20
SUMMARIES = {  # of values by site and step
    "a day's sum": lambda values: values.sum(axis=-1),
    "its peak": lambda values: values.max(axis=-1),
    "its mean change": lambda values: np.abs(np.diff(values)).mean(axis=-1),
    "the sites' total": lambda values: values.sum(axis=-2),
}


def forecasts(name, target, known=(), past=()):
    """At each cutoff after the first third, for the sites with every reading: those, paths, quantiles and sums."""
    table = pd.read_csv(data_folder() / f"{name}.csv.gz", parse_dates=["time"]).set_index("time")
    times = pd.date_range(table.index.min(), table.index.max(), freq="h")
    sites = [own[[target, *known, *past]].reindex(times) for _, own in table.groupby("site")]
    models, learnt = [Forecaster(HORIZON, known=known, sum_over=[HORIZON]) for _ in sites], 0
    for cutoff in range(len(times) // 3, len(times) - HORIZON, EVERY):
        made = []
        for model, own in zip(models, sites, strict=True):
            model.learn_many(own[learnt:cutoff], target=target)
            coming = own[cutoff : cutoff + HORIZON]
            future = coming[list(known)] if known else None
            if coming[target].notna().all():
                sums = model.sums(future, LEVELS).to_numpy()[0, -len(LEVELS) :]
                made.append((coming[target], model.paths(PATHS, future), model.quantiles(LEVELS, future), sums))
        learnt = cutoff
        if made:
            actual, *others = zip(*made, strict=True)
            yield np.array(actual), *(np.stack(part, axis=1) for part in others)


def variogram(paths, actual):
    """Of order one half, over a site's pairs of steps (Scheuerer and Hamill, 2015)."""

    def gaps(values):
        return np.sqrt(np.abs(values[..., None] - values[..., None, :]))

    return ((gaps(paths).mean(axis=0) - gaps(actual)) ** 2).mean()


def pinball(quantiles, actual):
    return ((actual - quantiles) * (LEVELS[:, None] - (actual < quantiles))).sum()


def measure(name, *columns):
    rng, held, scores, gap = np.random.default_rng(0), {title: [] for title in SUMMARIES}, [], 0.0
    for actual, paths, quantiles, sums in forecasts(name, *columns):
        for title, summary in SUMMARIES.items():
            lower, upper = np.quantile(summary(paths), [0.1, 0.9], axis=0)
            held[title] += ((lower <= summary(actual)) & (summary(actual) <= upper)).ravel().tolist()
        under, at_most = ((compare(paths, quantiles[:, None])).mean(axis=1) for compare in (np.less, np.less_equal))
        gap = max(gap, np.maximum(under - LEVELS[:, None, None], LEVELS[:, None, None] - at_most).max())
        of_paths, total = np.quantile(paths.sum(axis=-1), LEVELS, axis=0), actual.sum(axis=-1)
        shuffled = rng.permuted(paths, axis=0)
        scores.append(
            [variogram(paths, actual), variogram(shuffled, actual), pinball(of_paths, total), pinball(sums, total)]
        )
    ours, independent, of_paths, of_sums = np.sum(scores, axis=0)
    figures = {f"80% band of {title}": np.mean(inside) for title, inside in held.items()}
    figures["variogram score, over that of independent draws"] = ours / independent
    figures["a sum's pinball loss, over that of --sum-over"] = of_paths / of_sums
    figures["most that the share of paths under a quantile is off"] = gap
    show(name, ["figure", "value"], figures.items())


def zones():
    measure("zones", "load_mw", ["temp_f", "dewp_f", "holiday"])


def load():
    measure("load", "load_mw")


def air():
    measure("air", "PM2.5", [], ["NO2", "CO", "TEMP", "DEWP", "WSPM"])


def pasta():
    """Whether paths could take the place of --sum-over and --total, for every tenth item in its first two years."""
    (table, days), known, horizon = pasta_sales(), ["promo", "closed"], 28
    names = table["site"].unique()[::10]
    table = table[table["site"].isin(names) & (table["time"] < days[730])]
    flags = {"target": "y", "known": known, "horizon": horizon, "graph": "none", "quantiles": LEVELS.round(2)}
    start = time.process_time()
    result = run(table, **flags, sum_over=horizon, total=True, threads=1)
    each_row = (time.process_time() - start) / len(table)
    sums, steps = result.sums.query("site != 'total'"), result.forecasts.query("site == 'total'")
    rivals = {"an item's sum of 28 days": sums, "the items' total on a day": steps}

    sites = [own.set_index("time")[["y", *known]] for _, own in table.groupby("site")]
    models, learnt, losses, drawing = [Forecaster(horizon, known=known) for _ in sites], 0, [], []
    for cutoff in range(56, 730 - horizon, EVERY):
        paths = []
        for model, own in zip(models, sites, strict=True):
            model.learn_many(own[learnt:cutoff], target="y")
            future, start = own[known][cutoff : cutoff + horizon], time.process_time()
            paths.append(model.paths(PATHS, future))
            drawing.append(time.process_time() - start)
        learnt, actual = cutoff, np.array([own["y"][cutoff : cutoff + horizon] for own in sites])
        for axis, (title, rival) in zip((-1, -2), rivals.items(), strict=True):
            theirs = rival[rival["cutoff"] == days[cutoff - 1]].filter(regex=r"^q0").to_numpy().T
            ours, came = np.quantile(np.stack(paths, axis=1).sum(axis), LEVELS, axis=0), actual.sum(axis)
            losses.append((title, 1 + cutoff // 365, pinball(ours, came), pinball(theirs, came)))
    totals = pd.DataFrame(losses).groupby([0, 1]).sum()
    rows = [
        (f"pinball loss of {title}, year {year}", ratio) for (title, year), ratio in (totals[2] / totals[3]).items()
    ]
    rows.append(("time of a site's paths, over that of its whole row", np.mean(drawing) / each_row))
    show("Paths, over --sum-over and --total", ["figure", "ratio"], rows)


def cost():
    """Of keeping the errors, where nothing else is forecast.

    That is less than a timing's noise, so every cutoff is sampled, and what this adds is divided by the usual stride.
    """
    table, flags = synthetic(40, 600), {"horizon": HORIZON, "seasons": 24, "score_from": "last", "threads": 1}
    sites, observe, keeping = run(table, **flags)._flock.sites, errors.Errors.observe, []

    def timed(*arguments):
        start = time.thread_time()
        observe(*arguments)
        keeping[-1] += time.thread_time() - start

    def seconds(stride):
        keeping.append(0.0)
        with patch.object(errors, "stride", lambda _: stride), patch.object(errors.Errors, "observe", timed):
            start = time.process_time()
            run(table, **flags)
            return time.process_time() - start

    always, never = np.min([(seconds(1), seconds(10**9)) for _ in range(3)], axis=0)
    added = (always - never) / errors.stride(sites.spec.design) + min(keeping)
    size = sum(array.nbytes for array in arrays.leaves(sites.monitors["errors"].blank))
    rows = [("of a row's time", added / never), ("of a site's state", size / sites.bytes_each(sites.log, True))]
    show("What paths cost when nobody asks for them", ["share", "value"], rows)


if __name__ == "__main__":
    run_sections([zones, load, air, pasta, cost])
