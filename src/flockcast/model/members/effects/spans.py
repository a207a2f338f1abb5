"""The units of the covariates, which come from the values seen so far.

Units that followed a running mean would slide the bumps from under their weights. So they stay put until the values
outgrow them. Then the belief is carried over to the new units, so that it stands for the same curve.
"""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.vectors import SINGLES
from flockcast.model.members.effects.basis import REACH, SPACING, bumps
from flockcast.model.members.effects.state import (
    BINARY,
    BUMP,
    BUMPS,
    CODE,
    LEVEL,
    LINEAR,
    LOGARITHM,
    NUMBER,
    OFF,
    PRECISION,
    SHIFT,
    UNKNOWN,
    VIEW,
    Belief,
    Terms,
)

FIRST_VALUES = 6  # before a number has any units
TAIL = 3.0  # deviations from the mean beyond which a value does not stretch the span
MARGIN = 4.0  # a span of n values is wider on each side by this many of itself over √n, for those still to come
SLACK = 0.03  # of the span, by which it may fall short
LEAP = 2.0  # a span that grows so many times over held nothing worth keeping
WIDEST = 4.0  # times its prior that a variance may become
DOUBT = 0.6  # of its prior variance, which a bump gains for each unit that it lies beyond the old span


@helper
def follow(terms: Terms, column: np.void, now: np.void, span: np.void, belief: Belief, spare: np.ndarray) -> None:
    """Bring one column's `span`, and the weights and covariance in `belief`, up to date with its statistics."""
    if column["category"]:
        span["kind"] = CODE
        return
    _follow_logarithm(terms, column, now, span, belief)
    kind = _kind(now)
    if kind == BINARY:
        low, high = now["low"], now["high"]
    else:
        low = max(now["low"], now["mean"] - TAIL * np.sqrt(now["spread"]))
        high = min(now["high"], now["mean"] + TAIL * np.sqrt(now["spread"]))
        margin = MARGIN * (high - low) / np.sqrt(now["readings"])
        low, high = low - margin, high + margin

    if kind != span["kind"] or now["restarts"] != span["restarts"]:
        if not (span["kind"] == OFF and kind == BINARY and low == 0 and high == 1):  # it was the flag that it seemed
            _forget(terms, column, belief)
        span["kind"] = kind
        span["restarts"] = now["restarts"]
        span["origin"] = low if kind == BINARY else (low + high) / 2
        span["unit"] = high - low if kind == BINARY else (high - low) / (2 * REACH)
    elif kind == NUMBER:
        reach = REACH * span["unit"]
        below, above = max(span["origin"] - reach - low, 0.0), max(high - span["origin"] - reach, 0.0)
        if below + above > SLACK * 2 * reach:
            stretch, shift = 1 + (below + above) / (2 * reach), (above - below) / (2 * span["unit"])
            if stretch > LEAP:
                _forget(terms, column, belief)
            else:
                _carry_over(terms, column, stretch, shift, belief, spare)
            span["origin"] += shift * span["unit"]
            span["unit"] *= stretch


@inline
def _follow_logarithm(terms: Terms, column: np.void, now: np.void, span: np.void, belief: Belief) -> None:
    """Its weight is an elasticity, whatever the units. A covariate that has been negative has none."""
    if now["restarts"] != span["restarts"] or (now["value"] < 0 <= span["reference"]):
        span["reference"] = min(now["value"], 0.0)
        for number in range(len(terms.products)):
            if terms.products[number]["left"] == column["factor"] + LOGARITHM:
                reset(terms, number, belief)
    if span["reference"] == 0:
        span["reference"] = now["value"]


@inline
def _kind(now: np.void) -> int:
    if now["moves"] == 0 or not now["spread"] > 0:
        return OFF if now["readings"] and now["mean"] in (0.0, 1.0) else UNKNOWN
    if not now["between"]:
        return BINARY
    return NUMBER if now["readings"] >= FIRST_VALUES else UNKNOWN


@inline
def _centre(bump: int) -> float:
    return (bump - 1) * SPACING - REACH


@inline
def _catmull_rom(distance: float) -> float:
    if distance < 1:
        return 1 + distance * distance * (1.5 * distance - 2.5)
    return -0.5 * (distance - 1) * (2 - distance) * (2 - distance) if distance < 2 else 0.0


