"""Mixing one prediction with a rival, by how each has done lately at this site.

The rival's share is the least-squares one, from a first guess, and stays between 0 and 1.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.records import Record, finite, floats, towards

TALLY = floats(
    "product",  # the sums of a regression of the first prediction's error on the rival's distance from it
    "square",
    "error",  # the mix's recent squared error
    "rows",
)
RATE = 0.002


class Trust(NamedTuple):
    """The first guess at the rival's share."""

    young: float  # before any label,
    old: float  # and in the end
    youth: float  # the rows that take it halfway
    confidence: float  # in the guess, as a number of telling rows


@inline
def share(tally: Record, trust: Trust) -> float:
    guess = trust.old + (trust.young - trust.old) / (1 + tally.rows / trust.youth)
    return min(max((tally.product + trust.confidence * guess) / (tally.square + trust.confidence), 0.0), 1.0)


@inline
def mix(tally: Record, trust: Trust, first: float, rival: float) -> float:
    return first + share(tally, trust) * (rival - first) if finite(rival) else first


@inline
def learn(tally: Record, trust: Trust, first: float, rival: float, label: float) -> None:
    error = label - mix(tally, trust, first, rival)
    distance = rival - first
    if not finite(error * error + distance * distance):
        return
    tally.rows += 1
    tally.error = towards(tally.error, error * error, 0.02, tally.rows)
    noise = tally.error + (error * error + distance * distance) / 16
    if noise > 0:  # dividing by the recent errors lets calm and wild stretches count alike
        tally.product += distance * (label - first) / noise - RATE * tally.product
        tally.square += distance * distance / noise - RATE * tally.square


@kernel
def blend(tallies: np.ndarray, trust: Trust, first: np.ndarray, rival: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's mix, from the labels before it. There is a tally for each column."""
    mixed = np.empty(first.shape)
    for row in range(len(first)):
        for column, tally in enumerate(tallies):
            mixed[row, column] = mix(tally, trust, first[row, column], rival[row, column])
            learn(tally, trust, first[row, column], rival[row, column], labels[row, column])
    return mixed
