"""For each tick, the core calls `covariates.record`, `in_hindsight`, `record`, perhaps `borrow`, and `ahead`.

`ring` is the site's ring of covariates. All that goes in or out is in the reading's unit. An effect is NaN until the
site has had a reading.
"""

from typing import NamedTuple

import numpy as np

from flockcast.core.covariates import LARGEST, believed
from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline
from flockcast.members.effects import spans
from flockcast.members.effects.basis import Work, combine, differentiate, expand, weigh
from flockcast.members.effects.state import LEVEL, SLOPE, UNKNOWN, Learnt, Memory, Terms

YOUNG = 10  # readings before any is doubted
HUBER = 2.0  # deviations of the noise beyond which an error counts for no more
QUIETEST = 0.02  # the least noise, in scales
HEAVIEST = np.float32(100)  # of the weights, which grow as a stuck sensor wears the scale away
ABSURD = 15.0  # scales from the mean. So many readings in a row beyond that show a new state of affairs:
ABSURD_RUN = 8


class ByStep(NamedTuple):
    own: np.ndarray  # the effect
    borrowed: np.ndarray  # what the loan would add to it, or NaN


@helper
def in_hindsight(
    terms: Terms, memory: Memory, ring: np.ndarray, work: Work, site: int, tick: int, date: np.void, out: ByStep
) -> None:
    """Step h of `out` is this tick's effect by its true covariates, and the weights and units of h ticks ago."""
    _arrive(terms, memory, ring, work, site, tick)
    slot = tick % memory.units.shape[1]
    for step in range(len(out.own)):
        slot = slot - 1 if slot else memory.units.shape[1] - 1
        changed = step == 0
        for column in range(len(terms.columns)):
            changed |= _take_units(work.coming[column], memory.seen[site, slot, column])
        if changed:
            expand(terms, date, work)
        _write(terms, memory, work, site, slot, step, out)


@helper
def record(
    terms: Terms,
    learnt: Learnt,
    memory: Memory,
    ring: np.ndarray,
    work: Work,
    site: int,
    tick: int,
    date: np.void,
    reading: float,
    learn: bool,
) -> float:
    """Remember the tick, and return what its effect leaves of the reading. NaN is missing."""
    weights, units = learnt.weights[site], learnt.units[site]
    _arrive(terms, memory, ring, work, site, tick)
    for column in range(len(terms.columns)):
        span = learnt.spans[site, column]
        if learn:
            now = ring[tick & (len(ring) - 1), column]
            spans.follow(terms, terms.columns[column], now, span, (weights, learnt.covariance[site]), work.spare)
        _take_units(work.coming[column], span)
    expand(terms, date, work)
    present = abs(reading) < LARGEST
    if learn and terms.form[0]["years"] and units["readings"]:
        spans.mix((weights, learnt.covariance[site]), LEVEL, 1.0, SLOPE, terms.form[0]["years"])
    if learn and present:
        _learn(terms, learnt, work, site, reading)
    elif learn and learnt.covariance[site, LEVEL] < terms.drift[kalman.CEILING, LEVEL]:
        learnt.covariance[site, LEVEL] += terms.drift[kalman.RATE, LEVEL]  # the level wanders unseen

    slot = tick % memory.units.shape[1]
    remembered = memory.weights[site, slot]
    for number in range(len(weights)):
        remembered[number] = weights[number]
    memory.units[site, slot] = units
    memory.has_loan[site, slot] = False
    for column in range(len(terms.columns)):
        memory.seen[site, slot, column] = work.coming[column]
    return reading - _effect(terms, weights, units, 0, work) if present else np.nan


@helper
def ahead(
    terms: Terms,
    memory: Memory,
    ring: np.ndarray,
    work: Work,
    site: int,
    tick: int,
    dates: np.ndarray,
    known: np.ndarray,
    out: ByStep,
) -> None:
    """The effects of the steps after `tick`, the last one recorded. A missing or wild covariate stays as it was."""
    slot = tick % memory.units.shape[1]
    for column in range(len(terms.columns)):
        work.coming[column] = memory.seen[site, slot, column]
    for step in range(len(out.own)):
        for column in range(len(terms.columns)):
            seen, value = work.coming[column], believed(ring[tick & (len(ring) - 1), column], known[step, column])
            _advance(terms.form[0], seen, seen["value"] if np.isnan(value) else value)
        expand(terms, dates[step], work)
        _write(terms, memory, work, site, slot, step, out)


@helper
def restart(terms: Terms, learnt: Learnt, site: int) -> None:
    """Forget what was learnt of a site, whose readings so far were in a scale that has proved wrong."""
    for number in range(len(terms.products)):
        spans.reset(terms, number, (learnt.weights[site], learnt.covariance[site]))
    units = learnt.units[site]
    units["readings"] = 0
    units["scale"] = 0
    units["noise"] = 0
    units["far"] = 0


