"""A slow, obvious NumPy twin of each kernel."""

from collections import defaultdict
from statistics import NormalDist

import numpy as np
import pandas as pd

POOLS = {
    "mean": lambda values: np.mean(values, axis=0),
    "max": lambda values: np.max(values, axis=0),
    "last": lambda values: values[-1],
}
GAPS = {"fast gap": 0.25, "medium gap": 0.07, "slow gap": 0.015}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(weights, sequence, hidden, pooling, state=None):
    """Equations 1-6. Returns the pooled output and cell."""
    inputs = sequence.shape[1]
    gates = weights[: 4 * hidden * (inputs + hidden + 1)].reshape(inputs + hidden + 1, 4 * hidden)
    (h, c), states = np.zeros((2, hidden)) if state is None else state, []
    for x in sequence:
        z, i, f, o = np.split(np.concatenate([x, h, [1]]) @ gates, 4)
        c = sigmoid(i) * np.tanh(z) + sigmoid(f) * c
        h = sigmoid(o) * np.tanh(c)
        states.append([h, c])
    return POOLS[pooling](np.array(states))


def predict(weights, sequence, linear, hidden, pooling, state=None):
    regressors = np.concatenate([lstm(weights, sequence, hidden, pooling, state)[0], linear])
    return weights[-len(regressors) :] @ regressors


def gradient(function, weights, step=1e-6):
    return np.array(
        [function(weights + nudge) - function(weights - nudge) for nudge in step * np.eye(len(weights))]
    ) / (2 * step)


def kalman_update(mean, covariance, slope, error, noise):
    gain = covariance @ slope / (slope @ covariance @ slope + noise)
    return mean + gain * error, covariance - np.outer(gain, slope @ covariance)


def resample(log_weights, offset, count):
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    return np.searchsorted(weights.cumsum(), (np.arange(count) + offset) / count, "right"), 1 / (weights @ weights)


def in_place(ancestors):
    """The same ancestors, with each survivor in its own column."""
    survivors, first = np.unique(ancestors, return_index=True)
    columns = np.arange(len(ancestors))
    columns[~np.isin(columns, survivors)] = np.delete(ancestors, first)
    return columns


def branch(key, index):
    z = (key + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def uniform(key, index):
    return (branch(key, index) >> 11) / 2**53


def normals(stream, count):
    x = np.arange(count, dtype=np.uint32) + np.uint32(stream % 2**32)
    x = (x ^ x >> 16) * np.uint32(0x21F0AAAD)
    x = (x ^ x >> 15 ^ np.uint32(stream >> 32)) * np.uint32(0x735A2D97)
    first, second = np.split(x ^ x >> 15, 2)
    radius, angle = np.sqrt(-2 * np.log(((first >> 1) + 0.5) / 2**31)), second.view(np.int32) * np.pi / 2**31
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])


