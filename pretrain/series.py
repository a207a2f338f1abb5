"""Synthetic series. The network knows only what it finds here, so this is where its accuracy is decided.

A series is a hidden process, slow like a business's figures or fast like a sensor's, with events and seasons added.
It is then measured, as a positive amount, a count or a share, and the measurements are damaged as real ones are.
"""

import numpy as np
from numpy.random import Generator

from flockcast.model.members.pretrained.inputs import OLDEST
from pretrain.lives import life_cycle, running_total
from pretrain.processes import Plan, between, chance, cycles, persist, profile, regimes, shocks, wander

# Seasons, and how often each set is drawn. None stands for one to four of any lengths.
_CALENDARS = {
    (): 16,
    (4,): 9,
    (12,): 18,
    (52,): 6,
    (5,): 1,
    (7,): 3,
    (7, 365): 8,
    (7, 30, 365): 0.5,
    (365,): 1,
    (24,): 6,
    (24, 168): 14,
    (48, 336): 1.5,
    (96, 672): 0.7,
    (288,): 1,
    (288, 2016): 0.3,
    None: 7,
}
_ODDS = np.cumsum(list(_CALENDARS.values())) / sum(_CALENDARS.values())


def plan(rng: Generator) -> Plan:
    seasons = list(_CALENDARS)[np.searchsorted(_ODDS, rng.random())]
    if seasons is None:
        lengths = [int(between(rng, 2, 70))]
        if chance(rng, 0.4):  # as a period that was found is
            lengths = [int(between(rng, 5, 500))]
        for _ in range(rng.integers(4) * (lengths[0] < 70)):
            lengths.append(lengths[-1] * rng.integers(2, 8) if chance(rng, 0.5) else lengths[-1] + rng.integers(1, 90))
        seasons = tuple(int(length) for length in lengths)
    first, longest = (seasons[0], seasons[-1]) if seasons else (0, 0)
    slow = chance(rng, 0.75 if first in (0, 4, 12) else 0.35 if first == 52 else 0.08)
    if slow:
        history = 0 if chance(rng, 0.6 if first < 12 else 0.35) else between(rng, 60, max(170, 6 * first))
    else:
        history = 0 if chance(rng, 0.15) else between(rng, 100, min(max(10 * longest, 30 * first, 700), OLDEST))
        if chance(rng, 0.5):
            history = max(history, min(longest * rng.uniform(2, 9), OLDEST))
    horizon = min(max(2 * first, 9 if slow else 30), 64) if first != 52 else 26
    if chance(rng, 0.1 if history > 200 else 0.01):
        horizon = between(rng, 64, 1000 if chance(rng, 0.3) else 200)
    return Plan(seasons, slow, int(history), int(max(horizon, 9)))


