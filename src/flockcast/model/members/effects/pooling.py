"""Partial pooling: the flock's effects, and how far a site leans towards them.

A pool travels with the shared belief. It holds a running mean of the weights of the sites that it has passed, in each
one's own scale. A site never learns from it. It asks how its weights would differ had their prior been centred there:

    pooled = P · P₀⁻¹ · mean

So that is large in what the site has seldom seen, and vanishes in what it has seen often.
"""

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import clip
from flockcast.model.batch import Work
from flockcast.model.members.effects.spans import entry
from flockcast.model.members.effects.state import NO_COLUMN, NUMBER, UNKNOWN, Terms

MEAN, SQUARE, EVIDENCE = range(3)  # of a pool: the moments of each weight less its prior, and the rows behind them
REACH = 1000.0  # rows, of any site, over which the evidence fades
HEAVIEST = 5.0  # of a weight that is pooled
SLIGHT = 1e-6  # a mean below this is none, and its square might be zero


@kernel
def contribute(job: Work, visits: np.ndarray) -> None:
    """Each pool has passed so many more of its site's rows. A weight counts as far as the site has learnt it."""
    terms, learnt, pools = job.plan, job.learnt, job.shared.pool
    for visit in visits:
        site, pool, kept = visit.site, pools[visit.site], np.exp(-visit.count / REACH)
        for number in range(pool.shape[1]):
            term = terms.products[number]
            pool[EVIDENCE, number] = kept * max(pool[EVIDENCE, number], 0)
            certainty = 1 - entry(learnt.covariance[site], number, number) / term["variance"]
            evidence = visit.count * certainty
            if evidence > 0 and _travels(term, learnt.spans[site]):
                pool[EVIDENCE, number] += evidence
                weight = clip(learnt.weights[site, number] - term["mean"], HEAVIEST)
                rate = evidence / pool[EVIDENCE, number]
                pool[MEAN, number] += rate * (weight - pool[MEAN, number])
                pool[SQUARE, number] += rate * (weight * weight - pool[SQUARE, number])


@helper
def lean(
    terms: Terms, covariance: np.ndarray, spans: np.ndarray, pool: np.ndarray, work: kalman.Work, out: np.ndarray
) -> None:
    """Write what the pool adds to the weights."""
    for number in range(len(out)):
        term = terms.products[number]
        work.gradient[number] = (_agreed(pool, number) if _travels(term, spans) else 0.0) / term["variance"]
    kalman.project(covariance, terms.drift, work)
    for number in range(len(out)):
        out[number] = work.gain[number]


@helper
def follow(before: np.ndarray, work: kalman.Work, variance: float, out: np.ndarray) -> None:
    """The same after one update of the filter, from what it was `before`, with no pass over the covariance."""
    along = np.float32(0)
    for number in range(len(out) if variance < np.inf else 0):
        along += work.gradient[number] * before[number]
    along = np.float32(along / variance)
    for number in range(len(out)):
        out[number] = before[number] - (along * work.gain[number] if along else np.float32(0))


@inline
def _agreed(pool: np.ndarray, number: int) -> float:
    """The mean, as far as the sites agree on it: times its square's share of the mean square."""
    mean = clip(pool[MEAN, number], HEAVIEST)
    return mean**3 / max(pool[SQUARE, number], mean**2) if abs(mean) > SLIGHT else 0.0


@inline
def _travels(term: np.void, spans: np.ndarray) -> bool:
    """A number's curve stays at home: its units are the site's own, and sites answer the weather too differently."""
    if term["column"] == NO_COLUMN:
        return True
    kind = spans[term["column"]]["kind"]
    return kind != UNKNOWN and kind != NUMBER
