"""A slow, obvious NumPy twin of each kernel."""

import numpy as np
import pandas as pd

POOLS = {
    "mean": lambda values: np.mean(values, axis=0),
    "max": lambda values: np.max(values, axis=0),
    "last": lambda values: values[-1],
}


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


class Slope:
    def __init__(self, rate, confidence):
        self.rate, self.confidence, self.sums, self.errors = rate, confidence, np.zeros(2), []

    def __call__(self, first):
        return np.clip((self.sums[0] + self.confidence * first) / (self.sums[1] + self.confidence), 0, 1)

    def learn(self, x, y, error):
        self.errors.append(error**2)
        weight = 1 / (average(self.errors, 0.02).iloc[-1] + (error**2 + x**2) / 16)
        self.sums = (1 - self.rate) * self.sums + weight * np.array([x * y, x * x])


def standardise(values, largest):
    """Each value by those before it."""
    past = pd.DataFrame(values).expanding()
    return (
        ((pd.DataFrame(values) - past.mean().shift()) / past.std(ddof=0).shift().replace(0, np.nan))
        .fillna(0)
        .clip(-largest, largest)
        .to_numpy()
    )


def features(y, known, past, season, step):
    """The LSTM's inputs at the last row of `y`, and the linear path's, for a series with no gap or spike.

    `known` goes on for `step` rows more.
    """
    level, t = pd.Series(y - y[0]), len(y) - 1
    change = level.diff().fillna(0)
    moved = change[1:]

    def running(values, rate):  # as a target's statistics do, it starts from a zero at the first row
        return average(values.mask(values.index == 0, 0.0), rate)

    def standard(value, variance):
        return np.clip(value / np.sqrt(variance), -5, 5)

    def by_phase(values):
        return values[1:].groupby(values.index[1:] % season, group_keys=False).apply(average, 0.1).sort_index()

    variance, recent = average(moved**2, 0.002)[t], running(change**2, 0.15)[t]
    far = average(((level - level.shift(step).fillna(0)) ** 2)[1:], 0.002)[t]
    per, mean = 1 / np.sqrt(far), running(level, 0.001)
    spread, usual = running((level - mean) ** 2, 0.001), by_phase(change)
    height, medium = standard(level - mean, spread), running(level, 0.07)[t] - level[t]
    same, wave = t + step - season, np.exp(2j * np.pi * (t + step) / season)
    linear = [2.2 * min(far / (2 * spread[t]), 1) * (mean[t] - level[t]) * per, change[t] * per, change[t - 1] * per]
    linear += [1.7 * (running(level, rate)[t] - level[t]) * per for rate in (0.25, 0.07, 0.015)]
    linear += [height[t], 0.7 * (np.sqrt(recent / variance) - 1), (level[same] - level[same - step]) * per]
    linear += [4 * usual.loc[same - step + 1 : same].sum() * per, 2 * (by_phase(level)[same] - level[t]) * per]
    for harmonic in range(1, 6 if step == 1 else 4):
        linear += [
            part / np.sqrt(harmonic if step == 1 else 1) for part in ((wave**harmonic).real, (wave**harmonic).imag)
        ]

    inputs = [change[t] * per, height[t], wave.real, wave.imag, usual[same] * per]
    earlier_changes = []
    for values, size in ((known, 2), (past, 1)):
        x = pd.Series(values[: t + 1])
        moves, centre = x.diff().fillna(0), average(x, 0.001)
        squares, width = average(moves**2, 0.002), average((x - centre) ** 2, 0.001)[t]
        linear += [size / 2 * standard(x[t] - centre[t], width), standard(moves[t], squares[t])]
        linear += [standard(x[t] - average(x, 0.1)[t], np.sqrt(squares[t] * width))]
        inputs.append(standard(values[-1] - centre[t], width))
        earlier_changes.append(standard(moves[t - 1], squares[t - 1]))
        if values is known:
            linear += [
                2 * inputs[-1],
                inputs[-1] ** 2 - 1,
                4 * standard(values[-1] - x[t], min(step * squares[t], 2 * width)),
            ]
    if step > 1:
        return None, linear

    now, expected = change[t] * per, usual.shift(season).reindex(level.index).fillna(0)
    linear += [0.5, *(0.7 * change[t - lag] * per for lag in range(2, 6))]
    linear += [
        now * average((change * change.shift())[1:], 0.005)[t] / variance,
        now / (0.5 + np.sqrt(recent / variance)),
    ]
    linear += [now * height[t], abs(height[t]), abs(height[t]) * height[t], (level[same] - level[t]) * per]
    linear += [values[tick] * per for tick in (same - 1, same + 1) for values in (change, usual)]
    gains = [
        running(expected * change, rate)[t] / (running(expected**2, rate)[t] + 0.1 * variance) for rate in (0.15, 0.002)
    ]
    linear += [(gains[0] - gains[1]) * usual[same] * per, 3 * running(change - expected, 0.3)[t] * per]
    linear += [np.sqrt(by_phase(change**2)[same]) * per * now]
    young = 4 / (1 + len(range(same, 0, -season))) ** 2
    linear += [young * value for value in (now, change[t - 1] * per, usual[same] * per)]
    linear += [
        part * value
        for turn in (wave, wave**2)
        for value in (young, now, height[t], medium * per)
        for part in (turn.real, turn.imag)
    ]
    return inputs, linear + earlier_changes