def draw(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """Readings, with NaN for those that are missing. The first never is."""
    if chance(rng, 0.06 if plan.slow else 0.025):
        return _damage(rng, plan, _demand(rng, plan, length))
    if chance(rng, 0.015 if plan.slow else 0.07):
        return _damage(rng, plan, running_total(rng, plan, length))
    lives = 0.15 if plan.seasons in ((12,), (52,)) else 0.02 * bool(plan.seasons or not plan.slow)
    if chance(rng, lives):  # a life lasts for years, but seldom for decades
        return _damage(rng, plan, life_cycle(rng, plan, length))
    if chance(rng, 0.04 if plan.slow else 0.2):
        return _damage(rng, plan, rng.choice((_sales, _sales, _runoff, _timetable))(rng, plan, length))
    hidden = _slow(rng, length) if plan.slow else _fast(rng, plan, length)
    hidden /= np.diff(hidden).std()
    hidden += _events(rng, length)
    if plan.slow and not plan.seasons and chance(rng, 0.4):  # a boom, which ends without warning, often in a slump
        time, span = np.arange(length) - rng.integers(length), between(rng, 3, 16)
        hidden += (
            np.interp(time, [0, span, span + rng.uniform(1, 5)], [0, 1, rng.uniform(0.4, 1)])
            * span
            * between(rng, 0.5, 3)
        )
    if plan.seasons and chance(rng, 0.85):
        hidden += _seasons(rng, plan, length) * (0.03 if plan.seasons[:2] == (7, 365) and chance(rng, 0.35) else 1)
    if plan.seasons and plan.seasons[-1] in (52, 365) and chance(rng, 0.5):  # the year, as the weather follows it
        hidden += np.resize(profile(rng, plan.seasons[-1]), length) * hidden.std() * between(rng, 0.2, 3)
    if chance(rng, 0.02):  # a steady climb, with little else
        hidden = hidden * between(rng, 1e-4, 0.3) + np.arange(length) * rng.choice((-1, 1, 1))
    return _damage(rng, plan, _measure(rng, plan, (hidden - hidden.mean()) / hidden.std()))


def _slow(rng: Generator, length: int) -> np.ndarray:
    """A random walk, noise, a business cycle, and a trend that bends and breaks."""
    values = 0.01 * rng.standard_normal(length)
    if chance(rng, 0.9):
        values += np.cumsum(shocks(rng, length)) * between(rng, 0.05, 1)
    if chance(rng, 0.8):
        values += shocks(rng, length) * between(rng, 0.05, 2)
    if chance(rng, 0.6):
        values += persist(shocks(rng, length), between(rng, 0.7, 12)) * between(rng, 0.1, 2)
    if chance(rng, 0.6):
        values += np.cumsum(wander(rng, length, between(rng, 1.5, 40))) * between(rng, 0.01, 0.7)
    if chance(rng, 0.3):
        values += np.cumsum(regimes(rng, length, between(rng, 8, 80))) * between(rng, 0.02, 0.5)
    if chance(rng, 0.65):
        time = np.arange(length)
        if chance(rng, 0.3):  # growth that slows
            time = length * np.log1p(time / length * (slowing := between(rng, 0.5, 5))) / np.log1p(slowing)
        values += time * rng.normal(0.7) * between(rng, 0.02, 0.7)
    return values


def _fast(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """A random walk, or a sum of processes that return to their means, each at its own pace."""
    season = plan.seasons[0] if plan.seasons else 0
    if chance(rng, 0.1 if season > 7 else 0.3):  # as prices are
        return np.cumsum(shocks(rng, length))
    values = np.zeros(length)
    for _ in range(rng.integers(1, 4)):
        part = persist(shocks(rng, length, season), between(rng, 1, 300))
        if chance(rng, 0.4):
            part = persist(part, between(rng, 0.4, 6))
        values += part / np.diff(part).std() ** rng.random() * between(rng, 0.2, 1)
    unit = np.diff(values).std()
    if chance(rng, 0.6):
        values += shocks(rng, length, season) * unit * between(rng, 0.1, 4)
    if chance(rng, 0.2):
        values += np.cumsum(rng.standard_normal(length)) * unit * between(rng, 0.03, 0.5)
    if season and chance(rng, 0.25):  # what happened at this time in the last season happens again, in part
        values[season:] += rng.uniform(0, 0.7) * values[:-season]
    return values


def _events(rng: Generator, length: int) -> np.ndarray:
    """Shifts that stay, and blows that fade."""
    values = np.zeros(length)
    if chance(rng, 0.25):
        for _ in range(rng.integers(1, 4 + length // 200)):
            values[rng.integers(length) :] += rng.normal() * between(rng, 1, 8)
    if chance(rng, 0.25):
        blow = rng.choice((-1, 1)) * np.exp(-np.arange(60) / between(rng, 0.3, 10))
        for start in rng.integers(length, size=rng.integers(1, 3 + length // 60)):
            values[start : start + 60] += between(rng, 2, 10) * blow[: length - start]
    return values


def _seasons(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """Cycles whose size and shape drift, with weekends and holidays. Some dwarf the noise and hardly change."""
    season, time = plan.seasons[0], np.arange(length)
    size = between(rng, 0.3, 16) if plan.slow else between(rng, 0.3, 8) * max(1, season / 6) ** rng.random()
    crisp = chance(rng, 0.15 if plan.slow else 0.35)
    unrest = between(rng, 0.01, 1) if crisp else 1.0
    if crisp:
        size *= between(rng, 1.5, 25)
    phase, shape = time % season, profile(rng, season)
    values = shape[phase]
    if chance(rng, 0.5 if season > 12 else 0.25):
        swell = wander(rng, length, season * between(rng, 0.3 if season > 12 else 2, 12), season / 6)
        values = values * np.exp(swell * between(rng, 0.05, 0.6) * unrest)
    if season > 12 and chance(rng, 0.15):  # a slow envelope, as the year puts on the day
        values = values * np.exp(wander(rng, length, season * between(rng, 15, 150), 5 * season) * between(rng, 0.2, 1))
    if chance(rng, 0.7):
        drift = between(rng, 0.03, 0.6) * unrest
        for _ in range(rng.integers(1, 4)):
            values += (
                drift * profile(rng, season)[phase] * wander(rng, length, season * between(rng, 1, 40), season / 3)
            )
    if chance(rng, 0.06):  # a new timetable
        start = rng.integers(length)
        values[start:] += between(rng, 0.2, 1) * (profile(rng, season) - shape)[phase[start:]]

    nested = [longer // season for longer in plan.seasons[1:] if longer % season == 0 and longer <= 7 * season]
    if season > 12 and chance(rng, 0.4 + 0.45 * unrest if nested else 0.25):
        values += _days_off(rng, shape, nested[0] if nested else 7, length)
    elif season in (5, 7) and chance(rng, 0.5):
        values[rng.random(length) < between(rng, 0.005, 0.04)] = shape.min()
    for longer in plan.seasons[1:]:
        if chance(rng, 0.25 if season > 12 and longer == 7 * season else 0.7):
            values += profile(rng, longer)[time % longer] * between(rng, 0.05, 1.5) * unrest
    if crisp and chance(rng, 0.4):
        values += np.cumsum(wander(rng, length, season * between(rng, 3, 300))) / season * between(rng, 0.01, 0.4)
    return size * values


def _days_off(rng: Generator, shape: np.ndarray, days: int, length: int) -> np.ndarray:
    """What weekends and holidays add to a daily shape. Each day of the week may have a character of its own."""
    season = len(shape)
    day, phase = np.divmod(np.arange(length), season)
    week = np.zeros(days)
    week[-2:] = rng.uniform(0.5, 1), 1
    week += rng.standard_normal(days) * between(rng, 0.01, 0.3)
    off = week[(np.arange(day[-1] + 1) + rng.integers(days)) % days]
    if chance(rng, 0.5):
        off[rng.random(len(off)) < 0.03] = 1
    off = off[day]
    if chance(rng, 0.5):
        off = persist(off, season / 12) * np.sqrt(np.tanh(6 / season))
    change = -rng.random() * shape + rng.uniform(0, 0.7) * profile(rng, season) - rng.uniform(-0.2, 1.5)
    return off * change[phase] * between(rng, 0.1, 1)


def _measure(rng: Generator, plan: Plan, hidden: np.ndarray) -> np.ndarray:
    kind = rng.random()
    if kind < (0.5 if plan.slow else 0.22):  # it grows by factors
        values = _by_factors(rng, plan, hidden)
    elif kind < (0.82 if plan.slow else 0.58):
        values = hidden - hidden.min() + between(rng, 0.2, 30)
    elif kind < (0.9 if plan.slow else 0.78):  # of either sign, as is the remainder of another model
        values = hidden + rng.normal() * between(rng, 0.03, 4)
    elif kind < (0.92 if plan.slow else 0.84):
        values = np.maximum(hidden + rng.uniform(-0.3, 1.2), 0)
    elif kind < (0.95 if plan.slow else 0.9):  # a share of a capacity
        values = 1 / (1 + np.exp(-hidden * between(rng, 0.7, 2.5) - rng.normal(0, 1.5)))
    else:
        values = rng.poisson(np.exp(np.minimum(hidden, 4) * between(rng, 0.1, 1.3)) * between(rng, 0.3, 500)) * 1.0
    if not plan.slow and chance(rng, 0.1):  # a price of power, which soars when supply runs short
        values = values + values.std() * np.maximum(hidden - rng.uniform(0.5, 2), 0) ** 2 * between(rng, 0.3, 5)
    if chance(rng, 0.05):  # heavy tails that grow with the level
        values = values * np.exp(rng.standard_t(2.5, len(values)).clip(-20, 20) * between(rng, 0.005, 0.1))
    if chance(rng, 0.12):
        resolution = np.diff(values).std() * between(rng, 0.05, 1) + 1e-9
        values = np.round(values / resolution) * resolution
    return values


def _by_factors(rng: Generator, plan: Plan, hidden: np.ndarray) -> np.ndarray:
    """Where a step may be a year, growth is steep, and seldom compounds for long: past some size it only adds."""
    if plan.seasons or not plan.slow:
        return np.exp(np.minimum(hidden, 6) * between(rng, 0.05, 0.9))
    return np.logaddexp(0, (hidden - rng.normal(0, 1)) * between(rng, 0.1, 2.5))


def _demand(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """Occasional orders of a few units, for a product that may be launched late or die out."""
    rate = wander(rng, length, between(rng, 5, 200)) * between(rng, 0.1, 1.2)
    rate += np.linspace(-1, 1, length) * rng.normal() * between(rng, 0.1, 1.5)
    if plan.seasons and chance(rng, 0.3):
        rate += np.resize(profile(rng, plan.seasons[0]), length) * between(rng, 0.1, 1)
    orders = rng.poisson(np.exp(np.minimum(rate, 4)) * between(rng, 0.08, 2))
    if chance(rng, 0.2):
        orders[: rng.integers(length // 2)] = 0
    if chance(rng, 0.15):
        orders[rng.integers(length // 3, length) :] = 0
    return orders + rng.poisson(orders * between(rng, 0.05, 4) * rng.exponential(size=length)) * 1.0


def _sales(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """An item in a shop, with promotions and changes of price that the network is not told of."""
    rate = cycles(rng, plan, length, 0.5) + wander(rng, length, between(rng, 10, 400)) * between(rng, 0.03, 0.6)
    if chance(rng, 0.4):
        rate += np.linspace(-1, 1, length) * rng.normal(0, 0.5)
    if chance(rng, 0.7):
        duration, lift = between(rng, 1, 14), between(rng, 0.3, 2)
        promoted = regimes(rng, length, duration)
        rate += (promoted > rng.uniform(0.3, 1.8)) * lift * np.exp(0.4 * np.sin(1000 * promoted))
    if chance(rng, 0.3):
        rate += regimes(rng, length, between(rng, 3, 60)) * between(rng, 0.05, 0.6)
    dispersion = between(rng, 0.03, 0.8)
    demand = np.exp(rate) * rng.gamma(dispersion**-2, dispersion**2, length)
    return rng.poisson(demand * between(rng, 0.5, 60)) * 1.0 if chance(rng, 0.75) else demand


def _runoff(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """Bursts of very unequal size that rise quickly and ebb, as floods, queues and smog do."""
    wetness = cycles(rng, plan._replace(seasons=plan.seasons[-1:]), length, 1.5)
    wetness += wander(rng, length, between(rng, 3, 200)) * between(rng, 0.1, 0.8)
    bursts = (rng.random(length) < between(rng, 0.02, 0.8)) * rng.lognormal(wetness, between(rng, 0.4, 1.4))
    bursts[0] = bursts.mean()
    quick = persist(persist(bursts, between(rng, 0.3, 8)), between(rng, 0.1, 2))
    slow = persist(bursts, between(rng, 8, 80))
    values = quick / (quick.mean() + 1e-9) + between(rng, 0.05, 2) * slow / (slow.mean() + 1e-9)
    return values * np.exp(shocks(rng, length) * between(rng, 0.005, 0.2))


def _timetable(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """Peaks and pauses that come at fixed times, such as a payday or a backup, with noise in proportion."""
    factors = np.exp(cycles(rng, plan, length, 0.4))
    if plan.seasons:
        season = rng.choice(plan.seasons)
        for _ in range(rng.integers(1, 3)):
            during = (np.arange(length) + rng.integers(season)) % season < between(rng, 0.5, 1 + season / 3)
            factors[during] *= between(rng, 1.5, 12) if chance(rng, 0.7) else rng.uniform(0, 0.7)
    level = wander(rng, length, between(rng, 5, 1000)) * between(rng, 0.002, 0.2)
    if chance(rng, 0.3):
        level += regimes(rng, length, between(rng, 50, 1000)) * between(rng, 0.02, 0.3)
    return factors * np.exp(level + shocks(rng, length) * between(rng, 0.005, 0.25))


def _damage(rng: Generator, plan: Plan, values: np.ndarray) -> np.ndarray:
    length, first = len(values), values[0]
    care = 0.3 if plan.slow else 1.0  # figures that people compile suffer less than a sensor's

    def stretches() -> list[slice]:
        starts = rng.integers(length, size=rng.integers(1, 3 + length // 300))
        return [slice(start, start + int(between(rng, 2, length / 4))) for start in starts]

    if chance(rng, 0.08):  # glitches
        wrong = rng.random(length) < between(rng, 0.002, 0.03)
        signs = rng.choice((-1, 1), wrong.sum()) if chance(rng, 0.5) else 1
        wild = values[wrong] + signs * values.std() * between(rng, 1, 8)
        values[wrong] = 0 if chance(rng, 0.25) else wild if values.min() < 0 else np.abs(wild)
    if chance(rng, 0.08):  # a strike, a lockdown or a craze, which ends and never returns
        start = rng.integers(length)
        values[start : start + int(between(rng, 2, length / 4))] *= between(rng, 0.03, 0.8) ** rng.choice((1, 1, -0.4))
    if chance(rng, 0.01):  # the end of its life
        values[rng.integers(length // 3, length) :] = 0
    if chance(rng, 0.04 * care):  # a meter is replaced, or the site is extended
        start = rng.integers(length)
        if chance(rng, 0.5):
            values[start:] *= between(rng, 0.1, 6)
        else:
            values[rng.choice((slice(start), slice(start, None)))] += values.std() * between(rng, 2, 30)
    if chance(rng, 0.07 * care):  # a stuck sensor, or an outage that reads as zero
        for stretch in stretches():
            values[stretch] = values[stretch.start] if chance(rng, 0.75) else 0
    if plan.seasons and chance(rng, 0.1 * care):  # closed hours or days
        season = rng.choice(plan.seasons[:2])
        closed = (np.arange(length) + rng.integers(season)) % season < max(1, season * rng.uniform(0, 0.65))
        values[closed] = np.nan if chance(rng, 0.6) else 0
    if chance(rng, 0.1 * care):
        values[rng.random(length) < between(rng, 0.005, 0.5)] = np.nan
    if chance(rng, 0.1 * care):
        for stretch in stretches():
            values[stretch] = np.nan
    if np.isnan(values[0]):
        values[0] = first
    return values
