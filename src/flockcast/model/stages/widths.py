"""How a band's width follows what the network did not know.

The network gives a width for its own forecast. The stack may expect a promotion, or a far higher level, or its members
may disagree. So the logarithm of the width gains a weighted sum of four such terms. A Kalman filter for each band of
steps learns the weights from the size of the errors, so bands scale with the level only where errors do.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, clip, towards

# The terms, each a logarithm: the forecast over the network's own; and, each less its usual value, the forecast over
# the width, one over the width, and the members' disagreement over the width.
LIFT, LEVEL, CONSTANT, DISAGREEMENT = range(4)
MEANS = np.array([0.55, 0.05, 0.15, 0.45], np.float32)  # of the weights
VARIANCES = np.array([0.1, 0.1, 0.05, 0.1], np.float32)
DRIFT = np.array([3e-4 * VARIANCES, VARIANCES])
RATE = 0.003  # of the terms' usual values
NOISE = 1.5  # the variance of one error's size, at the first step
SOFTENING = 0.15  # of the width, which is added to a forecast that may be zero
LARGEST = 3.0  # of a term, and of their sum


class Widths(NamedTuple):
    """By site and band."""

    weights: np.ndarray
    covariance: np.ndarray
    usual: np.ndarray  # by term
    labels: np.ndarray


class Workspace(NamedTuple):
    terms: np.ndarray
    filter: kalman.Work
    drift: np.ndarray


def blank(bands: int) -> Widths:
    return Widths(
        weights=np.tile(MEANS, (1, bands, 1)),
        covariance=np.tile(kalman.packed(np.diag(VARIANCES)), (1, bands, 1)),
        usual=np.zeros((1, bands, len(MEANS))),
        labels=np.zeros((1, bands)),
    )


def workspace() -> Workspace:
    return Workspace(np.zeros(len(MEANS)), kalman.workspace.py_func(MEANS), DRIFT)


@inline
def level(query: Record) -> float:
    """The logarithm of the forecast over the width, or 0 where that has no meaning."""
    return np.log(max(query.forecast, 0.0) / query.width + SOFTENING) if query.floor == 0 and query.width > 0 else 0.0


@helper
def adjust(widths: Widths, site: int, query: Record, work: Workspace) -> None:
    """Scale the query's width, and leave its terms in `work`."""
    if not query.width > 0:
        return
    usual, terms, softening = widths.usual[site, query.band], work.terms, SOFTENING * query.width
    terms[LIFT], terms[LEVEL] = 0.0, usual[LEVEL]
    if query.floor == 0:
        terms[LIFT] = np.log((max(query.forecast, 0.0) + softening) / (query.spread_from + softening))
        terms[LEVEL] = level(query)
    terms[CONSTANT] = -np.log(query.width)
    terms[DISAGREEMENT] = np.log1p(query.disagreement / query.width)
    total = 0.0
    for term in range(len(terms)):
        total += widths.weights[site, query.band, term] * _centred(widths, site, query.band, term, terms)
    query.width *= np.exp(clip(total, LARGEST))


@helper
def learn(widths: Widths, site: int, label: Record, surprise: float, work: Workspace) -> None:
    """After `adjust`. `surprise` is the error's size over the one expected, less one."""
    band, covariance = label.band, widths.covariance[site, label.band]
    for term in range(len(work.terms)):
        work.filter.gradient[term] = _centred(widths, site, band, term, work.terms)
    uncertainty = kalman.project(covariance, work.drift, work.filter)
    kalman.correct(widths.weights[site, band], work.filter, surprise, uncertainty + NOISE * np.sqrt(label.step))
    kalman.finish(covariance, work.drift, work.filter)
    widths.labels[site, band] += 1
    usual = widths.usual[site, band]
    for term in range(LEVEL, len(usual)):
        usual[term] = towards(usual[term], work.terms[term], RATE, widths.labels[site, band])


@inline
def _centred(widths: Widths, site: int, band: int, term: int, terms: np.ndarray) -> float:
    is_known = term == LIFT or widths.labels[site, band] > 0
    return clip(terms[term] - widths.usual[site, band, term], LARGEST) if is_known else 0.0
