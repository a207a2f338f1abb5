"""Simple forecasters, each kept up to date in constant time. Their forecasts are the network's guesses."""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import clip, towards
from flockcast.model.members.pretrained import growth
from flockcast.model.members.pretrained.memory import LINEAR, MARKS, PLAIN, SEASONAL, SiteMemory

LEVEL_RATES = (0.5, 0.25, 0.1, 0.03, 0.003)
TREND_RATES = (0.35, 0.08, 0.01)
TREND_DAMPING = (0.25, 0.03, 0.0)
LINE_SPANS = (10, 50)
LINE_DAMPING = (0.04, 0.0)
MARK_LEVELS = (0.5, 0.5, 0.5, 0.15, 0.85)
MARK_RATES = (0.04, 0.15, 0.008, 0.02, 0.02)
LOW, HIGH, ZERO = range(len(MARK_LEVELS), MARKS)
FAST_PROFILE, SLOW_PROFILE = 0.3, 0.06


@inline
def stride(series: np.void) -> float:
    """The size of a usual move. A series that has never moved has only its level to go by. Never zero."""
    level = abs(series["reading"])
    usual = np.sqrt(series["motion"]) if series["moves"] else 0.2 * level / series["steps"]
    return usual + 1e-14 * level + 1e-140


@inline
def deviation(series: np.void) -> float:
    return np.sqrt(series["variance"]) + 0.1 * stride(series)


@inline
def phase_at(site: SiteMemory, season: int, step: int) -> np.void:
    cycle = site.cycles[season]
    return site.phases[cycle["start"] + np.uint32(cycle["phase"] + step) % np.uint32(site.seasons[season])]


@helper
def begin(site: SiteMemory, reading: float) -> None:
    series = site.series
    series["reading"] = series["last"] = series["lowest"] = series["highest"] = reading
    for i in range(ZERO):
        series["marks"][i] = reading
    start = 0
    for season in range(len(site.seasons)):
        site.cycles[season]["start"] = start
        site.cycles[season]["phase"] = site.seasons[season] - 1
        start += site.seasons[season]


@helper
def mark(series: np.void, reading: float, count: float) -> None:
    """Follow the readings' quantiles and extremes. Where there are spikes, these say more than averages do."""
    marks, distance = series["marks"], abs(reading - series["marks"][0])
    series["scatter"] = towards(series["scatter"], min(distance, 3 * series["scatter"] + stride(series)), 0.03, count)
    for i in range(len(MARK_LEVELS)):
        most = 3 * max(MARK_RATES[i], 1 / count) * series["scatter"]
        marks[i] += min(max(reading - marks[i], (MARK_LEVELS[i] - 1) * most), MARK_LEVELS[i] * most)
    marks[LOW] = min(marks[LOW] + 0.02 * (marks[0] - marks[LOW]), reading)
    marks[HIGH] = max(marks[HIGH] + 0.02 * (marks[0] - marks[HIGH]), reading)


@helper
def advance(site: SiteMemory, value: float) -> None:
    """Move every forecaster on by a step."""
    series = site.series
    series["steps"] += 1
    steps = series["steps"]
    change = value - series["last"]
    series["previous"] = series["last"]
    series["last"] = value
    levels, trends, intercepts, slopes = series["levels"], series["trends"], series["intercepts"], series["slopes"]
    for i in range(len(LEVEL_RATES)):
        levels[i] = towards(levels[i], value, LEVEL_RATES[i], steps)
    for i in range(len(TREND_RATES)):
        trends[i] = towards(trends[i], change, TREND_RATES[i], max(steps - 1, 1))
    for i in range(len(LINE_SPANS)):
        error = value - intercepts[i] - slopes[i]
        intercepts[i], slopes[i] = growth.holt(intercepts[i], slopes[i], error, min(steps, LINE_SPANS[i]))
    growth.advance(site.growth, value, change if steps > 1 else np.nan)

    unexplained = change
    for season in range(len(site.seasons)):
        _advance_paths(site, season, change, unexplained)
        _advance_profiles(site, season, value)
        unexplained = site.cycles[season]["surprise"]


@inline
def _advance_paths(site: SiteMemory, season: int, change: float, unexplained: float) -> None:
    """The slow path learns what shorter seasons left, so that seasons add up whether or not they nest."""
    cycle, length, changes = site.cycles[season], site.seasons[season], site.series["steps"] - 1
    before, now = phase_at(site, season, 0), phase_at(site, season, 1)
    cycle["phase"] = changes % length
    visits = max(changes - 1, 0) // length + 1
    fast_change = now["fast_path"] - cycle["fast_origin"]
    slow_change = now["slow_path"] - cycle["slow_origin"]
    cycle["fast_origin"] = now["fast_path"]
    cycle["slow_origin"] = now["slow_path"]
    limit = 6 * stride(site.series) if visits > 2 else np.inf  # or a shift would be expected again each season
    fast_news = clip(change - fast_change, limit)
    slow_news = clip(unexplained - slow_change, limit)
    now["fast_path"] = before["fast_path"] + fast_change + max(FAST_PROFILE, 1 / visits) * fast_news
    now["slow_path"] = before["slow_path"] + slow_change + max(SLOW_PROFILE, 1 / visits) * slow_news
    if changes > length:
        surprise = unexplained - slow_change
        cycle["surprise"] = surprise
        cycle["excess"] = towards(cycle["excess"] + surprise, 0.0, 0.4, changes - length + 1)
        cycle["slow_excess"] = towards(cycle["slow_excess"] + surprise, 0.0, 0.12, changes - length + 1)