@inline
def _place(row: int, column: int) -> int:
    """Of an entry of a packed covariance, which has it if its column is not beyond the diagonal's tile."""
    tiles = row // SINGLES
    return SINGLES * (SINGLES * tiles * (tiles + 1) // 2 + row % SINGLES * (tiles + 1)) + column


@helper
def entry(covariance: np.ndarray, i: int, j: int) -> float:
    return covariance[_place(max(i, j), min(i, j))]


@helper
def _set(covariance: np.ndarray, i: int, j: int, value: float) -> None:
    covariance[_place(max(i, j), min(i, j))] = value
    if i // SINGLES == j // SINGLES:
        covariance[_place(min(i, j), max(i, j))] = value


@helper
def reset(terms: Terms, number: int, belief: Belief) -> None:
    """Put one weight back to its prior."""
    weights, covariance, taken = belief
    taken[SHIFT, number] = taken[PRECISION, number] = 0
    for other in range(len(weights)):
        _set(covariance, number, other, terms.products[number]["variance"] if other == number else 0.0)
    weights[number] = terms.products[number]["mean"]


@helper
def _forget(terms: Terms, column: np.void, belief: Belief) -> None:
    """The rest of the model has leant on this column for a constant, so the level is in doubt too."""
    doubt = 0.0
    for number in range(len(terms.products)):
        term = terms.products[number]
        if 0 <= term["left"] - column["factor"] < column["views"] * VIEW and term["role"] != LOGARITHM:
            doubt += belief[0][number] ** 2
            reset(terms, number, belief)
    belief[1][LEVEL] += min(doubt, 1.0)


@helper
def _carry_over(
    terms: Terms,
    column: np.void,
    stretch: float,
    shift: float,
    belief: Belief,
    spare: np.ndarray,
) -> None:
    """An old position is `stretch` times the new one, plus `shift`."""
    matrix, strip = spare[: BUMPS * BUMPS], spare[BUMPS * BUMPS :]
    _interpolate(stretch, shift, matrix, strip)
    for number in range(len(terms.products)):
        term = terms.products[number]
        place = term["left"] - column["factor"]
        if not 0 <= place < column["views"] * VIEW:
            continue
        if place % VIEW == LINEAR:
            mix(belief, term["partner"], 1.0, number, shift)
            mix(belief, number, stretch, number, 0.0)
            belief[2][SHIFT, number] *= stretch
        elif place % VIEW == BUMP:
            _transform(belief, number, matrix, strip)
            for bump in range(BUMPS):
                centre = _centre(bump)
                beyond = max(abs(stretch * centre + shift) - max(REACH, abs(centre)), 0.0)
                belief[1][_place(number + bump, number + bump)] += DOUBT * beyond * term["variance"]
    for number in range(len(terms.products)):
        _limit(belief, number, WIDEST * terms.products[number]["variance"])


@helper
def _interpolate(stretch: float, shift: float, matrix: np.ndarray, spare: np.ndarray) -> None:
    """Write the matrix from the old bumps' weights to the new, such that the curve keeps its height in the middle.

    A least-squares fit would be closer, but it grows without bound when a trend stretches the span again and again.
    """
    for place in range(BUMPS * BUMPS):
        matrix[place] = 0
    for new in range(BUMPS):
        position = min(max(stretch * _centre(new) + shift, _centre(0)), _centre(BUMPS - 1))
        for old in range(-1, BUMPS + 1):
            matrix[new * BUMPS + min(max(old, 0), BUMPS - 1)] += _catmull_rom(abs(position - _centre(old)) / SPACING)

    before, after = spare[:BUMPS], spare[BUMPS : 2 * BUMPS]
    for place in range(2 * BUMPS):
        spare[place] = 0
    bumps(0.0, before, 0)
    bumps(-shift / stretch, after, 0)
    for old in range(BUMPS):
        lost = before[old]
        for new in range(BUMPS):
            lost -= after[new] * matrix[new * BUMPS + old]
        for new in range(BUMPS):
            matrix[new * BUMPS + old] += lost


@helper
def _limit(belief: Belief, number: int, most: float) -> None:
    """What the readings say nothing of would grow with each stretch, beyond the digits of a float32."""
    weights, covariance, _ = belief
    variance, weight = covariance[_place(number, number)], weights[number]
    if variance > most:
        mix(belief, number, np.sqrt(most / variance), number, 0.0)
        weights[number] = weight


@helper
def mix(belief: Belief, i: int, own: float, j: int, other: float) -> None:
    """Weight i becomes `own` times itself, plus `other` times weight j."""
    weights, covariance, _ = belief
    variance = own * own * entry(covariance, i, i) + other * other * entry(covariance, j, j)
    variance += 2 * own * other * entry(covariance, i, j)
    for k in range(len(weights)):
        if k != i:
            _set(covariance, i, k, own * entry(covariance, i, k) + other * entry(covariance, j, k))
    _set(covariance, i, i, variance)
    weights[i] = own * weights[i] + other * weights[j]


@helper
def _transform(belief: Belief, first: int, matrix: np.ndarray, strip: np.ndarray) -> None:
    """Multiply a run of BUMPS weights by `matrix`. `strip` is scratch for their rows of the covariance."""
    weights, covariance, _ = belief
    size = len(weights)
    for new in range(BUMPS):
        for k in range(size):
            value = 0.0
            for old in range(BUMPS):
                value += matrix[new * BUMPS + old] * entry(covariance, first + old, k)
            strip[new * size + k] = value
    for new in range(BUMPS):
        for k in range(size):
            value = strip[new * size + k]
            if first <= k < first + BUMPS:
                value = 0.0
                for old in range(BUMPS):
                    value += matrix[(k - first) * BUMPS + old] * strip[new * size + first + old]
            _set(covariance, first + new, k, value)

    for new in range(BUMPS):
        strip[new] = 0
        for old in range(BUMPS):
            strip[new] += matrix[new * BUMPS + old] * weights[first + old]
    for new in range(BUMPS):
        weights[first + new] = strip[new]
