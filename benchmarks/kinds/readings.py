"""Bounds, counts, the sun, and odd readings."""

import numpy as np
import pandas as pd
from cases import noisy, since, spells, table, wave

from kinds.tools import (
    at,
    between,
    bump,
    by_day,
    daylight,
    dummies,
    future_miss,
    hour,
    household,
    in_proportion,
    judged,
    least_squares,
    same_phase,
    shown,
    until,
)

# Bounds, counts and the sun


def full_battery(rng):
    """A battery's charge sits at 100% each afternoon and at 0 before dawn. Error in points, after four weeks."""
    time = pd.date_range("2024-05-01", periods=6 * 168, freq="h")
    free = 55 + 90 * np.cos(2 * np.pi * (hour(time) - 16) / 24)
    truth = np.clip(free, 0, 100)
    y = np.clip(rng.normal(free, 4), 0, 100).round()
    groups = [free > 110, free < -10, (free > 10) & (free < 90)]
    return judged(table(time, y), "--max 100 --horizon 24", truth, 1, groups, since(time, 4 * 168), 2, same_phase(24))


def small_counts(rng):
    """An item mostly sells none or one a day. Error as a share of the true rate, in the second year."""
    time = pd.date_range("2022-01-01", periods=730)
    truth = np.full(len(time), 0.45)
    simple = same_phase(1, 365, np.mean)
    return judged(table(time, rng.poisson(truth)), "--horizon 14", truth, truth, None, since(time, 365), 0.2, simple)


def turns_negative(rng):
    """A building's net load goes below zero on sunny days as spring comes.

    Error as a multiple of the noise, where it is below zero and where it is not, from a week after it first was.
    """
    time = pd.date_range("2024-01-15", periods=90 * 24, freq="h")
    sun = daylight(time) * np.linspace(200, 900, len(time)) * by_day(time, rng.uniform(0.3, 1, 90))
    truth = 40 + 8 * bump(hour(time), 18, 3) - 0.1 * sun
    cutoffs = since(time, np.argmax(truth < 0) + 168)
    simple = least_squares(sun, dummies(time.hour))
    frame = table(time, rng.normal(truth, 2), sun=sun.round(1))
    return judged(frame, "--known sun --horizon 24", truth, 2, [truth < 0, truth >= 0], cutoffs, 1, simple)


def solar_night(rng):
    """Panels give nothing at night, whatever the clouds did by day.

    The mean forecast for the night as a share of their capacity, after four weeks.
    """
    time = pd.date_range("2024-03-01", periods=56 * 24, freq="h")
    sun = 900 * daylight(time) * by_day(time, rng.uniform(0.15, 1, 56))
    truth = 5 * sun
    frame = table(time, noisy(rng, truth, 0.08).round(), sun=sun.round(1))
    return judged(
        frame, "--known sun --horizon 24", truth, 4500, [sun == 0], since(time, 28 * 24), 0.002, in_proportion(sun, 168)
    )


def solar_snow(rng):
    """Snow covers the panels for a week, and nobody says so.

    Daytime error as a share of the usual output, of the midnight forecasts after a day under snow, and after a day
    clear of it.
    """
    time = pd.date_range("2023-11-15", periods=70 * 24, freq="h")
    sun = 350 * daylight(time, 9) * by_day(time, rng.uniform(0.4, 1, 70))
    snow = spells(time, [50 * 24], 7 * 24)
    truth = 5 * sun * ~snow
    cutoffs = (time.hour == 23) & (between(time, 50 * 24, 56 * 24) | between(time, 57 * 24, 61 * 24))
    frame = table(time, noisy(rng, truth, 0.05).round(), sun=sun.round(1))
    groups = [snow & (sun > 0), ~snow & (sun > 0)]
    return judged(
        frame, "--known sun --horizon 24", truth, 5 * sun[sun > 0].mean(), groups, cutoffs, 0.15, in_proportion(sun, 24)
    )


# Odd readings


def wild_in_range(rng):
    """A lone night reading is as high as the day's peak.

    Error as a multiple of the noise, of the three steps forecast from the fourth such reading on.
    """
    time = pd.date_range("2024-01-01", periods=12 * 168, freq="h")
    truth = 100 + 50 * wave(time, 24)
    places = 24 * (np.arange(20, 80, 8) + rng.integers(0, 6, 8)) + rng.integers(16, 21, 8)
    y = np.where(at(time, places), 150, rng.normal(truth, 2))
    return judged(table(time, y), "--horizon 3", truth, 2, None, at(time, places[3:]), 2, same_phase(24, 14))


def last_spike(rng):
    """The last of 36 months is five times the usual. Error as a share of the usual."""
    time = pd.date_range("2021-01-01", periods=42, freq="MS")
    truth = np.full(len(time), 20.0)
    y = until(rng.poisson(truth) * np.where(at(time, 35), 5, 1), 35)
    return judged(table(time, y), "--horizon 6", truth, truth, None, at(time, 35), 1, same_phase(1, 12))


def heavy_tails(rng):
    """A daily wave has Student's noise with two degrees of freedom.

    Error as a multiple of its scale, after six weeks.
    """
    time = pd.date_range("2024-01-01", periods=10 * 168, freq="h")
    truth = 200 + 30 * wave(time, 24)
    y = truth + 3 * rng.standard_t(2, len(time))
    return judged(table(time, y), "--horizon 24", truth, 3, None, since(time, 6 * 168), 0.5, same_phase(24))


def on_change(rng):
    """A boiler logs its power only when it goes on or off, and burns for a tenth of the time.

    Error of tomorrow's hourly forecasts as a share of its true mean power.
    """
    minutes = pd.date_range("2024-01-01", periods=28 * 1440, freq="min")
    power = 2000.0 * spells(minutes, np.arange(0, len(minutes), 40) + rng.integers(0, 30, len(minutes) // 40), 4)
    return logged_on_change(minutes, power, pd.date_range("2024-01-29", periods=24, freq="h"), "1h", 200, 0.15)


def logged_on_change(times, power, coming, step, mean, limit):
    changed = np.diff(power, prepend=-1) != 0
    frame = pd.concat([table(times[changed], power[changed]), table(coming, np.full(len(coming), np.nan))])
    judge = future_miss(np.full(len(frame), mean), mean, changed.sum())

    def simple(past, rows):  # each reading counts for as long as it stood
        return np.full(len(rows), np.average(past, weights=np.diff(np.flatnonzero(changed), append=len(power))))

    flags = f"--every {step} --duplicates mean --fill last --horizon {len(coming)} --cutoffs last"
    return shown(frame, flags, judge, limit, simple, at(frame, changed.sum() - 1))


def short_history(rng):
    """Two days of quarter hours, and four days to forecast. Error as a share of the mean."""
    time = pd.date_range("2025-03-03", periods=6 * 96, freq="15min")
    truth = household(time)
    y = until(noisy(rng, truth, 0.03), 191)
    return judged(
        table(time, y), "--horizon 384 --cutoffs last", truth, truth.mean(), None, at(time, 191), 0.1, same_phase(96)
    )