def table_normals(table, stream, rows, count):
    """A matrix of draws: each 128 along a row are the difference of two stretches of the table."""
    draws = np.empty((rows, count))
    for row, column in np.ndindex(draws.shape):
        bits, lane = branch(stream, row * count + column // 128 * 128), column % 128
        draws[row, column] = table[(bits + lane) % 4096] - table[((bits >> 32) + lane) % 4096]
    return draws


def average(values, rate):
    """A plain mean that becomes an exponential one."""
    means, mean = [], 0.0
    for count, value in enumerate(values, 1):
        mean += max(rate, 1 / count) * (value - mean)
        means.append(mean)
    return pd.Series(means, values.index if isinstance(values, pd.Series) else None)


def observation_variances(errors, tolerance, rate):
    variance, kurtosis = 1.0, 3.0
    for count, error in enumerate(errors, 2):
        yield max(variance, error**2 / (tolerance * kurtosis))
        ratio = min(error**2 / variance, tolerance * kurtosis)
        variance += max(rate, 1 / count) * (ratio - 1) * variance
        kurtosis = np.clip(kurtosis + rate * (ratio**2 - kurtosis), 3, 100)


class Blend:
    """A ridge regression, with forgetting, of the first prediction's error on the rival's distance from it."""

    def __init__(self, trust, rate, step=1):
        self.trust, self.rate, self.overlap = trust, rate / step**0.25, step**0.5
        self.sums, self.rows, self.error = np.zeros(2), 0, 0.0

    def share(self):
        young, old, youth, confidence = self.trust
        guess = (young * youth + old * self.rows) / (youth + self.rows)
        return np.clip((self.sums[0] + confidence * guess) / (self.sums[1] + confidence), 0, 1)

    def __call__(self, first, rival):
        return first if np.isnan(rival) else first + self.share() * (rival - first)

    def learn(self, first, rival, label):
        if np.isnan(rival + label):
            return
        square, x = (label - self(first, rival)) ** 2, rival - first
        self.rows += 1
        self.error += max(0.02, 1 / self.rows) * (square - self.error)
        noise = self.overlap * (self.error + (square + x**2) / 16)
        self.sums = (1 - self.rate) * self.sums + np.array([x * (label - first), x * x]) / noise


class Calibration:
    """Of one site's quantiles at `levels`, where the first season has 24 steps."""

    def __init__(self, levels, rates, horizon):
        self.levels, self.rates, self.horizon = np.array(levels), rates, horizon
        self.sizes, self.hours = defaultdict(lambda: 1.0), defaultdict(lambda: 1.0)
        self.rows, self.nudges = defaultdict(float), defaultdict(lambda: np.zeros(len(levels)))

    def hour(self, step, frame):
        return (step > 1) + (step > 5), frame["hour"]

    def unit(self, step, frame):
        return frame["width"] * self.sizes[step] * self.hours[self.hour(step, frame)]

    def grid(self, step, frame, forecast):
        return np.sort(forecast + self.unit(step, frame) * (frame["shape"] + self.nudges[step]))

    def at(self, levels, grid):
        """Linear on the scale of a normal distribution, beyond the ends too."""
        wanted, z = ([NormalDist().inv_cdf(level) for level in some] for some in (levels, self.levels))
        slopes = np.diff(grid) / np.diff(z)
        return np.interp(wanted, [z[0] - 9, *z, z[-1] + 9], [grid[0] - 9 * slopes[0], *grid, grid[-1] + 9 * slopes[-1]])

    def learn(self, step, frame, forecast, grid):
        rates, slow, reading, hour = self.rates, step**-0.5, frame["reading"], self.hour(step, frame)
        surprise = min(abs(reading - forecast) / self.unit(step, frame), 6) - 1
        self.rows[step] += slow
        rate = slow * max(rates.size, 1 / (rates.confidence + self.rows[step]))
        self.sizes[step] = np.clip(self.sizes[step] * (1 + rate * surprise), 0.05, 20)
        if step in (1, 5, self.horizon):
            missed = np.count_nonzero([reading < grid[2], reading > grid[-3]])
            surprise = min(abs(reading - forecast) / self.unit(step, frame), 6) - 1
            news = surprise / 2 + 2 * missed - 0.2
            rate = max(rates.hour, 7 / (200 + self.rows[step] / slow / 24))
            self.hours[hour] = np.clip(self.hours[hour] * (1 + rate * news), 0.05, 20)
        pinball = (self.levels - (reading < grid)) * (reading != grid)
        rate = slow**1.2 * max(rates.nudge, 1.5 / (200 + self.rows[step]))
        self.nudges[step] += rate * pinball / np.sqrt(self.levels * (1 - self.levels))


def scores(y, bands, step, season):
    """The figures of one step. `bands` has the forecast, the lower and the upper bound, by cutoff and step."""
    y = pd.Series(y)
    forecast, lower, upper = (pd.Series(band[:, step - 1]).shift(step) for band in bands[:3])
    last = y.ffill().shift(step)
    seasonal = y.ffill().shift(season * int(np.ceil(step / season))).fillna(last)
    scored = (y + forecast + last).notna()
    fading = (1 - 1 / 200) ** np.arange(scored.sum())[::-1]

    def mean(values, weights=None):
        return np.average(values[scored], weights=weights)

    def rmse(guess, weights=None):
        return np.sqrt(mean((guess - y) ** 2, weights))

    return {
        "count": scored.sum(),
        "rmse": rmse(forecast),
        "mae": mean(abs(forecast - y)),
        "coverage": mean(y.between(lower, upper)),
        "width": mean(upper - lower),
        "last_value_rmse": rmse(last),
        "last_value_mae": mean(abs(last - y)),
        "seasonal_naive_rmse": rmse(seasonal),
        "relative_rmse": rmse(forecast) / rmse(last),
        "seasonal_naive_relative_rmse": rmse(seasonal) / rmse(last),
        "recent_rmse": rmse(forecast, fading),
        "recent_relative_rmse": rmse(forecast, fading) / rmse(last, fading),
        "recent_coverage": mean(y.between(lower, upper), fading),
    }


def standardise(values, largest):
    """Each value by those before it."""
    past = pd.DataFrame(values).expanding()
    return (
        ((pd.DataFrame(values) - past.mean().shift()) / past.std(ddof=0).shift().replace(0, np.nan))
        .fillna(0)
        .clip(-largest, largest)
        .to_numpy()
    )


def standard(value, variance):
    return np.clip(value / np.sqrt(variance), -5, 5)


def waves(name, wave):
    return {f"{name} cosine": wave.real, f"{name} sine": wave.imag}


def target_features(y, season, step):
    """By name, at the last row of a series with no gap or spike: the linear path's, and then the LSTM's inputs."""
    level, t = pd.Series(y - y[0]), len(y) - 1
    change = level.diff().fillna(0)

    def running(values, rate):  # as a target's statistics do, it starts from a zero at the first row
        return average(values.mask(values.index == 0, 0.0), rate)

    def by_phase(values):
        return values[1:].groupby(values.index[1:] % season, group_keys=False).apply(average, 0.1).sort_index()

    variance = average(change[1:] ** 2, 0.002)[t]
    far = average(((level - level.shift(step).fillna(0)) ** 2)[1:], 0.002)[t]
    per, mean = 1 / np.sqrt(far), running(level, 0.001)
    spread, usual = running((level - mean) ** 2, 0.001)[t], by_phase(change)
    now, height = change[t] * per, standard(level[t] - mean[t], spread)
    unrest = np.sqrt(running(change**2, 0.15)[t] / variance)
    gaps = {name: (running(level, rate)[t] - level[t]) * per for name, rate in GAPS.items()}
    same, wave = t + step - season, np.exp(2j * np.pi * (t + step) / season)
    expected = usual.shift(season).reindex(level.index).fillna(0)
    recent_gain, long_gain = (
        running(expected * change, rate)[t] / (running(expected**2, rate)[t] + 0.1 * variance) for rate in (0.15, 0.002)
    )

    seasonal = {
        "last change": (level[same] - level[same - step]) * per,
        "usual change": 4 * usual.loc[same - step + 1 : same].sum() * per,
        "usual level": 2 * (by_phase(level)[same] - level[t]) * per,
        "last level": (level[same] - level[t]) * per,
        "last change before": change[same - 1] * per,
        "usual change before": usual[same - 1] * per,
        "last change after": change[same + 1] * per,
        "usual change after": usual[same + 1] * per,
    }
    for harmonic in range(1, 6):
        seasonal |= waves(f"wave {harmonic}", wave**harmonic / np.sqrt(harmonic if step == 1 else 1))
    linear = {
        "pull": 2.2 * min(far / (2 * spread), 1) * (mean[t] - level[t]) * per,
        **{f"change {lag} ago": (1 if lag < 2 else 0.7) * change[t - lag] * per for lag in range(6)},
        **{name: 1.7 * gap for name, gap in gaps.items()},
        "height": height,
        "unrest": 0.7 * (unrest - 1),
        "constant": 0.5,
        "carried change": now * average((change * change.shift())[1:], 0.005)[t] / variance,
        "damped change": now / (0.5 + unrest),
        "change by height": now * height,
        "distance": abs(height),
        "signed square height": abs(height) * height,
        **{f"season {season}: {name}": value for name, value in seasonal.items()},
        "cycle's strength": (recent_gain - long_gain) * usual[same] * per,
        "surprise": 3 * running(change - expected, 0.3)[t] * per,
        "change by usual unrest": np.sqrt(by_phase(change**2)[same]) * per * now,
    }
    for name, value in {"change": now, "height": height, "medium gap": gaps["medium gap"]}.items():
        linear |= waves(f"{name} by wave 1", value * wave) | waves(f"{name} by wave 2", value * wave**2)
    return linear, {"change": now, "height": height, **waves("wave", wave), "usual change": usual[same] * per}


def covariate_features(column, values, step=1, coming=None):
    """The same for a covariate. A known one has a `coming` value, at the time being forecast."""
    x, t = pd.Series(values), len(values) - 1
    moves, centre = x.diff().fillna(0), average(x, 0.001)
    squares, spread = average(moves**2, 0.002), average((x - centre) ** 2, 0.001)[t]
    latest = standard((x[t] if coming is None else coming) - centre[t], spread)
    linear = {
        "height": (0.5 if coming is None else 1) * standard(x[t] - centre[t], spread),
        "change": standard(moves[t], squares[t]),
        "medium gap": standard(x[t] - average(x, 0.1)[t], np.sqrt(squares[t] * spread)),
        "change 1 ago": standard(moves[t - 1], squares[t - 1]),
    }
    if coming is not None:
        linear["coming height"] = 2 * latest
        linear["coming square"] = latest**2 - 1
        linear["coming change"] = 4 * standard(coming - x[t], min(step * squares[t], 2 * spread))
    return {f"{column}: {name}": value for name, value in linear.items()}, {column: latest}


def member_features(y, step, scale, prior, said, misses):
    """`said` holds each member's forecast, and `prior` their mean. The misses are by row."""
    return {
        "members": (3 if step == 1 else 1.5) * (prior - y[-1]) / scale,
        **{f"member {name}": np.nan_to_num(forecast - prior) / scale for name, forecast in said.items()},
        **{f"miss {lag} ago": 0.7 * misses[-1 - lag] / scale for lag in range(3)},
    }
