"""What the network is shown, in training and in use. No input has a unit, and each is bounded."""

import numpy as np
from numpy import float32

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import clip
from flockcast.model.members.pretrained.guesses import deviation, guess, phase_at, stride
from flockcast.model.members.pretrained.memory import (
    CONTEXT,
    DISTANCE,
    LATEST,
    LEADS,
    MARKS,
    MERIT,
    PLAIN,
    PRODUCT,
    SEASONAL,
    SHOWN,
    SiteMemory,
)
from flockcast.model.members.pretrained.skill import block_span, consensus, observe

FARTHEST = 1000  # later steps and longer gaps look like this one
OLDEST = 3500  # readings in the longest series that it was trained on. An older one must look no older


@inline
def _squash(value: float) -> float32:
    """The value itself near zero, and its root far from it."""
    x = float32(clip(value, 50.0))
    return x / np.sqrt(np.sqrt(float32(1) + float32(0.25) * x * x))


@helper
def _log(ratio: float) -> float32:
    """Half the logarithm, within ±3."""
    return float32(0.5) * np.log(float32(min(max(ratio, 0.0025), 400.0)))


@helper
def shown_seasons(site: SiteMemory) -> tuple[int, int]:
    """The two seasons, of those that have come round, whose guesses do best at step 1: the shorter first, or -1."""
    first = second = -1
    first_merit = second_merit = -1.0
    for season in range(len(site.seasons)):
        if site.series["steps"] <= site.seasons[season]:
            break
        merit = 0.0
        for i in range(SEASONAL):
            merit = max(merit, site.skills[0, MERIT, PLAIN + season * SEASONAL + i])
        if season == 0:
            first, first_merit = season, merit
        elif merit > min(first_merit, second_merit):
            if season > 1 and second_merit > first_merit:
                first, first_merit = second, second_merit
            second, second_merit = season, merit
    return first, second


@helper
def _show(values: np.ndarray, shown: tuple[int, int], absent: float, out: np.ndarray) -> None:
    """Gather the plain guesses' values and those of the seasons shown. `out` may be `values`."""
    for i in range(PLAIN):
        out[i] = values[i]
    for slot in range(2):
        source, target = values[PLAIN + max(shown[slot], 0) * SEASONAL :], out[PLAIN + slot * SEASONAL :]
        for i in range(SEASONAL):
            target[i] = source[i] if shown[slot] >= 0 else absent


@helper
def take_reading(site: SiteMemory, reading: float, guesses: np.ndarray) -> None:
    """Take the site's next step, and describe it. NaN is missing, and steps before the first reading do not count."""
    series, out = site.series, site.series["latest"]
    if series["steps"] == 0 and np.isnan(reading):
        return
    before, old_scale = series["reading"], series["scale"][0]
    error = observe(site, reading, guesses)
    last, scale, spread = series["last"], series["scale"][0], deviation(series)
    for i in range(LATEST):
        out[i] = 0
    out[0] = _squash(error / scale)
    out[1] = abs(out[0])
    out[2] = _squash((last - series["previous"]) / stride(series))
    out[3] = abs(out[2])
    out[4] = _squash(2 * (last - series["levels"][2]) / spread)
    out[5] = _squash((last - series["levels"][4]) / spread)
    out[6] = _squash((site.agreed[0]["consensus"] - last) / scale)
    out[7] = 4 * _log(scale / old_scale) if series["steps"] > 1 else 0.0
    out[8] = reading == 0
    out[9] = reading == before and series["steps"] > 1
    out[10] = series["gap"] > 0
    out[11] = 2 / np.sqrt(min(series["steps"], OLDEST))
    for season in range(min(len(site.seasons), 2)):
        out[12 + 2 * season] = _squash(site.cycles[season]["surprise"] / scale)
        out[13 + 2 * season] = _squash(2 * site.cycles[season]["change"] / spread)


@helper
def describe_cutoff(site: SiteMemory, shown: tuple[int, int], out: np.ndarray) -> None:
    """What holds for every step: the merits at step 1, the kind of series, and its latest reading."""
    series, context = site.series, out[SHOWN:]
    _show(site.skills[0, MERIT], shown, 0.0, out)
    for i in range(CONTEXT):
        context[i] = 0
    for i in range(LATEST):
        context[CONTEXT + i] = series["latest"][i]
    context[0] = _log(series["steps"] / 1.5) - 1.5
    context[1] = series["lowest"] >= 0
    context[2] = 2 * series["zeros"]
    context[3] = 2 * series["repeats"]
    context[4] = 2 * series["absences"]
    context[5] = _log(1.0 + series["gap"])
    context[6] = 2 / (1 + series["moves"])
    context[7] = _log(series["scale"][0] / stride(series))
    context[8] = _log(deviation(series) / stride(series))
    context[9] = _squash(3 * series["trends"][2] / series["scale"][0])
    context[10] = _squash(3 * series["trends"][1] / series["scale"][0])
    span = series["highest"] - series["lowest"] + 0.01 * stride(series)
    context[11] = (2 * series["last"] - series["highest"] - series["lowest"]) / span / 2
    for slot in range(2):
        if shown[slot] >= 0:
            length = site.seasons[shown[slot]]
            context[12 + 2 * slot] = _log(1.0 * length)
            context[13 + 2 * slot] = 2 * _log(min(series["steps"] / length, 12.0))
    _describe_growth(site, context[CONTEXT + LATEST :])


