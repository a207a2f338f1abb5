"""How well each guess has done, and their consensus: the forecast that the network starts from."""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, clip, towards
from flockcast.model.members.pretrained.guesses import advance, begin, guess, mark, phase_at, stride
from flockcast.model.members.pretrained.memory import (
    DISTANCE,
    ERROR,
    FIRST_STEPS,
    LEADS,
    MERIT,
    PLAIN,
    PRODUCT,
    SEASONAL,
    SiteMemory,
)

FARTHEST = 1e30  # of a guess from the consensus, in units: it must fit a single


@inline
def pending_row(site: SiteMemory, lead: int) -> int:
    """The lead's row for the latest step. It holds the guesses at that step until `observe` makes new ones."""
    step = LEADS[lead]
    return step // 2 + site.series["steps"] % step  # 1 + 3 + 9 + … rows lie before its ring


@inline
def consensus(site: SiteMemory, lead: int, guesses: np.ndarray) -> float:
    """The mean of the guesses, weighted by the fourth power of their merits."""
    merits, last = site.skills[lead, MERIT], site.series["last"]
    total = 0.0
    for i in range(len(merits)):
        total += (merits[i] * merits[i]) * (merits[i] * merits[i]) * (guesses[i] - last)
    return last + total / site.series["mass"][lead]


@helper
def lead_for(site: SiteMemory, step: int) -> int:
    """The nearest lead to a step among those that have been scored often enough."""
    known = site.series["steps"] - 1
    if len(site.seasons) and known >= site.seasons[0] and site.seasons[0] < 2 * LEADS[-1]:
        known -= site.seasons[0]
    lead = 0
    for i in range(1, len(site.skills)):
        if step >= FIRST_STEPS[i] and known >= 2 * LEADS[i] + 2:
            lead = i
    return lead


@helper
def observe(site: SiteMemory, reading: float, guesses: np.ndarray) -> float:
    """Take the next step, and return the consensus's error at it. The first reading must not be missing.

    `guesses` is scratch.
    """
    series = site.series
    if series["steps"] == 0:
        begin(site, reading)
    expected = site.agreed[0]["consensus"] if series["steps"] else reading
    present = np.isfinite(reading)
    if present:
        _describe(site, reading, abs(reading - expected))
    series["gap"] = 0 if present else series["gap"] + 1
    series["absences"] = towards(series["absences"], 0.0 if present else 1.0, 0.02, series["steps"] + 1)
    advance(site, reading if present else _stand_in(series, expected))
    for lead in range(len(site.skills)):
        row = pending_row(site, lead)
        agreed, distances = site.agreed[row], site.distances[row]
        if present and series["steps"] > LEADS[lead] and np.isfinite(agreed["consensus"]):  # see `memory.carry`
            _score(site, lead, agreed, distances, reading)
        _rank(site, lead)
        guess(site, LEADS[lead], guesses)
        centre, unit = consensus(site, lead, guesses), series["scale"][lead]
        for i in range(len(distances)):
            distances[i] = clip((guesses[i] - centre) / unit, FARTHEST)
        agreed["consensus"] = centre
        agreed["unit"] = unit
    return reading - expected if present else 0.0


@inline
def _stand_in(series: np.void, expected: float) -> float:
    """A missing reading is taken to be as expected, within bounds that no gap is long enough to leave."""
    span = series["highest"] - series["lowest"]
    floor = series["lowest"] - span
    if series["lowest"] >= 0:
        floor = max(floor, 0.0)
    return min(max(expected, floor), series["highest"] + span)


