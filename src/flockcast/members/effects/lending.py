"""The flock's effects, and what a site borrows of them.

A pool travels with the shared belief. It holds a running mean of the weights of the sites that it has passed, in each
one's own scale. A site never learns from it. It asks how its weights would differ had their prior been centred there:

    loan = P · P₀⁻¹ · mean

So the loan is large in what the site has seldom seen, and vanishes in what it has seen often.
"""

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import clip
from flockcast.members.effects.basis import Work
from flockcast.members.effects.spans import entry
from flockcast.members.effects.state import NO_COLUMN, NUMBER, UNKNOWN, Learnt, Memory, Terms

MEAN, SQUARE, EVIDENCE = range(3)  # of a pool: the moments of each weight less its prior, and the rows behind them
REACH = 1000.0  # rows, of any site, over which the evidence fades
HEAVIEST = 5.0  # of a weight that is lent or borrowed
SLIGHT = 1e-6  # a mean below this is none, and its square might be zero


def no_pools(sites: int, size: int) -> np.ndarray:
    return np.zeros((sites, 3, size), np.float32)


@helper
def lend(terms: Terms, learnt: Learnt, site: int, rows: int, pool: np.ndarray) -> None:
    """The pool has passed so many more of the site's rows. Each weight counts as far as the site has learnt it."""
    kept = np.exp(-rows / REACH)
    for number in range(pool.shape[1]):
        term = terms.products[number]
        pool[EVIDENCE, number] = kept * max(pool[EVIDENCE, number], 0)
        certainty = 1 - entry(learnt.covariance[site], number, number) / term["variance"]
        evidence = rows * certainty
        if evidence > 0 and _travels(term, learnt.spans[site]):
            pool[EVIDENCE, number] += evidence
            weight = clip(learnt.weights[site, number] - term["mean"], HEAVIEST)
            rate = evidence / pool[EVIDENCE, number]
            pool[MEAN, number] += rate * (weight - pool[MEAN, number])
            pool[SQUARE, number] += rate * (weight * weight - pool[SQUARE, number])


@helper
def borrow(terms: Terms, learnt: Learnt, memory: Memory, work: Work, site: int, tick: int, pool: np.ndarray) -> None:
    """After `record`: remember the tick's weights with the loan as well."""
    for number in range(len(terms.products)):
        term = terms.products[number]
        offered = _agreed(pool, number) if _travels(term, learnt.spans[site]) else 0.0
        work.filter.gradient[number] = offered / term["variance"]
    kalman.project(learnt.covariance[site], terms.drift, work.filter)
    slot = tick % memory.units.shape[1]
    for number in range(len(terms.products)):
        memory.with_loan[site, slot, number] = learnt.weights[site, number] + work.filter.gain[number]
    memory.has_loan[site, slot] = True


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