@inline
def _describe_growth(site: SiteMemory, out: np.ndarray) -> None:
    """The steadiness of its changes, and whether rare ones dwarf the rest. The same of its logarithm, and its bend."""
    growth, move = site.growth, stride(site.series)
    scatter = growth["scatter"] + 0.01 * move
    out[0] = _squash(growth["drift"] / scatter)
    out[1] = _log(move / scatter)
    per_miss = 1 / (growth["miss"] + 0.001) if site.series["lowest"] >= 0 else 0.0
    out[2] = _squash(2 * growth["slope"] * per_miss)
    out[3] = _squash(2 * (growth["slope"] - growth["long_slope"]) * per_miss)


@helper
def describe_lead(site: SiteMemory, shown: tuple[int, int], lead: int, out: np.ndarray) -> None:
    """Each guess's merit, and the correlation of its distance with the consensus's error."""
    series, skills = site.series, site.skills[lead]
    scored, scale, power = series["scored"][lead], series["scale"][lead], series["power"][lead]
    correlations, context = out[SHOWN:], out[2 * SHOWN :]
    _show(skills[MERIT], shown, 0.0, out)
    for i in range(SHOWN + CONTEXT):
        correlations[i] = 0
    for slot in range(3):
        block = shown[slot - 1] + 1 if slot else 0
        if slot and not block:
            break
        first, count = block_span(block)
        products, distances, target = (
            skills[PRODUCT, first:],
            skills[DISTANCE, first:],
            out[SHOWN + block_span(slot)[0] :],
        )
        scores = min(scored[block], OLDEST)
        evidence = float32(3 * scores / (scores + 3 * LEADS[lead]))
        for i in range(count):
            target[i] = evidence * float32(products[i]) / np.sqrt(float32(distances[i] * power + 1e-4))
        context[slot] = 2 / np.sqrt(1 + scores / LEADS[lead])
    context[3] = _log(power)
    context[4] = 2 * _log(series["size"][lead] + 0.05)
    context[5] = 2 * _log(series["recent_size"][lead] + 0.05)
    context[6] = series["bias"][lead]
    context[7] = 2 * _log(scale / series["scale"][0])
    context[8] = _log(scale / deviation(series))
    context[9] = 2 * _log(series["recent_size"][0] + 0.05)
    context[10] = 2 * _log(series["size"][0] + 0.05)
    context[11] = _log(1 + abs(series["levels"][3]) / scale) - 1
    context[12 + lead] = 1


@helper
def describe_step(
    site: SiteMemory,
    shown: tuple[int, int],
    lead: int,
    step: int,
    guesses: np.ndarray,
    distances: np.ndarray,
    out: np.ndarray,
) -> tuple[float, float]:
    """Return the step's consensus and scale, with each guess's distance from the one in units of the other.

    The network is shown that distance in units of the guess's own error, so that poor guesses do not loom large.
    """
    series, context = site.series, out[SHOWN:]
    reach = min(step + series["gap"], FARTHEST)
    scale = series["scale"][lead] * np.sqrt(np.sqrt(reach / LEADS[lead]))
    guess(site, step, guesses)
    agreed = consensus(site, lead, guesses)
    _show(guesses, shown, agreed, guesses)
    _show(site.skills[lead, MERIT], shown, 0.0, out)
    for i in range(SHOWN):
        distances[i] = clip((guesses[i] - agreed) / scale, 1e4)
    for i in range(SHOWN):
        out[i] = _squash(float32(2) * distances[i] * np.sqrt(out[i]))

    for i in range(CONTEXT):
        context[i] = 0
    for i in range(MARKS):
        context[CONTEXT + i] = _squash((series["marks"][i] - agreed) / scale)
    context[0] = _log(min(step, FARTHEST) / 6)
    context[1] = step == 1
    context[2] = 2 * _log(reach / LEADS[lead] / 4) + 1.4
    context[3] = _log(1 + abs(agreed) / scale) * (1 if agreed >= 0 else -1)
    context[4] = _squash((agreed - series["levels"][4]) / deviation(series))
    context[5] = _squash((agreed - series["lowest"]) / scale / 4)
    context[6] = _squash((series["highest"] - agreed) / scale / 4)
    context[7] = min(step / min(series["steps"], OLDEST), 2.0)
    least = 0.01 * series["scale"][0]
    for slot in range(2):
        if shown[slot] >= 0:
            cycle, then, length = site.cycles[shown[slot]], phase_at(site, shown[slot], step), site.seasons[shown[slot]]
            context[8 + 4 * slot] = abs(4 * (step % length) / length - 2) - 1
            context[9 + 4 * slot] = min((step - 1) // length, 3) / 2
            context[10 + 4 * slot] = 2 * _log((then["spread"] + least) / (cycle["spread"] + least) + 0.1)
            context[11 + 4 * slot] = 2 * _log((then["miss"] + least) / (cycle["miss"] + least) + 0.1)
    return agreed, scale
