"""One update of the weights, from a reading whose terms are in `work`."""

import numpy as np

from flockcast.kernels import kalman
from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, clip, towards, winsorised
from flockcast.kernels.surprise import tracked_variance
from flockcast.model.members.effects import spans
from flockcast.model.members.effects.basis import Expansion, combine, differentiate, weigh
from flockcast.model.members.effects.state import LEVEL, SHIFT, Belief, Terms

YOUNG = 10  # readings before any is discounted
HUBER = 2.0  # deviations of the noise beyond which an error counts for no more
WILDEST = 3.5  # and beyond which it adds no more to the noise, or two paydays a month would keep that high
SCATTER = 0.7  # of the errors' variance, which is added to a reading's, so that a noisy site learns slowly
QUIETEST = 0.02  # the least noise, in scales
HEAVIEST = np.float32(100)  # of the weights, which grow as a stuck sensor wears the scale away
FARTHEST = 15.0  # scales from the mean, beyond which a reading moves the scale no more
POWER = 1.5  # of its mean, that the variance of a reading grows with: between that of counts and that of amounts
HASTE = 3.0  # with which the first guess at that variance fades: sales may vary by 1% or by 100%
FLOOR = 0.01  # of that variance, so that a run of zeros does not drive the logarithm down for ever


@helper
def restart(terms: Terms, belief: Belief, units: Record) -> None:
    for number in range(len(terms.products)):
        spans.reset(terms, number, belief)
    units.readings = units.scale = units.noise = units.mean = units.leant = 0


@helper
def add(terms: Terms, belief: Belief, units: Record, work: Expansion, reading: float) -> None:
    """An extended Kalman filter, in units of the readings' deviation."""
    form, (weights, covariance, _) = terms.form[0], belief
    _rescale(form, units, belief, reading)
    if units.scale == 0:
        return
    sums = weigh(terms, weights, work)
    error = clip((reading - units.level) / units.scale - combine(sums), 1e6)
    differentiate(terms, sums, work)
    uncertainty = kalman.project(covariance, terms.drift, work.filter)
    if not -0.5 * form.noise < uncertainty < np.inf:  # rounding has ruined the covariance
        restart(terms, belief, units)
        return
    noise = max(units.noise / units.scale, QUIETEST)
    variance = form.noise + SCATTER * noise * noise
    surprise = abs(error) * np.sqrt(variance / (variance + uncertainty))  # what the weights cannot excuse
    discount = 1.0
    if units.readings > YOUNG:
        discount = max(surprise / (HUBER * noise), 1.0)
        surprise = min(surprise, WILDEST * noise)
    units.noise = units.scale * np.sqrt(towards(noise * noise, surprise * surprise, 10 * form.rate, units.readings))
    _correct(weights, units, work, error, uncertainty + variance * discount)


@helper
def multiply(
    terms: Terms, belief: Belief, units: Record, dispersion: np.ndarray, work: Expansion, reading: float
) -> None:
    """A dynamic generalised linear model with a log link (West, Harrison and Migon, 1985).

    The effect is taken to have a gamma distribution, which a count updates exactly. So it can follow a closure or a
    tenfold promotion at once, where a linearised filter would overshoot.
    """
    (weights, covariance, _), rate = belief, 10 * terms.form[0].rate
    units.readings += 1
    units.mean = towards(units.mean, reading, rate, units.readings)
    if not units.mean > 0:
        return
    if not units.scale:
        units.scale = 1.0
        units.level = np.log(units.mean)
    sums = weigh(terms, weights, work)
    size = np.exp(clip(units.level + combine(sums) - np.log(units.mean), 12.0))  # of the effect, over the mean
    differentiate(terms, sums, work)
    uncertainty = kalman.project(covariance, terms.drift, work.filter)
    if not 0 < uncertainty < np.inf:
        restart(terms, belief, units)
        return

    ratio, precision = reading / units.mean / size, size * size / (size**POWER + FLOOR)
    error = (ratio - 1) * np.sqrt(precision)
    count = precision / tracked_variance(dispersion, error, uncertainty * precision, HASTE)
    growth = (1 / uncertainty + count * ratio) / (1 / uncertainty + count)
    variance = uncertainty + 1 / (count * growth)
    _correct(weights, units, work, np.log(growth) * variance / uncertainty, variance)


@inline
def _correct(weights: np.ndarray, units: Record, work: Expansion, error: float, variance: float) -> None:
    kalman.correct(weights, work.filter, error, variance)
    units.level += units.scale * weights[LEVEL]  # a level far from zero needs more digits than a weight has
    weights[LEVEL] = 0


@inline
def _rescale(form: Record, units: Record, belief: Belief, reading: float) -> None:
    """Update the readings' moments. The weights keep their worth, and their uncertainty follows the scale."""
    if units.readings == 0:
        units.level = units.mean = reading
    units.readings += 1
    before, rate = units.scale, max(form.rate, 1 / units.readings)
    deviation = winsorised(reading - units.mean, before * before, FARTHEST, units.readings, YOUNG)
    units.mean += rate * deviation
    units.scale = np.sqrt((1 - rate) * (before * before + rate * deviation * deviation))
    if units.scale > 0:
        (weights, _, taken), ratio = belief, np.float32(before / units.scale)
        for number in range(form.gain):
            weights[number] = min(max(weights[number] * ratio, -HEAVIEST), HEAVIEST)
            taken[SHIFT, number] = min(max(taken[SHIFT, number] * ratio, -HEAVIEST), HEAVIEST)
