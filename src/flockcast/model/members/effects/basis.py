"""From what is known about a time to the values of the terms, and from those to the effect."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import clip
from flockcast.kernels.vectors import SINGLES, load, store, total
from flockcast.model.members.effects.state import (
    AFTER,
    BEFORE,
    BINARY,
    BRIDGE,
    BUMP,
    BUMPS,
    CODE,
    FLAG,
    HOLIDAY,
    KNOTS,
    LINEAR,
    LOGARITHM,
    MONTH_WAVES,
    NUMBER,
    OFF,
    ONE,
    SEEN,
    TO_SUNDAY,
    VIEW,
    WEEKDAYS,
    WEEKEND,
    WORKING_DAYS,
    YEAR_KNOTS,
    YEAR_WAVES,
    ZERO,
    Terms,
)

REACH = 2.5  # a covariate's bumps cover its origin ± so many units, and level off beyond
SPACING = 2 * REACH / (BUMPS - 3)
FARTHEST = 6.0  # where its line does too
LIFT = 1.0  # scales by which the shape is raised before the gain acts, so that a gain moves the mean as well


class Expansion(NamedTuple):
    factors: np.ndarray
    values: np.ndarray  # of the terms
    swings: np.ndarray  # what each weekly term would gain on a Sunday
    spare: np.ndarray  # for a change of a covariate's units
    coming: np.ndarray  # SEEN: the covariates at the time in question
    filter: kalman.Work


class TermSums(NamedTuple):
    added: float
    shape: float  # with the rest's share of the swing
    gain: float
    rest: float
    swing: float  # from this day's shape to Sunday's


def workspace(terms: Terms) -> Expansion:
    size, count = len(terms.products), terms.form[0]["factors"]
    spare = BUMPS * (size + BUMPS) if len(terms.columns) else 0
    numbers = np.zeros(count + 2 * size + spare, np.float32)
    return Expansion(
        numbers[:count],
        numbers[count : count + size],
        numbers[count + size : count + 2 * size],
        numbers[count + 2 * size :],
        np.zeros(len(terms.columns), SEEN),
        kalman.workspace.py_func(terms.drift),
    )


@helper
def expand(terms: Terms, date: np.void, work: Expansion) -> None:
    """Fill `work.values` and `work.swings`, for `date` and `work.coming`."""
    form, factors = terms.form[0], work.factors
    factors[ONE] = 1
    factors[ZERO] = 0
    factors[HOLIDAY] = date["holiday"]
    factors[BEFORE] = date["before"]
    factors[AFTER] = date["after"]
    factors[BRIDGE] = date["bridge"]
    factors[WORKING_DAYS] = date["working_days"]
    if form["weekly"] < form["gain"]:
        weekday = date["clock"] // form["day"] % 7 if form["day"] else date["weekday"]
        _weekday(weekday, weekday >= 5 if form["day"] else date["weekend"] > 0, factors)
    if form["years"]:
        _waves(date["month"], 2, factors, MONTH_WAVES)
        _waves(date["year"], 2, factors, YEAR_WAVES)
        _knots(date["year"], factors)
    for season in terms.seasons:
        _waves(date["clock"] % season["period"] / season["period"], season["harmonics"], factors, season["factor"])
    for number in range(len(terms.columns)):
        column, seen = terms.columns[number], work.coming[number]
        for view in range(column["views"]):
            value = seen["value"] if view == 0 else seen["fast"] if view == 1 else seen["slow"]
            _view(seen, value, form["logarithm"] > 0, factors, column["factor"] + view * VIEW)
        if form["logarithm"] and seen["value"] > 0 and seen["reference"] > 0:
            factors[column["factor"] + LOGARITHM] = clip(np.log(seen["value"] / seen["reference"]), FARTHEST)

    for number in range(len(terms.products)):
        term = terms.products[number]
        work.values[number] = factors[term["left"]] * factors[term["right"]]
    if form["rest"] < len(terms.products):
        for number in range(form["weekly"], form["gain"]):
            term = terms.products[number]
            work.swings[number] = factors[term["left"] + TO_SUNDAY] * factors[term["right"]]


@inline
def _weekday(weekday: int, weekend: bool, factors: np.ndarray) -> None:
    """Less their means over a week, so that the level is the week's."""
    for day in range(7):
        factors[WEEKDAYS + day] = (day == weekday) - 1 / 7
        factors[WEEKDAYS + TO_SUNDAY + day] = int(day == 6) - int(day == weekday)
    factors[WEEKEND] = weekend - 2 / 7
    factors[WEEKEND + TO_SUNDAY] = not weekend


