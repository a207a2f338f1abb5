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
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scoring
from numba import njit
from river import linear_model, optim, preprocessing, time_series

WINDOW, HIDDEN = 12, 16
CLIP, CLIP_STANDARD = 20.0, 5.0


# ---- Features


@dataclass
class Samples:
    """One site's samples for one step. Row t uses only what is known at cutoff t."""

    x: np.ndarray  # features; NaN where the history is still too short
    label: np.ndarray  # (y[t + step] - last[t]) / scale[t]; NaN where it cannot be learnt
    last: np.ndarray
    scale: np.ndarray

    @property
    def filled(self):
        return np.nan_to_num(self.x)

    @property
    def standard(self):
        return standardise(pd.DataFrame(self.x)).fillna(0).to_numpy()

    def unscale(self, change):
        return self.last + self.scale * change


def standardise(values):
    past = values.expanding()
    return ((values - past.mean()) / past.std().replace(0, np.nan)).clip(-CLIP_STANDARD, CLIP_STANDARD)


def fourier(rows, seasons, harmonics):
    periods = sorted({m / k for m in seasons for k in range(1, harmonics + 1) if 2 * k < m})
    return [wave(2 * np.pi * rows / period) for period in periods for wave in (np.sin, np.cos)]


def lag_pairs(seasons, step):
    """Pairs (a, b) for the features y[t-a] - y[t-b], none a combination of the others."""
    wanted = [(k, k + 1) for k in range(6)] + [(0, WINDOW)]
    for m in seasons:
        back = -(-step // m) * m
        same = back - step
        wanted += [(same, back), (same, 0), (same + m, back + m), (same + m, 0)]
        wanted += [(same + 1, same), (same - 1, same), (back, back + 1)]
    pairs, group = [], {}
    for a, b in wanted:
        ga, gb = group.setdefault(a, a), group.setdefault(b, b)
        if min(a, b) >= 0 and ga != gb:
            pairs.append((a, b))
            group = {lag: ga if g == gb else g for lag, g in group.items()}
    return pairs


def samples(task, site, step):
    y = site[task["target"]]
    last, rows = y.ffill(), np.arange(len(y))
    change = (last - last.shift(step)).fillna(last - last.bfill().iloc[0])
    scale = np.sqrt((change**2).expanding().mean()).replace(0, np.nan)

    gaps = [last.shift(a) - last.shift(b) for a, b in lag_pairs(task["seasons"], step)]
    gaps += [last.ewm(span=span).mean() - last for span in (24, 168)]
    for m in task["seasons"]:
        back = -(-step // m) * m
        profile = last.groupby(rows % m).ewm(alpha=0.1).mean().droplevel(0).sort_index()
        gaps.append(profile.shift(back - step) - last)
        if step % m:
            gaps.append(profile.shift(back - step) - profile.shift(back))
    columns = [gap / scale for gap in gaps] + [standardise(last)]
    columns += fourier(rows + step, task["seasons"], 3)
    for name in task["past"]:
        value = site[name].ffill()
        columns += [standardise(value), standardise(value.diff())]
    for name in task["known"]:
        value = site[name].ffill()
        ahead = standardise(value.shift(-step))
        columns += [ahead, ahead**2 - 1, standardise(value.shift(-step) - value), standardise(value.diff())]

    label = ((y.shift(-step) - last) / scale).clip(-CLIP, CLIP).where(rows >= WINDOW)
    x = np.column_stack(columns).clip(-CLIP, CLIP)
    return Samples(x, label.to_numpy(copy=True), last.to_numpy(), scale.to_numpy())


# ---- Direct peers: (samples, step) -> {config: scaled change forecast at each cutoff}


def river_linear(data, step):
    """StandardScaler | LinearRegression. The configs share one scaler, to save time."""
    models = {"defaults (SGD 0.01), unclipped": linear_model.LinearRegression()}
    for kind, rate in [("SGD", 0.003), ("SGD", 0.001), ("SGD", 0.0002), ("Adam", 0.003), ("Adam", 0.0007)]:
        models[f"{kind} {rate}"] = linear_model.LinearRegression(getattr(optim, kind)(rate), intercept_lr=rate)
    scaler = preprocessing.StandardScaler()

    def inputs(row):
        scaled = scaler.transform_one(row)
        top = CLIP_STANDARD
        clipped = {k: top if v > top else -top if v < -top else v for k, v in scaled.items()}
        return zip(models.values(), [scaled] + [clipped] * (len(models) - 1), strict=False)

    rows = [{k: v for k, v in enumerate(row) if v == v} for row in data.x.tolist()]
    labels, out = data.label.tolist(), np.full((len(rows), len(models)), np.nan)
    for t in range(step, len(rows)):
        label = labels[t - step]
        if label == label:
            scaler.learn_one(rows[t - step])
            for model, x in inputs(rows[t - step]):
                model.learn_one(x, label)
        out[t] = [model.predict_one(x) for model, x in inputs(rows[t])]
    return dict(zip(models, out.T, strict=False))


@njit(fastmath={"reassoc", "contract"}, error_model="numpy")
def run_rls(x, label, step, ridge, forget):
    n, d = x.shape
    cov, weights, gain, out = np.eye(d) / ridge, np.zeros(d), np.zeros(d), np.full(n, np.nan)
    for t in range(step, n):
        if not np.isnan(label[t - step]):
            row, error, spread = x[t - step], label[t - step], forget
            for i in range(d):
                total = 0.0
                for j in range(d):
                    total += cov[i, j] * row[j]
                gain[i] = total
                spread += total * row[i]
                error -= weights[i] * row[i]
            for i in range(d):
                weights[i] += gain[i] * error / spread
            gain /= np.sqrt(spread)
            subtract_outer(cov, gain, 1 / forget)
        out[t] = (weights * x[t]).sum()
    return out


@njit  # No fastmath: the matrix must stay exactly symmetric, or forgetting amplifies the error.
def subtract_outer(matrix, vector, factor):
    for i in range(len(vector)):
        left = vector[i]
        for j in range(len(vector)):
            matrix[i, j] = (matrix[i, j] - left * vector[j]) * factor


def with_constant(x):
    return np.ascontiguousarray(np.column_stack([x, np.ones(len(x))]))


def rls(data, step):
    """river's BayesianLinearRegression, in Numba."""
    x = with_constant(data.filled)
    grid = product((1.0, 10.0, 100.0, 1000.0, 10000.0), (1.0, 0.9995, 0.998))
    return {f"ridge {r:g}, forgetting {f:g}": run_rls(x, data.label, step, r, f) for r, f in grid}


def vw(data, step):
    import vowpalwabbit

    form = "| " + " ".join(f"f{k}:%.5g" for k in range(data.x.shape[1]))
    lines, labels, result = [form % tuple(row) for row in data.standard.tolist()], data.label.tolist(), {}
    for options in ("", "-l 0.1", "--coin"):
        model, out = vowpalwabbit.Workspace(f"--quiet {options}".strip()), np.full(len(lines), np.nan)
        for t in range(step, len(lines)):
            label = labels[t - step]
            if label == label:
                model.learn(f"{label:.6g} {lines[t - step]}")
            out[t] = model.predict(lines[t])
        model.finish()
        result[options or "defaults"] = out
    return result


# The LSTM's parameters are one matrix whose columns are the four gates (PyTorch's order) and
# whose rows are inputs, hidden state, two biases and, last, the linear head with its bias.


@njit(fastmath=True, error_model="numpy")
def lstm_forward(params, window, state, cell, squashed, gates):
    d, one, two = window.shape[1], np.float32(1), np.float32(2)
    for s in range(WINDOW):
        gate = gates[s]
        for j in range(4 * HIDDEN):
            gate[j] = params[-2, j] + params[-3, j]
        for i in range(d + HIDDEN):
            value = window[s, i] if i < d else state[s, i - d]
            for j in range(4 * HIDDEN):
                gate[j] += value * params[i, j]
        for j in range(4 * HIDDEN):
            k = two if 2 * HIDDEN <= j < 3 * HIDDEN else one  # tanh(v) = 2 sigmoid(2v) - 1
            gate[j] = k / (one + np.exp(min(-k * gate[j], np.float32(60)))) - (k - one)
        for j in range(HIDDEN):
            cell[s + 1, j] = gate[HIDDEN + j] * cell[s, j] + gate[j] * gate[2 * HIDDEN + j]
            squashed[s, j] = two / (one + np.exp(-two * cell[s + 1, j])) - one
            state[s + 1, j] = gate[3 * HIDDEN + j] * squashed[s, j]
    return (params[-1, :HIDDEN] * state[WINDOW]).sum() + params[-1, HIDDEN]


@njit(fastmath=True, error_model="numpy")
def lstm_backward(params, window, state, cell, squashed, gates, slope, grad):
    d, one = window.shape[1], np.float32(1)
    grad[:] = 0
    grad[-1, :HIDDEN], grad[-1, HIDDEN] = slope * state[WINDOW], slope
    d_state = slope * params[-1, :HIDDEN]
    d_cell, d_gate = np.zeros(HIDDEN, np.float32), np.zeros(4 * HIDDEN, np.float32)
    for s in range(WINDOW - 1, -1, -1):
        for j in range(HIDDEN):
            write, keep = gates[s, j], gates[s, HIDDEN + j]
            new, show = gates[s, 2 * HIDDEN + j], gates[s, 3 * HIDDEN + j]
            flow = d_cell[j] + d_state[j] * show * (one - squashed[s, j] * squashed[s, j])
            d_gate[j] = flow * new * write * (one - write)
            d_gate[HIDDEN + j] = flow * cell[s, j] * keep * (one - keep)
            d_gate[2 * HIDDEN + j] = flow * write * (one - new * new)
            d_gate[3 * HIDDEN + j] = d_state[j] * squashed[s, j] * show * (one - show)
            d_cell[j] = flow * keep
        for i in range(d + HIDDEN + 2):
            value = window[s, i] if i < d else state[s, i - d] if i < d + HIDDEN else one
            for j in range(4 * HIDDEN):
                grad[i, j] += value * d_gate[j]
        for i in range(HIDDEN):
            total = np.float32(0)
            for j in range(4 * HIDDEN):
                total += params[d + i, j] * d_gate[j]
            d_state[i] = total


@njit(fastmath=True, error_model="numpy")
def adam(params, grad, mean, square, rate, count):
    f = np.float32
    size, unbias = f(rate / (1 - 0.9**count)), f(1 / (1 - 0.999**count))
    for i in range(len(params)):
        moved = f(0.9) * mean[i] + f(0.1) * grad[i]
        mean[i] = moved if abs(moved) > f(1e-25) else f(0)  # denormals are slow
        square[i] = f(0.999) * square[i] + f(0.001) * grad[i] * grad[i]
        params[i] -= size * mean[i] / (np.sqrt(square[i] * unbias) + f(1e-8))


@njit
def run_lstm(x, label, step, rate, params):
    grad, mean, square = np.zeros_like(params), np.zeros_like(params), np.zeros_like(params)
    state, cell = np.zeros((WINDOW + 1, HIDDEN), np.float32), np.zeros((WINDOW + 1, HIDDEN), np.float32)
    squashed, gates = np.zeros((WINDOW, HIDDEN), np.float32), np.zeros((WINDOW, 4 * HIDDEN), np.float32)
    out, count = np.full(len(x), np.nan), 0
    for t in range(WINDOW + step, len(x)):
        if not np.isnan(label[t - step]):
            window = x[t - step - WINDOW + 1 : t - step + 1]
            error = lstm_forward(params, window, state, cell, squashed, gates) - label[t - step]
            lstm_backward(params, window, state, cell, squashed, gates, np.float32(2 * error), grad)
            count += 1
            adam(params.ravel(), grad.ravel(), mean.ravel(), square.ravel(), rate, count)
        out[t] = lstm_forward(params, x[t - WINDOW + 1 : t + 1], state, cell, squashed, gates)
    return out


def lstm_start(inputs):
    bound = HIDDEN**-0.5
    return np.random.default_rng(0).uniform(-bound, bound, (inputs + HIDDEN + 3, 4 * HIDDEN)).astype(np.float32)


def lstm(data, step):
    """torch.nn.LSTM and a linear head, one Adam step per row, in Numba."""
    x = np.ascontiguousarray(data.standard, np.float32)
    return {f"Adam {r}": run_lstm(x, data.label, step, r, lstm_start(x.shape[1])) for r in (0.0003, 0.001, 0.003)}


# ---- Recursive peers: (task, site, steps) -> {config: forecasts, one column per step}


def holt_winters(task, site, steps):
    values = site[task["target"]].ffill().tolist()
    seasons = task["seasons"][:1] + [m for m in task["seasons"][1:] if 10 * m <= len(values)]
    grid = [(alpha, None, None, 0) for alpha in (0.05, 0.3, 0.7, 0.95)] + [(0.95, 0.3, None, 0)]
    grid += [(a, None, g, m) for m in seasons for a in (0.02, 0.2, 0.6, 0.9) for g in (0.05, 0.25)]
    result = {}
    for alpha, beta, gamma, m in grid:
        # river cannot fit a season without a trend, so the trend is zeroed and frozen.
        model = time_series.HoltWinters(alpha, 1e-12 if m else beta, gamma, m)
        out, seen = np.full((len(values), len(steps)), np.nan), 0
        for t, value in enumerate(values):
            if value == value:
                model.learn_one(value)
                seen += 1
            if m and seen == m:
                model.trend[-1] = 0.0
            if seen >= max(2, m):
                path = model.forecast(steps[-1])
                out[t] = [path[step - 1] for step in steps]
        result[f"alpha {alpha}, beta {beta}, gamma {gamma}, season {m}"] = out
    return result


def snarimax(task, site, steps):
    """Past covariates are left out: forecast() would need their future values."""
    values, seasons = site[task["target"]].ffill().tolist(), task["seasons"]
    m, on = (seasons[0], 1) if seasons else (1, 0)
    cycles = on * min(7, max(2, seasons[-1] // m if seasons else 0))
    columns = [np.ones(len(values)), *fourier(np.arange(len(values)), seasons[:1], 2)]
    for name in task["known"]:
        known = site[name].ffill()
        columns += [standardise(known).fillna(0), standardise(known.diff()).fillna(0)]
    exogenous = [dict(enumerate(row)) for row in np.column_stack(columns).tolist()]
    constant = [{0: 1.0}] * len(values)  # BayesianLinearRegression fails on an empty first row

    def regressor(kind):
        if kind == "Bayesian":
            return linear_model.BayesianLinearRegression()
        return preprocessing.StandardScaler() | linear_model.LinearRegression(optim.SGD(0.001), intercept_lr=0.001)

    grid = [
        ((3, 1, 0, m, cycles, 0, 0), "Bayesian", True),
        ((3, 0, 0, m, cycles, 0, 0), "Bayesian", True),
        ((2, 0, 0, m, 0, on, on), "Bayesian", False),
        ((2, 1, 1, m, on, 0, on), "SGD 0.001", False),
    ]
    result = {}
    for order, kind, with_x in grid:
        model = time_series.SNARIMAX(*order, regressor=regressor(kind))
        out, xs = np.full((len(values), len(steps)), np.nan), exogenous if with_x else constant
        for t, value in enumerate(values[:-1]):
            if value != value:
                continue
            reach = min(steps[-1], len(values) - 1 - t)
            try:
                model.learn_one(value, xs[t])
                if t >= order[1] + m * order[5]:
                    path = model.forecast(reach, xs[t + 1 : t + 1 + reach])
                    out[t] = [path[step - 1] if step <= reach else np.nan for step in steps]
            except OverflowError:
                break
        result[f"(p,d,q,m,sp,sd,sq)={order}, {kind}" + (", exogenous" if with_x else "")] = out
    return result


# ---- The centralised peer


def lightgbm(task, sites, step):
    """One model over all sites, refitted after 100, 200, 400, 800 and then every 800 rows."""
    import lightgbm as lgb

    data = [samples(task, site, step) for site in sites]
    n = len(data[0].x)
    phases = [(np.arange(n) + step) % m for m in task["seasons"]]
    x = np.stack([np.column_stack([np.full(n, k), d.x, d.last, *phases]) for k, d in enumerate(data)])
    label = np.stack([d.label for d in data])
    refits = [r for r in (100, 200, 400, *range(800, n, 800)) if r < n]
    common = {"learning_rate": 0.06, "feature_fraction": 0.6, "max_bin": 63, "lambda_l2": 5, "seed": 0}
    common |= {"num_threads": 1, "verbose": -1, "force_col_wise": True, "deterministic": True}
    out = {}
    for start, stop in zip(refits, [*refits[1:], n + 1], strict=False):
        arrived = np.isfinite(label) & (np.arange(n) + step < start)
        train = lgb.Dataset(x[arrived], label[arrived], categorical_feature=[0], params=common, free_raw_data=False)
        block = x[:, start - 1 : stop - 1]
        for leaves in (7, 31):
            model = lgb.train(common | {"num_leaves": leaves}, train, 250)
            for trees in (5, 40, 100, 250):
                change = out.setdefault(f"{leaves} leaves, {trees} trees", np.full(label.shape, np.nan))
                made = model.predict(block.reshape(-1, x.shape[2]), num_iteration=trees, num_threads=1)
                change[:, start - 1 : stop - 1] = made.reshape(block.shape[:2])
    return {
        config: np.stack([d.unscale(c) for d, c in zip(data, change, strict=False)]) for config, change in out.items()
    }


# ---- Running and scoring

DIRECT = {"rls": rls, "vw": vw, "lstm": lstm, "river_linear": river_linear}
RECURSIVE = {"holt_winters": holt_winters, "snarimax": snarimax}
PEERS = ["rls", "holt_winters", "vw", "lstm", "river_linear", "lightgbm", "snarimax"]


def forecast(peer, task, sites):
    """{step: {config: array of sites by cutoffs}}."""
    steps = sorted({1, task["horizon"]})
    if peer == "lightgbm":
        return {step: lightgbm(task, sites, step) for step in steps}
    if peer in RECURSIVE:
        runs = [RECURSIVE[peer](task, site, steps) for site in sites]
        return {s: {c: np.stack([run[c][:, k] for run in runs]) for c in runs[0]} for k, s in enumerate(steps)}
    result = {}
    for step in steps:
        data = [samples(task, site, step) for site in sites]
        runs = [DIRECT[peer](d, step) for d in data]
        result[step] = {c: np.stack([d.unscale(run[c]) for d, run in zip(data, runs, strict=False)]) for c in runs[0]}
    return result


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


def check(task, sites, rows=1000):
    """Print how far the stand-ins are from the real tools, and look for leakage."""
    import torch

    step, site = task["horizon"], sites[0].iloc[:rows]
    data = samples(task, site, step)

    def compare(name, ours, learn, predict):
        gap = 0.0
        for t in range(WINDOW + step, rows):
            if np.isfinite(data.label[t - step]):
                learn(t - step)
            gap = max(gap, abs(predict(t) - ours[t]))
        print(f"{name}: largest difference {gap:.1e} (labels have size about 1)")

    x = with_constant(data.filled)
    dicts = [dict(enumerate(row)) for row in x.tolist()]
    # With smoothing on, river's alpha acts as a prior variance instead of a precision.
    for forget, options in [(1.0, {"alpha": 10}), (0.998, {"alpha": 1 / (10 * 0.002), "smoothing": 0.998})]:
        model = linear_model.BayesianLinearRegression(**options)
        compare(
            f"rls, forgetting {forget}, against river",
            run_rls(x, data.label, step, 10.0, forget),
            lambda t, model=model: model.learn_one(dicts[t], data.label[t]),
            lambda t, model=model: model.predict_one(dicts[t]),
        )

    x = np.ascontiguousarray(data.standard, np.float32)
    d, start = x.shape[1], torch.tensor(lstm_start(x.shape[1]))
    net, head = torch.nn.LSTM(d, HIDDEN), torch.nn.Linear(HIDDEN, 1)
    params = [*net.parameters(), *head.parameters()]
    values = [start[:d].T, start[d:-3].T, start[-3], start[-2], start[-1, :HIDDEN], start[-1, HIDDEN]]
    for param, value in zip(params, values, strict=False):
        param.data.copy_(value)
    optimiser = torch.optim.Adam(params, 0.001)

    def output(t):
        return head(net(torch.tensor(x[t - WINDOW + 1 : t + 1]))[0][-1])[0]

    def learn(t):
        optimiser.zero_grad()
        ((output(t) - data.label[t]) ** 2).backward()
        optimiser.step()

    compare(
        "lstm against PyTorch", run_lstm(x, data.label, step, 0.001, lstm_start(d)), learn, lambda t: output(t).item()
    )

    cut, site = 200, site.iloc[:300]  # cutoff 199 is also the first use of a refitted LightGBM
    altered = site.astype(dict.fromkeys([task["target"], *task["past"]], float))
    altered.loc[cut:, [task["target"], *task["past"]]] *= 3
    for peer in PEERS:
        a, b = forecast(peer, task, [site]), forecast(peer, task, [altered])
        same = all(np.array_equal(a[s][c][:, :cut], b[s][c][:, :cut], equal_nan=True) for s in a for c in a[s])
        print(f"{peer}: {'causal' if same else 'LEAKS'}")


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
