"""The peers that peers.py scores. Each forecasts under all its configs, so that the best can be chosen in hindsight."""

from itertools import product

import numpy as np
from numba import njit
from peer_features import CLIP_STANDARD, fourier, samples, standardise
from peer_lstm import lstm
from river import linear_model, optim, preprocessing, time_series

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


# ---- Any peer, by name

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