@inline
def _advance(form: np.void, seen: np.void, value: float) -> None:
    seen["value"] = value
    seen["fast"] += form["fast"] * (value - seen["fast"])
    seen["slow"] += form["slow"] * (value - seen["slow"])


@helper
def _arrive(terms: Terms, memory: Memory, ring: np.ndarray, work: Work, site: int, tick: int) -> None:
    """Make `work.coming` the covariates of this tick, in the units of the last."""
    for column in range(len(terms.columns)):
        work.coming[column] = memory.seen[site, (tick - 1) % memory.units.shape[1], column]
        seen, now = work.coming[column], ring[tick & (len(ring) - 1), column]
        if now["readings"] <= 1 or seen["kind"] == UNKNOWN:
            seen["fast"] = seen["slow"] = now["mean"]
        _advance(terms.form[0], seen, now["value"])


@inline
def _take_units(seen: np.void, source: np.void) -> bool:
    changed = seen["kind"] != source["kind"] or seen["origin"] != source["origin"] or seen["unit"] != source["unit"]
    seen["kind"] = source["kind"]
    seen["origin"] = source["origin"]
    seen["unit"] = source["unit"]
    return changed


@inline
def _write(terms: Terms, memory: Memory, work: Work, site: int, slot: int, step: int, out: ByStep) -> None:
    units = memory.units[site, slot]
    out.own[step] = _effect(terms, memory.weights[site, slot], units, step + 1, work)
    out.borrowed[step] = np.nan
    if memory.has_loan[site, slot]:
        out.borrowed[step] = _effect(terms, memory.with_loan[site, slot], units, step + 1, work) - out.own[step]


@inline
def _effect(terms: Terms, weights: np.ndarray, units: np.void, steps: int, work: Work) -> float:
    if units["readings"] == 0:
        return np.nan
    growth = weights[SLOPE] * steps * terms.form[0]["years"]
    return units["level"] + units["scale"] * (combine(weigh(terms, weights, work)) + growth)


@helper
def _learn(terms: Terms, learnt: Learnt, work: Work, site: int, reading: float) -> None:
    form, units = terms.form[0], learnt.units[site]
    weights, covariance = learnt.weights[site], learnt.covariance[site]
    if _is_absurd(units, reading) and units["far"] >= ABSURD_RUN:
        restart(terms, learnt, site)
    _rescale(form, units, weights, reading)
    if units["scale"] == 0:
        return

    sums = weigh(terms, weights, work)
    error = min(max((reading - units["level"]) / units["scale"] - combine(sums), -1e6), 1e6)
    differentiate(terms, sums, work)
    uncertainty = kalman.project(covariance, terms.drift, work.filter)
    if not -0.5 * form["noise"] < uncertainty < np.inf:  # rounding has ruined the covariance
        restart(terms, learnt, site)
        return
    surprise = abs(error) * np.sqrt(form["noise"] / (form["noise"] + uncertainty))  # what the weights cannot excuse
    noise = max(units["noise"] / units["scale"], QUIETEST)
    discount = 1.0
    if units["readings"] > YOUNG:
        discount = max(surprise / (HUBER * noise), 1.0)
        surprise = min(surprise, 5 * noise)
    kalman.correct(weights, work.filter, error, uncertainty + form["noise"] * discount)
    kalman.finish(covariance, terms.drift, work.filter)

    rate = max(10 * form["rate"], 1 / units["readings"])
    units["noise"] = units["scale"] * np.sqrt(noise * noise + rate * (surprise * surprise - noise * noise))
    units["level"] += units["scale"] * weights[LEVEL]  # a level far from zero needs more digits than a weight has
    weights[LEVEL] = 0


@inline
def _is_absurd(units: np.void, reading: float) -> bool:
    absurd = units["readings"] > YOUNG and 0 < ABSURD * units["scale"] < abs(reading - units["mean"])
    units["far"] = units["far"] + 1 if absurd else 0
    return absurd


@inline
def _rescale(form: np.void, units: np.void, weights: np.ndarray, reading: float) -> None:
    """Update the readings' moments. The weights keep their worth, and their uncertainty follows the scale."""
    if units["readings"] == 0:
        units["level"] = units["mean"] = reading
    units["readings"] += 1
    before, rate = units["scale"], max(form["rate"], 1 / units["readings"])
    deviation = reading - units["mean"]
    if units["far"]:
        deviation = np.copysign(ABSURD * before, deviation)
    units["mean"] += rate * deviation
    units["scale"] = np.sqrt((1 - rate) * (before * before + rate * deviation * deviation))
    if units["scale"] > 0:
        ratio = np.float32(before / units["scale"])
        for number in range(form["gain"]):
            weights[number] = min(max(weights[number] * ratio, -HEAVIEST), HEAVIEST)
