"""The units of the covariates, which come from the values seen so far.

Units that followed a running mean would slide the bumps from under their weights. So they stay put until the values
outgrow them. Then the belief is carried over to the new units, so that it stands for the same curve.
"""

import numpy as np

from flockcast.forecasting.effects.basis import REACH, bumps
from flockcast.forecasting.effects.state import BINARY, BUMP, BUMPS, CODE, LINEAR, NUMBER, UNKNOWN, VIEW, Terms
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.vectors import SINGLES

FIRST_VALUES = 6  # before a number has any units
TAIL = 3.0  # deviations from the mean beyond which a value does not stretch the span
SLACK = 0.1  # of the span, by which values may exceed it
LEAP = 4.0  # a span that grows so many times over held nothing worth keeping
DOUBT = 0.02  # of its prior variance, which a bump gains for each time that the span grows by its own width

# Where the old curve is sampled, and the least-squares fit of new bumps to those samples.
_POINTS = np.linspace(-REACH, REACH, 4 * BUMPS)
_SAMPLED = np.zeros((len(_POINTS), BUMPS))
for _point, _row in zip(_POINTS, _SAMPLED, strict=True):
    bumps.py_func(_point, _row, 0)
_FIT = np.ascontiguousarray(np.linalg.solve(_SAMPLED.T @ _SAMPLED, _SAMPLED.T))


@helper
def follow(
    terms: Terms, column: np.void, now: np.void, span: np.void, belief: tuple[np.ndarray, np.ndarray], spare: np.ndarray
) -> None:
    """Bring one column's `span`, and the weights and covariance in `belief`, up to date with its statistics."""
    if column["category"]:
        span["kind"] = CODE
        return
    kind = _kind(now)
    if kind == BINARY:
        low, high = now["low"], now["high"]
    else:
        low = max(now["low"], now["mean"] - TAIL * np.sqrt(now["spread"]))
        high = min(now["high"], now["mean"] + TAIL * np.sqrt(now["spread"]))

    if kind != span["kind"] or now["restarts"] != span["restarts"]:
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
def _kind(now: np.void) -> int:
    if now["moves"] == 0 or not now["spread"] > 0:
        return UNKNOWN
    if not now["between"]:
        return BINARY
    return NUMBER if now["readings"] >= FIRST_VALUES else UNKNOWN


@inline
def _place(row: int, column: int) -> int:
    """Of an entry of a packed covariance, which has it if its column is not beyond the diagonal's tile."""
    tiles = row // SINGLES
    return SINGLES * (SINGLES * tiles * (tiles + 1) // 2 + row % SINGLES * (tiles + 1)) + column


@inline
def _get(covariance: np.ndarray, i: int, j: int) -> float:
    return covariance[_place(max(i, j), min(i, j))]


@helper
def _set(covariance: np.ndarray, i: int, j: int, value: float) -> None:
    covariance[_place(max(i, j), min(i, j))] = value
    if i // SINGLES == j // SINGLES:
        covariance[_place(min(i, j), max(i, j))] = value


@helper
def reset(terms: Terms, number: int, belief: tuple[np.ndarray, np.ndarray]) -> None:
    """Put one weight back to its prior."""
    weights, covariance = belief
    for other in range(len(weights)):
        _set(covariance, number, other, terms.products[number]["variance"] if other == number else 0.0)
    weights[number] = terms.products[number]["mean"]


@helper
def _forget(terms: Terms, column: np.void, belief: tuple[np.ndarray, np.ndarray]) -> None:
    """The rest of the model has leant on this column for a constant, so the level is in doubt too."""
    for number in range(len(terms.products)):
        if 0 <= terms.products[number]["left"] - column["factor"] < column["views"] * VIEW:
            reset(terms, number, belief)
    belief[1][0] += 1.0


@helper
def _carry_over(
    terms: Terms,
    column: np.void,
    stretch: float,
    shift: float,
    belief: tuple[np.ndarray, np.ndarray],
    spare: np.ndarray,
) -> None:
    """An old position is `stretch` times the new one, plus `shift`."""
    matrix, sample, strip = spare[: BUMPS * BUMPS], spare[BUMPS * BUMPS :], spare[BUMPS * (BUMPS + 1) :]
    for entry in range(BUMPS * BUMPS):
        matrix[entry] = 0
    for point in range(len(_POINTS)):
        for old in range(BUMPS):
            sample[old] = 0
        bumps(stretch * _POINTS[point] + shift, sample, 0)
        for entry in range(BUMPS * BUMPS):
            matrix[entry] += _FIT[entry // BUMPS, point] * sample[entry % BUMPS]

    for number in range(len(terms.products)):
        term = terms.products[number]
        place = term["left"] - column["factor"]
        if not 0 <= place < column["views"] * VIEW:
            continue
        if place % VIEW == LINEAR:
            _blend(belief, term["partner"], 1.0, number, shift)
            _blend(belief, number, stretch, number, 0.0)
        elif place % VIEW == BUMP:
            _transform(belief, number, matrix, strip)
            for bump in range(number, number + BUMPS):
                belief[1][_place(bump, bump)] += DOUBT * (stretch - 1) * term["variance"]


@helper
def _blend(belief: tuple[np.ndarray, np.ndarray], i: int, own: float, j: int, other: float) -> None:
    """Weight i becomes `own` times itself, plus `other` times weight j."""
    weights, covariance = belief
    variance = own * own * _get(covariance, i, i) + other * other * _get(covariance, j, j)
    variance += 2 * own * other * _get(covariance, i, j)
    for k in range(len(weights)):
        if k != i:
            _set(covariance, i, k, own * _get(covariance, i, k) + other * _get(covariance, j, k))
    _set(covariance, i, i, variance)
    weights[i] = own * weights[i] + other * weights[j]


@helper
def _transform(belief: tuple[np.ndarray, np.ndarray], first: int, matrix: np.ndarray, strip: np.ndarray) -> None:
    """Multiply a run of BUMPS weights by `matrix`. `strip` has room for their rows of the covariance."""
    weights, covariance = belief
    size = len(weights)
    for new in range(BUMPS):
        for k in range(size):
            entry = 0.0
            for old in range(BUMPS):
                entry += matrix[new * BUMPS + old] * _get(covariance, first + old, k)
            strip[new * size + k] = entry
    for new in range(BUMPS):
        for k in range(size):
            entry = strip[new * size + k]
            if first <= k < first + BUMPS:
                entry = 0.0
                for old in range(BUMPS):
                    entry += matrix[(k - first) * BUMPS + old] * strip[new * size + first + old]
            _set(covariance, first + new, k, entry)

    for new in range(BUMPS):
        strip[new] = 0
        for old in range(BUMPS):
            strip[new] += matrix[new * BUMPS + old] * weights[first + old]
    for new in range(BUMPS):
        weights[first + new] = strip[new]
