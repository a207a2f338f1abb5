"""Scores of today's online forecasting tools on a task suite, on one core.

    python peers.py TASKS.json DATA_FOLDER OUT.json [--peers rls,vw] [--tasks air] [--log ALL.jsonl]
    python peers.py TASKS.json DATA_FOLDER --check --tasks weather

OUT.json is {task: {step: {peer: {rmse, mae, config}}}} and is updated as results arrive. Each
peer's config is chosen per task and step in hindsight, by RMSE, which favours the peers.

At row t a model first learns the sample cut off at t - step, whose label has just arrived, then
forecasts t + step. All scaling is causal. A missing or non-finite forecast becomes the last
value (counted in the log); forecasts are floored at zero while a site has never been negative.
`rls` and `lstm` are Numba stand-ins; --check compares them with river and PyTorch, and tests
that no peer's forecasts depend on later rows.

Needs numpy, pandas, numba, river, vowpalwabbit and lightgbm; --check also needs torch.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scoring
from peer_check import check
from peer_models import PEERS, forecast


def best(task, table, sites, step, candidates):
    """The hindsight winner's official score, and every config's RMSE and fallback count."""
    y = np.stack([site[task["target"]] for site in sites])[:, step:]
    last = np.stack([site[task["target"]].ffill() for site in sites])[:, :-step]
    scored = np.isfinite(y + last) & (np.arange(y.shape[1]) + step >= scoring.WARM_UP)
    floor = np.where(np.fmin.accumulate(last, axis=1) >= 0, 0, -np.inf)

    def square_error(made):
        return np.where(scored, (made - y) ** 2, 0).sum(axis=1)

    final, log = {}, {}
    for config, made in candidates.items():
        made = made[:, :-step]
        final[config] = np.maximum(np.where(np.isfinite(made), made, last), floor)
        rmse = scoring.geomean(np.sqrt(square_error(final[config]) / square_error(last)))
        log[config] = {"rmse": rmse, "fallbacks": int((scored & ~np.isfinite(made)).sum())}
    config = min(log, key=lambda c: log[c]["rmse"])
    parts = [
        site[["site", "time"]].iloc[step:].assign(step=step, forecast=f)
        for site, f in zip(sites, final[config], strict=False)
    ]
    result = scoring.score(task, table, pd.concat(parts), step)
    assert np.isclose(result["rmse"], log[config]["rmse"])
    return result | {"config": config}, {"scored": int(scored.sum()), "configs": log}


def split(table):
    sites = [site.reset_index(drop=True) for _, site in table.groupby("site")]
    assert all(site["time"].equals(sites[0]["time"]) for site in sites), "sites must share their times"
    return sites


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks_file", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--tasks", help="comma-separated; all by default")
    parser.add_argument("--log", type=Path, help="append every config's RMSE and fallback count here")
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    if not (args.out or args.check):
        parser.error("give an output path or --check")
    tasks = scoring.tasks(args.tasks_file)
    tasks = {name: tasks[name] for name in (args.tasks.split(",") if args.tasks else tasks)}
    tables = {name: scoring.read(task, args.data) for name, task in tasks.items()}
    np.seterr(all="ignore")  # some configs diverge
    if args.check:
        for name, task in tasks.items():
            check(task, split(tables[name]))
        return

    results = json.loads(args.out.read_text()) if args.out.exists() else {}
    for peer, (name, task) in product(args.peers.split(","), tasks.items()):
        began, sites = time.perf_counter(), split(tables[name])
        for step, candidates in forecast(peer, task, sites).items():
            result, log = best(task, tables[name], sites, step, candidates)
            results.setdefault(name, {}).setdefault(str(step), {})[peer] = result
            print(
                f"{peer} {name} {step}: {result['rmse']:.3f} [{result['config']}] {time.perf_counter() - began:.0f}s",
                flush=True,
            )
            if args.log:
                with args.log.open("a") as file:
                    print(json.dumps({"task": name, "step": step, "peer": peer} | log), file=file)
        args.out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