@inline
def _describe(site: SiteMemory, reading: float, miss: float) -> None:
    """Update the statistics that a stand-in would flatter."""
    series = site.series
    count = series["scored"][0, 0] + 1
    move = reading - series["reading"]
    if move != 0:
        series["moves"] += 1
        square = move * move if series["moves"] < 8 else min(move * move, 100 * series["motion"])
        series["motion"] = towards(series["motion"], square, 0.01, series["moves"])
    series["reading"] = reading
    series["lowest"] = min(series["lowest"], reading)
    series["highest"] = max(series["highest"], reading)
    series["zeros"] = towards(series["zeros"], 1.0 if reading == 0 else 0.0, 0.02, count + 1)
    if series["steps"] == 0:
        return
    mark(series, reading, count)
    series["repeats"] = towards(series["repeats"], 1.0 if move == 0 else 0.0, 0.02, count)
    series["variance"] = towards(series["variance"], (reading - series["levels"][-1]) ** 2, 0.005, count)
    for season in range(len(site.seasons)):
        length = site.seasons[season]
        if series["steps"] >= length:
            cycle, phase = site.cycles[season], phase_at(site, season, 1)
            spread, visits = abs(reading - phase["fast"]), series["steps"] // length
            phase["spread"] = towards(phase["spread"], spread, 0.1, visits)
            phase["miss"] = towards(phase["miss"], miss, 0.1, visits)
            cycle["spread"] = towards(cycle["spread"], spread, 0.1 / length, series["steps"] - length + 1)
            cycle["miss"] = towards(cycle["miss"], miss, 0.1 / length, series["steps"] - length + 1)


@inline
def block_span(block: int) -> tuple[int, int]:
    """The first guess of a block, and how many it has. Block 0 is the plain one, and a season's is one more than it."""
    return (PLAIN + (block - 1) * SEASONAL, SEASONAL) if block else (0, PLAIN)


@inline
def _score(site: SiteMemory, lead: int, agreed: Record, distances: np.ndarray, reading: float) -> None:
    series, skills = site.series, site.skills[lead]
    scored, per_scale = series["scored"][lead], 1 / series["scale"][lead]
    error, unit = reading - agreed["consensus"], agreed["unit"]
    surprise = clip(error * per_scale, 5.0)
    motion = stride(series) ** 2
    span = min(max(2 * site.seasons[-1], 80), 300) if len(site.seasons) else 80
    for block in range(1 + len(site.seasons)):
        if block and series["steps"] - LEADS[lead] <= site.seasons[block - 1]:
            break
        scored[block] += 1
        rate = max(2 / (scored[block] + 1), 1 / span)  # the first errors, made on little history, fade quickly
        first, count = block_span(block)
        for i in range(np.uint64(first), np.uint64(first + count)):
            square = (error - unit * distances[i]) ** 2
            distance = clip(unit * distances[i] * per_scale, 30.0)
            cap = 25 * (skills[ERROR, i] + LEADS[lead] * motion)
            skills[ERROR, i] += rate * (min(square, cap) - skills[ERROR, i])
            skills[DISTANCE, i] += rate * (distance * distance - skills[DISTANCE, i])
            skills[PRODUCT, i] += rate * (distance * surprise - skills[PRODUCT, i])
    rate = max(2 / (scored[0] + 1), 1 / span)
    series["power"][lead] += rate * (surprise * surprise - series["power"][lead])
    series["size"][lead] += rate * (abs(surprise) - series["size"][lead])
    series["bias"][lead] += max(rate, 0.05) * (surprise - series["bias"][lead])
    series["recent_size"][lead] += max(rate, 0.15) * (abs(surprise) - series["recent_size"][lead])


@inline
def _rank(site: SiteMemory, lead: int) -> None:
    """Turn errors into merits. A guess that has seldom been scored is doubted, and one not yet made has none."""
    series, errors, merits = site.series, site.skills[lead, ERROR], site.skills[lead, MERIT]
    motion = stride(series) ** 2
    best, ready = np.inf, 0
    for block in range(1 + len(site.seasons)):
        if block and series["steps"] <= site.seasons[block - 1]:
            break
        doubt = 2 * max(errors[0], motion) / (series["scored"][lead, block] + 1) ** 2 + 1e-7 * motion
        first, count = block_span(block)
        ready = first + count
        for i in range(np.uint64(first), np.uint64(ready)):
            merits[i] = errors[i] + doubt
            best = merits[i] if merits[i] < best else best
    mass = 0.0
    for i in range(ready):
        merit = best / merits[i]
        merits[i] = merit
        mass += (merit * merit) * (merit * merit)
    series["scale"][lead] = np.sqrt(best)
    series["mass"][lead] = mass