@helper
def _waves(phase: float, harmonics: int, factors: np.ndarray, start: int) -> None:
    angle = 2 * np.pi * phase
    cosine = first_cosine = np.cos(angle)
    sine = first_sine = np.sin(angle)
    for harmonic in range(harmonics):
        factors[start + 2 * harmonic] = cosine
        factors[start + 2 * harmonic + 1] = sine
        cosine, sine = cosine * first_cosine - sine * first_sine, sine * first_cosine + cosine * first_sine


@inline
def _knots(year: float, factors: np.ndarray) -> None:
    """Hats round the year, less their mean."""
    for knot in range(KNOTS):
        factors[YEAR_KNOTS + knot] = -1 / KNOTS
    knot = int(year * KNOTS)
    onward = year * KNOTS - knot
    factors[YEAR_KNOTS + knot % KNOTS] += 1 - onward
    factors[YEAR_KNOTS + (knot + 1) % KNOTS] += onward


@inline
def _view(seen: np.void, value: float, has_logarithm: bool, factors: np.ndarray, start: int) -> None:
    for place in range(start, start + VIEW):
        factors[place] = 0
    if seen["kind"] == CODE:
        factors[start + LINEAR] = value
    elif seen["kind"] == BINARY and has_logarithm and seen["origin"] > 0:
        return  # two prices or two capacities are no flag, and their elasticity will hold for a third
    elif seen["kind"] == BINARY:
        factors[start + LINEAR] = factors[start + FLAG] = min(max((value - seen["origin"]) / seen["unit"], 0.0), 1.0)
    elif seen["kind"] == OFF:  # so that the flock can tell a site the effect of its first promotion
        factors[start + LINEAR] = factors[start + FLAG] = min(max(value, 0.0), 1.0)
    elif seen["kind"] == NUMBER:
        position = min(max((value - seen["origin"]) / seen["unit"], -FARTHEST), FARTHEST)
        factors[start + LINEAR] = position
        bumps(position, factors, start + BUMP)


@helper
def bumps(position: float, out: np.ndarray, start: int) -> None:
    """Cubic B-splines, which add up to one. Only the four that are not zero are written."""
    along = (min(max(position, -REACH), REACH) + REACH) / SPACING
    first = min(int(along), BUMPS - 4)
    onward = along - first
    back = 1 - onward
    out[start + first] = back * back * back / 6
    out[start + first + 1] = 2 / 3 - onward * onward * (1 - onward / 2)
    out[start + first + 2] = 2 / 3 - back * back * (1 - back / 2)
    out[start + first + 3] = onward * onward * onward / 6


@inline
def _dot(weights: np.ndarray, values: np.ndarray, start: int, stop: int) -> float:
    sums = load(values, 0, 0)
    for first in range(start, stop, SINGLES):
        sums = sums + load(weights, first, stop - first) * load(values, first, stop - first)
    return float(total(sums))


@helper
def weigh(terms: Terms, weights: np.ndarray, work: Expansion) -> TermSums:
    form = terms.form[0]
    rest = swing = 0.0
    if form["rest"] < len(weights):
        rest = _dot(weights, work.values, form["rest"], len(weights))
        swing = _dot(weights, work.swings, form["weekly"], form["gain"])
    added = _dot(weights, work.values, 0, form["shape"])
    shape = _dot(weights, work.values, form["shape"], form["gain"]) + rest * swing
    gain = _dot(weights, work.values, form["gain"], form["rest"])
    return TermSums(np.float64(added), np.float64(shape), np.float64(gain), rest, swing)


@inline
def combine(sums: TermSums) -> float:
    """The effect less the level, in scales."""
    return sums.added + sums.shape + sums.gain * (sums.shape + LIFT)


@helper
def differentiate(terms: Terms, sums: TermSums, work: Expansion) -> None:
    """Write the gradient of `combine` by the weights, for the filter."""
    form, gradient = terms.form[0], work.filter.gradient
    _scaled(gradient, work.values, 0, form["shape"], 1.0)
    _scaled(gradient, work.values, form["shape"], form["gain"], 1 + sums.gain)
    _scaled(gradient, work.values, form["gain"], form["rest"], sums.shape + LIFT)
    _scaled(gradient, work.values, form["rest"], len(work.values), sums.swing * (1 + sums.gain))
    if sums.rest:
        for number in range(form["weekly"], form["gain"]):
            gradient[number] += sums.rest * (1 + sums.gain) * work.swings[number]


@inline
def _scaled(out: np.ndarray, values: np.ndarray, start: int, stop: int, factor: float) -> None:
    for first in range(start, stop, SINGLES):
        store(out, first, stop - first, load(values, first, stop - first) * factor)
