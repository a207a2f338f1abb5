"""What a site keeps of its own signals, of each neighbour's, and of what they have been worth."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters
from flockcast.kernels.filters import Filters
from flockcast.model.bands import bands
from flockcast.readings.fleet_clock import NEVER

ERROR, BIAS, LEVEL, MOVE = range(4)  # the values of a signal, as in `messages.Signal`
VALUES = 4
SIGNAL = np.dtype([("tick", "i8"), ("values", "f4", (VALUES,))])  # the values are NaN where there was no reading
LIMIT = 6.0  # on the size of each value

AHEAD = 3  # ticks by which a neighbour may lead,
LATE = 4  # or lag, and still be heard
KEPT = AHEAD + 1 + LATE  # a ring of signals has this many, by tick

# The features come in groups of VALUES: the neighbours' mean, the site's own signal, and then a seat for each neighbour
# that is followed by name. The rest count only towards the mean, so the filters do not grow with the degree.
MEAN, OWN, FIRST_SEAT = range(3)
SEATS = 18
TILE = 16  # features. The filter works on whole vectors, and a narrower filter is then the start of a wider one
NONE = -1  # in place of a seat, an edge or a site

_VARIANCES = np.array([0.002, 0.001, 0.002, 0.008])  # of a seat's weights, before any label
PRIOR = np.concatenate([4 * _VARIANCES, _VARIANCES, np.tile(_VARIANCES, SEATS)]).astype(np.float32)

TELLER = np.dtype(
    [
        ("tick", "i8"),  # of its latest signal,
        ("told", "i8"),  # and of the last that went to its neighbours
        ("readings", "f8"),  # in the next two
        ("mean", "f8"),
        ("variance", "f8"),
        ("bias", "f8"),  # the recent mean of its scaled error
    ]
)
UNIT = np.dtype([("square", "f8"), ("rows", "f8")])  # the running mean square of one band's errors
HEARER = np.dtype(
    [
        ("width", "i8"),  # the features in use
        ("rows", "f8"),  # labels of the first step that it has had signals for,
        ("square", "f8"),  # and their running mean square
        ("agreement", "f8"),  # over the last few: the mean of the prediction times the label,
        ("boldness", "f8"),  # and of the prediction's square
    ]
)
EDGE = np.dtype(  # a neighbour, as one site knows it
    [
        ("seat", "i8"),
        ("latest", "i8"),  # the tick of its last signal
        ("rows", "f8"),  # in the next three running means:
        ("product", "f8"),  # of its error times what the others' signals leave of the label,
        ("square", "f8"),  # of its error's square,
        ("gain", "f8"),  # and of its part in the squared error that the correction removes
    ]
)
SPAN = np.dtype([("site", "i8"), ("first", "i8"), ("end", "i8")])  # a site's place in the `State`, and its edges


class State(NamedTuple):
    """By site."""

    tellers: np.ndarray  # TELLER
    said: np.ndarray  # a ring of its own SIGNALs
    units: np.ndarray  # UNIT, by band
    hearers: np.ndarray  # HEARER
    cutoffs: np.ndarray  # a ring of the recent cutoffs at which it had any signal,
    features: np.ndarray  # and the features of each
    filters: Filters  # one for each band of steps


class Links(NamedTuple):
    """By edge."""

    edges: np.ndarray  # EDGE
    inboxes: np.ndarray  # a ring of the neighbour's SIGNALs


class Attached(NamedTuple):
    state: State
    links: Links
    spans: np.ndarray  # SPAN, by the sites of a batch's rows


def width(seats: int) -> int:
    """The features that it takes to fill that many seats, or all that there are."""
    return -(-(FIRST_SEAT + min(seats, SEATS)) * VALUES // TILE) * TILE


def new_site(horizon: int, features: int) -> State:
    tellers = np.zeros(1, TELLER)
    tellers["tick"] = NEVER
    tellers["told"] = NEVER
    steps = bands(horizon)["middle"]
    return State(
        tellers=tellers,
        said=_rings(1),
        units=np.zeros((1, len(steps)), UNIT),
        hearers=np.zeros(1, HEARER),
        cutoffs=np.full((1, horizon), NEVER),
        features=np.zeros((1, horizon, features), np.float32),
        filters=filters.linear(PRIOR[:features], steps),
    )


def new_links(count: int) -> Links:
    edges = np.zeros(count, EDGE)
    edges["seat"] = NONE
    edges["latest"] = NEVER
    return Links(edges, _rings(count))


def _rings(count: int) -> np.ndarray:
    rings = np.zeros((count, KEPT), SIGNAL)
    rings["tick"] = NEVER
    return rings
