"""What the kinds are made of: judges, pieces of series, and simple methods that are told the kind."""

import holidays
import numpy as np
import pandas as pd
from cases import Case, miss, since


class Shown(Case):
    """A case with `simple(past, rows)`, a method that meets its limit from the `cutoffs`."""


def shown(frame, flags, judge, limit, simple, cutoffs):
    case = Shown(frame, flags, judge, limit)
    case.simple, case.cutoffs = simple, cutoffs
    return case


def judged(frame, flags, truth, scale, groups, cutoffs, limit, simple):
    """The usual case: the worst mean error among the `groups` of rows, or among all rows if there are none."""
    return shown(frame, flags, miss(truth, scale, groups or [since(truth, 0)], cutoffs), limit, simple, cutoffs)


def band_top(case, limit, simple):
    """The same case, judged by how far the band's top is from the truth. `simple` gives a top of its own."""

    def judge(outputs):
        return case.judge(outputs._replace(made=outputs.made.assign(forecast=outputs.made["upper"])))

    return shown(case.table, case.flags, judge, limit, simple, case.cutoffs)


def future_miss(truth, scale, first):
    """The mean error of the forecasts for the rows from `first` on, where the table's rows are not the steps."""

    def judge(outputs):
        made = outputs.made[outputs.made["row"] >= first]
        return np.mean(np.abs(made["forecast"] - truth[made["row"]]) / np.broadcast_to(scale, len(truth))[made["row"]])

    return judge


# Making a series


def bump(x, centre, width):
    return np.exp(-0.5 * ((np.asarray(x) - centre) / width) ** 2)


def hour(time):
    return np.asarray(time.hour + time.minute / 60)


def household(time):
    return 0.3 + 0.8 * bump(hour(time), 7.5, 1) + 1.6 * bump(hour(time), 19, 1.8)


def daylight(time, hours=12):
    return np.clip(np.cos(np.pi * np.clip((hour(time) - 12) / hours, -0.5, 0.5)), 0, None).round(6)


def by_day(time, values):
    return values[(time.normalize() - time[0].normalize()).days]


def smooth(rng, count, memory):
    """Noise of unit size that fades over `memory` rows."""
    weights = np.exp(-np.arange(6 * memory) / memory)
    return np.convolve(rng.normal(0, 1, count + len(weights) - 1), weights / np.linalg.norm(weights), "valid")


def at(rows, places):
    return np.isin(np.arange(len(rows)), places)


def between(rows, first, last):
    return since(rows, first) & ~since(rows, last + 1)


def until(y, last):
    """The readings up to row `last`. Later rows are the future."""
    return np.where(since(y, last + 1), np.nan, y)


def working_days(months, **country):
    off = list(holidays.country_holidays(years=range(months[0].year, months[-1].year + 2), **country))
    ends = months + months.freq
    return np.busday_count(months.to_numpy("datetime64[D]"), ends.to_numpy("datetime64[D]"), holidays=off)


# Simple methods


def dummies(values):
    return pd.get_dummies(np.asarray(values)).to_numpy(float)


def harmonics(time, count):
    angle = 2 * np.pi * np.asarray(time.day_of_year)[:, None] / 365.25 * np.arange(1, count + 1)
    return np.hstack([np.sin(angle), np.cos(angle)])


def least_squares(*terms, log=False, window=None):
    x = np.column_stack([np.ones(len(terms[0])), *terms]).astype(float)

    def method(past, rows):
        seen = np.arange(len(past))[-(window or len(past)) :]
        weights = np.linalg.lstsq(x[seen], np.log(np.maximum(past[seen], 0.5)) if log else past[seen], rcond=1e-9)[0]
        return np.exp(x[rows] @ weights) if log else x[rows] @ weights

    return method


def same_phase(period, count=1000, middle=np.median):
    """The middle of the last `count` readings at the same place in the period."""
    return lambda past, rows: np.array([middle(past[row % period :: period][-count:]) for row in rows])


def usual_rises(period, resets=None):
    """The last reading, plus the median rise at each place in the period. It starts from nothing at `resets`."""

    def method(past, rows):
        rises = np.diff(past, prepend=np.nan)
        if resets is not None:
            rises = np.where(resets[: len(past)], past, rises)
        level, made = past[-1], []
        for row in rows:
            level = (0 if resets is not None and resets[row] else level) + np.nanmedian(rises[row % period :: period])
            made.append(level)
        return np.array(made)

    return method


def in_proportion(driver, window):
    """What the last `window` rows gave for each unit of the driver."""
    return lambda past, rows: driver[rows] * past[-window:].sum() / driver[: len(past)][-window:].sum()


def level_times_shape(period, window):
    """The median reading at each place in the period, scaled to the last `window` rows."""

    def method(past, rows):
        shape = np.array([np.median(past[place::period]) for place in range(period)])
        return in_proportion(shape[np.arange(rows[-1] + 1) % period], window)(past, rows)

    return method


def logistic(past, rows):
    """The best of a grid of S-curves."""
    middle, width = (grid.reshape(-1, 1) for grid in np.meshgrid(np.arange(0, 2 * len(past)), np.geomspace(2, 60, 60)))
    curves = -np.logaddexp(0, (middle - np.arange(rows[-1] + 1)) / width)
    left = np.log(past) - curves[:, : len(past)]
    best = left.var(axis=1).argmin()
    return np.exp(curves[best, rows] + left[best].mean())
