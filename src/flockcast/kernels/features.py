"""The forecaster's inputs: from a history to samples, all in units of the running scale of a change.

Each feature is multiplied by the size that its weight is expected to have, so that one prior serves for all.
"""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.history import History, at, clip, earlier, target_at

WINDOW = 3  # ticks that the LSTM reads
LARGEST = 20.0  # of any feature or label
PULL = 2.2  # the multiplier of the first feature, whose weight has a prior mean


@inline
def _put(out: np.ndarray, n: int, size: float, value: float) -> int:
    """A statistic with no data behind it yet gives 0 / 0, and counts as zero."""
    out[n] = size * clip(value, LARGEST) if np.isfinite(value) else 0.0
    return n + 1


@inline
def _standard(value: float, variance: float) -> float:
    return clip(value / np.sqrt(variance), 5.0) if variance > 0 else 0.0


@inline
def step_scale(history: History, step: int) -> float:
    return np.sqrt(max(history.variances[step - 1], 0.1 * history.variances[0]))


@inline
def _angle(clock: int, season: int) -> float:
    return 2 * np.pi * (clock % season) / season


@inline
def _same_phase(history: History, cutoff: int, step: int, shift: float, season: int) -> int:
    """The latest tick, up to the cutoff, that is at the phase of the time being forecast."""
    return min(earlier(history, cutoff + step, shift, -(-step // season) * season), cutoff)


@helper
def any_step(history: History, cutoff: int, step: int, shift: float, known: np.ndarray, out: np.ndarray) -> int:
    """The features of every step's linear path. `shift` and `known` belong to the time being forecast."""
    now, per = target_at(history, cutoff), 1 / step_scale(history, step)
    # A stationary series closes this share of the gap to its mean. Unlike sites then need the same weight.
    n = _put(out, 0, PULL, min(history.variances[step - 1] / (2 * now.spread), 1.0) * (now.mean - now.level) * per)
    n = _put(out, n, 1.0, now.change * per)
    n = _put(out, n, 1.0, target_at(history, cutoff - 1).change * per)
    for average in (now.fast, now.medium, now.slow):
        n = _put(out, n, 1.7, (average - now.level) * per)
    n = _put(out, n, 1.0, _standard(now.level - now.mean, now.spread))
    n = _put(out, n, 0.7, np.sqrt(now.recent / now.variance) - 1)

    for number, season in enumerate(history.seasons):
        same = _same_phase(history, cutoff, step, shift, season)
        phase, start = at(history.phases, same, number), at(history.phases, same - step, number)
        seen = per if start.visits and phase.visits else 0.0
        n = _put(out, n, 1.0, (target_at(history, same).level - target_at(history, same - step).level) * seen)
        n = _put(out, n, 4.0, (phase.total - start.total) * seen)
        n = _put(out, n, 2.0, (phase.level - now.level) * seen)
        angle = _angle(cutoff + step + int(shift), season)
        wave = turn = complex(np.cos(angle), np.sin(angle))
        for harmonic in range(1, min(5 if step == 1 else 3, (season - 1) // 2) + 1):
            size = 1 / np.sqrt(harmonic) if step == 1 else 1.0
            n = _put(out, _put(out, n, size, wave.real), size, wave.imag)
            wave *= turn

    for column in range(history.covariates.shape[1]):
        then, size = at(history.covariates, cutoff, column), 2.0 if column < len(known) else 1.0
        n = _put(out, n, size / 2, _standard(then.value - then.mean, then.spread))
        n = _put(out, n, 1.0, _standard(then.change, then.variance))
        n = _put(out, n, 1.0, _standard(then.value - then.medium, np.sqrt(then.variance * then.spread)))
        if column < len(known):
            value = known[column] if np.isfinite(known[column]) else then.value
            ahead = _standard(value - then.mean, then.spread)
            n = _put(out, _put(out, n, size, ahead), 1.0, ahead * ahead - (then.spread > 0))
            n = _put(out, n, 2 * size, _standard(value - then.value, min(step * then.variance, 2 * then.spread)))
    return n


@helper
def next_step(history: History, cutoff: int, shift: float, out: np.ndarray, n: int) -> int:
    """What only the first step adds: finer detail, and products that let a weight vary with the hour or the state."""
    now, per = target_at(history, cutoff), 1 / step_scale(history, 1)
    change, level = now.change * per, _standard(now.level - now.mean, now.spread)
    n = _put(out, n, 0.5, 1.0)
    for lag in range(2, 6):
        n = _put(out, n, 0.7, target_at(history, cutoff - lag).change * per)
    n = _put(out, n, 1.0, change * now.lagged / now.variance)
    n = _put(out, n, 1.0, change / (0.5 + np.sqrt(now.recent / now.variance)))
    n = _put(out, n, 1.0, change * level)
    n = _put(out, _put(out, n, 1.0, abs(level)), 1.0, abs(level) * level)

    for number, season in enumerate(history.seasons):
        same = _same_phase(history, cutoff, 1, shift, season)
        phase = at(history.phases, same, number)
        n = _put(out, n, 1.0, (target_at(history, same).level - now.level) * per if phase.visits else 0.0)
        for tick in (same - 1, min(same + 1, cutoff)):
            n = _put(out, n, 1.0, target_at(history, tick).change * per)
            n = _put(out, n, 1.0, at(history.phases, tick, number).change * per)
        if number:
            continue
        gain = now.echo / (now.usual + 0.1 * now.variance) - now.long_echo / (now.long_usual + 0.1 * now.variance)
        n = _put(out, n, 1.0, gain * phase.change * per)  # is today's cycle stronger or weaker than usual?
        n = _put(out, n, 1.0, 3 * now.surprise * per)
        n = _put(out, n, 1.0, np.sqrt(phase.square) * per * change)
        angle = _angle(cutoff + 1 + int(shift), season)
        turn = complex(np.cos(angle), np.sin(angle))
        young = 2 / (1 + phase.visits) ** 2  # a newcomer has no profile yet; the flock learnt in its youth what to do
        for value in (change, target_at(history, cutoff - 1).change * per, phase.change * per):
            n = _put(out, n, 2.0, young * value)
        for wave in (turn, turn * turn):
            n = _put(out, _put(out, n, 2.0, young * wave.real), 2.0, young * wave.imag)
            for value in (change, level, (now.medium - now.level) * per):
                n = _put(out, _put(out, n, 1.0, wave.real * value), 1.0, wave.imag * value)

    for column in range(history.covariates.shape[1]):
        then = at(history.covariates, cutoff - 1, column)
        n = _put(out, n, 1.0, _standard(then.change, then.variance))
    return n


@helper
def sequence(history: History, cutoff: int, shift: float, known: np.ndarray, out: np.ndarray) -> int:
    """What the LSTM reads: for each of the last ticks, its change and level, and what is known of the next."""
    per, n = 1 / step_scale(history, 1), 0
    for row in range(WINDOW):
        tick, inputs = cutoff - WINDOW + 1 + row, out[row]
        now = target_at(history, tick)
        n = _put(inputs, _put(inputs, 0, 1.0, now.change * per), 1.0, _standard(now.level - now.mean, now.spread))
        if len(history.seasons):
            angle = _angle(tick + 1 + int(shift), history.seasons[0])
            n = _put(inputs, _put(inputs, n, 1.0, np.cos(angle)), 1.0, np.sin(angle))
            same = _same_phase(history, tick, 1, shift, history.seasons[0])
            n = _put(inputs, n, 1.0, at(history.phases, same, 0).change * per)
        for column in range(history.covariates.shape[1]):
            then = at(history.covariates, tick, column)
            value = then.value
            if column < len(known):
                ahead = known[column] if tick == cutoff else at(history.covariates, tick + 1, column).value
                value = ahead if np.isfinite(ahead) else value
            n = _put(inputs, n, 1.0, _standard(value - then.mean, then.spread))
    return n


def widths(seasons: tuple[int, ...], covariates: int, known: int) -> tuple[int, int, int]:
    """How many values `sequence` writes for a tick, and how many features the first step and a later one have."""
    common = 8 + 3 * len(seasons) + 3 * covariates + 3 * known
    near, far = (common + sum(2 * min(most, (season - 1) // 2) for season in seasons) for most in (5, 3))
    return 2 + 3 * bool(seasons) + covariates, near + 10 + 5 * len(seasons) + 22 * bool(seasons) + covariates, far