@inline
def _advance_profiles(site: SiteMemory, season: int, value: float) -> None:
    cycle, length, steps = site.cycles[season], site.seasons[season], site.series["steps"]
    now = site.phases[cycle["start"] + cycle["phase"]]
    if steps <= length:
        now["latest"] = now["second"] = now["third"] = now["fast"] = now["slow"] = value
        return
    count, visits = steps - length, (steps - 1) // length + 1
    slowly = min(max(2 / (length + 1), 0.04), 0.15)
    cycle["change"] = value - now["latest"]
    cycle["drift"] = towards(cycle["drift"], cycle["change"], 0.2, count)
    cycle["slow_drift"] = towards(cycle["slow_drift"], cycle["change"], slowly, count)
    cycle["level"] = towards(cycle["level"], value, 0.3, count)
    cycle["slow_level"] = towards(cycle["slow_level"], value, slowly, count)
    cycle["over_fast"] = towards(cycle["over_fast"], value - now["fast"], 0.3, count)
    cycle["over_slow"] = towards(cycle["over_slow"], value - now["slow"], 0.3, count)
    cycle["slow_over_slow"] = towards(cycle["slow_over_slow"], value - now["slow"], slowly, count)
    now["third"] = now["second"]
    now["second"] = now["latest"]
    now["latest"] = value
    now["fast"] = towards(now["fast"], value, FAST_PROFILE, visits)
    now["slow"] = towards(now["slow"], value, SLOW_PROFILE, visits)


@inline
def _damped(step: int, damping: float) -> float:
    return step / (1 + damping * (step - 1))


@inline
def _growth(level: float, rise: float, softening: float) -> float:
    """The factor by which a series that is never negative has grown, if it rose to `level` by `rise`."""
    return min(max((level + softening) / (max(level - rise, 0.0) + softening), 0.25), 4.0)


@helper
def guess(site: SiteMemory, step: int, out: np.ndarray) -> None:
    """Every guess at the value `step` ahead. A season that has not yet come round repeats the last value."""
    series = site.series
    last = series["last"]
    out[0] = last
    out[1] = series["previous"]
    for i in range(len(LEVEL_RATES)):
        out[2 + i] = series["levels"][i]
    for i in range(len(TREND_RATES)):
        out[7 + i] = last + series["trends"][i] * _damped(step, TREND_DAMPING[i])
    for i in range(len(LINE_SPANS)):
        out[10 + i] = series["intercepts"][i] + series["slopes"][i] * _damped(step, LINE_DAMPING[i])
    growth.guess(site.growth, last, series["lowest"] >= 0 and last > 0, step, out[LINEAR:])

    softening = 0.1 * deviation(series)
    path = trend = 0.0  # the change that the slow paths so far expect, and the part of it that is no cycle
    for season in range(len(site.seasons)):
        cycle, length = site.cycles[season], site.seasons[season]
        block = out[PLAIN + season * SEASONAL :]
        if series["steps"] <= length:
            for i in range(SEASONAL):
                block[i] = last
            continue
        now, then = site.phases[cycle["start"] + cycle["phase"]], phase_at(site, season, step)
        turns = np.uint32(step - 1) // np.uint32(length)
        slow_turn = now["slow_path"] - cycle["slow_origin"]
        fast_turn = now["fast_path"] - cycle["fast_origin"]
        path += then["slow_path"] - cycle["slow_origin"] + turns * slow_turn
        trend += slow_turn * step / length
        latest, second, third = then["latest"], then["second"], then["third"]

        block[0] = latest
        block[1] = latest + (turns + 1) * cycle["change"]
        block[2] = latest + (turns + 1) * cycle["drift"]
        block[3] = second
        block[4] = max(min(latest, second), min(max(latest, second), third))  # their median
        block[5] = then["fast"]
        block[6] = then["fast"] + cycle["over_fast"]
        block[7] = then["slow"]
        block[8] = then["slow"] + cycle["slow_over_slow"]
        block[9] = _smoothed(site, season, step)
        block[10] = last + then["fast_path"] - cycle["fast_origin"] + turns * fast_turn
        block[11] = last + path
        block[12] = last + path - cycle["excess"] - trend / 2  # as the Theta method
        block[13] = last + path - cycle["slow_excess"]
        block[14] = last + path - cycle["slow_excess"] - trend
        if series["lowest"] >= 0:
            factor = _growth(cycle["slow_level"], cycle["slow_over_slow"], softening)
            block[15] = last + (path - trend) * factor - cycle["excess"] + trend
            block[16] = then["slow"] * _growth(cycle["level"], cycle["over_slow"], softening)
            block[17] = latest * _growth(cycle["slow_level"], cycle["slow_drift"], softening)
        else:
            block[15] = last + path - cycle["excess"]
            block[16] = then["slow"] + cycle["over_slow"]
            block[17] = latest + cycle["slow_drift"]


@inline
def _smoothed(site: SiteMemory, season: int, step: int) -> float:
    """The slow profile, averaged over five phases around the step's."""
    length = site.seasons[season]
    spacing = 1 + length // 60
    total = 0.0
    for i in range(-2, 3):
        total += phase_at(site, season, step + 2 * length + i * spacing)["slow"]
    return total / 5
