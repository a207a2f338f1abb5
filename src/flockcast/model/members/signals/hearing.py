"""From the signals that a site has received to its features, and which neighbours get a seat: weights of their own."""

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, finite
from flockcast.model.members.signals.state import (
    ERROR,
    FIRST_SEAT,
    KEPT,
    LATE,
    LEVEL,
    MEAN,
    MOVE,
    NONE,
    OWN,
    PRIOR,
    SEATS,
    TILE,
    VALUES,
    Links,
    State,
)

FADE = np.array([0.0, 0.7, 0.5, 0.0])  # what is left of each value, for each tick that its signal is late
MARGIN = 4.0  # squared standard errors by which a neighbour must beat another, to take its seat


@helper
def hear(state: State, links: Links, span: Record, cutoff: int, heard: np.ndarray, features: np.ndarray) -> bool:
    """Write what each neighbour had to say at `cutoff`, and the features. Returns whether any had anything."""
    said, degree, punctual, any_heard = state.said[span.site], span.end - span.first, 0, False
    for i in range(len(features)):
        features[i] = 0.0
    for number in range(degree):
        edge, inbox = links.edges[span.first + number], links.inboxes[span.first + number]
        for value in range(VALUES):
            heard[number, value] = 0.0
        age = _age(inbox, cutoff)
        if age == NONE:
            continue
        any_heard = True
        punctual += age == 0
        _read(inbox[(cutoff - age) % KEPT], said[(cutoff - age) % KEPT], age, heard[number])
        for value in range(VALUES):
            features[MEAN * VALUES + value] += heard[number, value] / degree
            if edge.seat != NONE:
                features[(FIRST_SEAT + edge.seat) * VALUES + value] = heard[number, value]
    if _is_of(said[cutoff % KEPT], cutoff):  # its own signal cancels what the neighbours' have in common with it
        for value in range(VALUES):
            features[OWN * VALUES + value] = said[cutoff % KEPT].values[value] * punctual / degree
    return any_heard


@kernel
def seat(state: State, links: Links, spans: np.ndarray) -> None:
    """Give the free seats to neighbours that have none."""
    for span in spans:
        edges, taken, free = links.edges[span.first : span.end], np.zeros(SEATS + 1, np.bool_), 0
        for edge in edges:
            if edge.seat != NONE:
                taken[edge.seat] = True
        for edge in edges:
            while taken[free]:
                free += 1
            if edge.seat == NONE and free < SEATS:
                _give_seat(state, span.site, edge, free)
                taken[free] = True


@helper
def reseat(state: State, links: Links, span: Record) -> None:
    """The best predictor without a seat takes that of the worst, if it is clearly better."""
    best, worst = NONE, NONE
    for number in range(span.first, span.end):
        edge = links.edges[number]
        if edge.seat == NONE and (best == NONE or _evidence(edge) > _evidence(links.edges[best])):
            best = number
        if edge.seat != NONE and (worst == NONE or _evidence(edge) < _evidence(links.edges[worst])):
            worst = number
    if best != NONE and worst != NONE and _evidence(links.edges[best]) > 2 * _evidence(links.edges[worst]) + MARGIN:
        _give_seat(state, span.site, links.edges[best], links.edges[worst].seat)
        links.edges[worst].seat = NONE


@inline
def _evidence(edge: Record) -> float:
    """The square of the t statistic of its error, as a predictor of what the other signals leave unexplained."""
    return min(edge.rows, 1000) * edge.product**2 / edge.square if edge.square > 0 else 0.0


@inline
def _is_of(signal: Record, tick: int) -> bool:
    return signal.tick == tick and finite(signal.values[ERROR])


@inline
def _age(inbox: np.ndarray, cutoff: int) -> int:
    """Of the latest signal that is no later than the cutoff."""
    for age in range(LATE + 1):
        if _is_of(inbox[(cutoff - age) % KEPT], cutoff - age):
            return age
    return NONE


@inline
def _read(theirs: Record, ours: Record, age: int, heard: np.ndarray) -> None:
    """A level and a move count by their distance from the site's own at the same tick."""
    for value in range(VALUES):
        heard[value] = theirs.values[value]
    for value in (LEVEL, MOVE):
        heard[value] = heard[value] - ours.values[value] if _is_of(ours, theirs.tick) else 0.0
    for _ in range(age):
        for value in range(VALUES):
            heard[value] *= FADE[value]


@helper
def _give_seat(state: State, site: int, edge: Record, number: int) -> None:
    """Forget what was learnt of whoever had it."""
    hearer, filters = state.hearers[site], state.filters
    first = (FIRST_SEAT + number) * VALUES
    edge.seat = number
    hearer.width = max(hearer.width, (first // TILE + 1) * TILE)
    for band in range(filters.weights.shape[1]):
        for i in range(first, first + VALUES):
            filters.weights[site, band, i] = 0.0
            filters.earlier[site, band, 0, i] = 0.0
            filters.earlier[site, band, 1, i] = 0.0
        _forget(filters.covariance[site, band], hearer.width, first)
    for features in state.features[site]:
        for i in range(first, first + VALUES):
            features[i] = 0.0


@inline
def _forget(covariance: np.ndarray, width: int, first: int) -> None:
    """Put a seat's rows and columns back to the prior. See `kalman` for how they are stored."""
    start = 0
    for row in range(width):
        length = (row // TILE + 1) * TILE
        for column in range(length):
            if first <= row < first + VALUES or first <= column < first + VALUES:
                covariance[start + column] = PRIOR[row] if row == column else 0.0
        start += length
