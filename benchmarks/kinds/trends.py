"""Counters, growth and decline, and the year."""

import numpy as np
import pandas as pd
from cases import just_after, noisy, since, spells, table, wave, week

from kinds.tools import (
    at,
    band_top,
    between,
    bump,
    daylight,
    dummies,
    future_miss,
    harmonics,
    hour,
    household,
    in_proportion,
    judged,
    least_squares,
    level_times_shape,
    logistic,
    same_phase,
    shown,
    usual_rises,
    working_days,
)

# Counters and disks


def lifetime_meter(rng):
    """A meter's total since it was fitted, by the half hour. Error as a share of a day's use, after two weeks."""
    time = pd.date_range("2025-03-03", periods=21 * 48, freq="30min")
    use = household(time) / 2
    y = 8800 + noisy(rng, use, 0.2).cumsum()
    return judged(
        table(time, y.round(3)), "--horizon 48", y, use[:48].sum(), None, since(time, 14 * 48), 0.04, usual_rises(48)
    )


def midnight_counter(rng):
    """Today's energy starts from nothing each midnight. Error as a share of a day's use, after two weeks."""
    time = pd.date_range("2025-03-03", periods=21 * 48, freq="30min")
    use = household(time) / 2
    y = noisy(rng, use, 0.2).reshape(-1, 48).cumsum(axis=1).ravel()
    simple = usual_rises(48, hour(time) == 0)
    return judged(table(time, y.round(3)), "--horizon 48", y, use[:48].sum(), None, since(time, 14 * 48), 0.04, simple)


def counter_restart(rng):
    """A counter of requests falls to nothing when its server restarts.

    Error as a share of the horizon's rise, from the third reading after a restart to the 25th.
    """
    time = pd.date_range("2025-03-03", periods=2400, freq="5min")
    restart = at(time, np.array([700, 1250, 2100]) + rng.integers(0, 80, 3))
    y = pd.Series(rng.poisson(600, len(time))).groupby(restart.cumsum()).cumsum().to_numpy()
    cutoffs = just_after(restart, 24) & ~just_after(restart, 1)
    return judged(table(time, y), "--horizon 12", y, 12 * 600, None, cutoffs, 0.1, usual_rises(1))


def disk_sawtooth(rng):
    """A disk fills steadily, and is cleared by a varying amount whenever it reaches 85%.

    Error as a share of the horizon's rise, after three clearings, where the next is well beyond the horizon.
    """
    time = pd.date_range("2025-01-01", periods=2400, freq="h")
    y, level = np.zeros(len(time)), 50.0
    for row in range(len(time)):
        y[row] = level = rng.uniform(35, 60) if level >= 85 else level + rng.normal(0.12, 0.04)
    cleared = np.diff(y, prepend=y[0]) < -5
    cutoffs = (cleared.cumsum() >= 3) & (y < 75) & ~cleared
    return judged(table(time, y.round(2)), "--horizon 48", y, 48 * 0.12, None, cutoffs, 0.1, usual_rises(1))


def disk_creep(rng):
    """Logs are rotated each night, while the disk slowly fills.

    Error as a share of the two weeks' rise, after four weeks.
    """
    time = pd.date_range("2025-01-01", periods=8 * 168, freq="h")
    rows = np.arange(len(time))
    truth = 30 + 0.03 * rows + 6 * ((rows - 3) % 24) / 24
    cutoffs = since(time, 4 * 168) & (rows % 24 == 23)
    simple = least_squares(rows, dummies(time.hour))
    return judged(
        table(time, rng.normal(truth, 0.2)),
        "--horizon 336 --cutoffs 23:00",
        truth,
        336 * 0.03,
        None,
        cutoffs,
        0.1,
        simple,
    )


# Growth and decline


def compound_growth(rng):
    """Monthly takings grow by 5% a month. Error as a share of the truth, a year ahead, after two years."""
    time = pd.date_range("2020-01-01", periods=54, freq="MS")
    rows = np.arange(len(time))
    truth = 1000 * 1.05**rows
    simple = least_squares(rows, log=True)
    return judged(
        table(time, noisy(rng, truth, 0.03)), "--horizon 12", truth, truth, None, between(time, 24, 41), 0.06, simple
    )


def s_curve(rng):
    """Weekly users level off. Error as a share of the truth, from when they are at three quarters of their ceiling."""
    time = pd.date_range("2022-01-03", periods=130, freq="W-MON")
    truth = 20000 / (1 + np.exp((60 - np.arange(len(time))) / 10))
    return judged(
        table(time, noisy(rng, truth, 0.02)), "--horizon 26", truth, truth, None, between(time, 71, 103), 0.06, logistic
    )


def s_curve_band(rng):
    """The same users.

    How far the band's top is above the truth, as a share of it. A band of a tenth holds every reading.
    """
    return band_top(s_curve(rng), 0.4, lambda past, rows: 1.1 * logistic(past, rows))


def fading(rng):
    """An old product loses 8% a month. Share of the truth, a year into the decline."""
    time = pd.date_range("2018-01-01", periods=72, freq="MS")
    rows = np.arange(len(time))
    truth = 5000 * 0.92 ** np.clip(rows - 36, 0, None)
    simple = least_squares(rows, log=True, window=12)
    return judged(
        table(time, rng.poisson(truth)), "--horizon 12", truth, truth, None, between(time, 48, 59), 0.15, simple
    )


def discontinued(rng):
    """A product with a December peak stops selling in June, for good.

    Forecast as a share of its old level, from eight weeks after its last sale.
    """
    time = pd.date_range("2021-01-01", "2023-12-31")
    truth = 40 * week(time) * (1 + 1.5 * bump(time.day_of_year, 345, 12)) * (time < "2023-06-01")
    simple = same_phase(7, 4)
    return judged(table(time, rng.poisson(truth)), "--horizon 28", truth, 40, None, time >= "2023-07-27", 0.02, simple)


def discontinued_band(rng):
    """The same product. The band's top, by which stock is ordered, as a share of its old level."""
    return band_top(discontinued(rng), 0.15, same_phase(1, 56, np.max))


def back_in_stock(rng):
    """An item sells by day only, is out for seven weeks, and returns.

    Error by day and by night as a share of the daytime mean, from its third day back to its tenth.
    """
    time = pd.date_range("2024-04-01", periods=84 * 24, freq="h")
    usual = 30 * daylight(time, 14)
    truth = usual * ~spells(time, [21 * 24], 49 * 24)
    cutoffs, groups = between(time, 72 * 24, 80 * 24), [usual > 0, usual == 0]
    simple = same_phase(24, 2, np.mean)
    return judged(
        table(time, rng.poisson(truth)), "--horizon 24", truth, usual[usual > 0].mean(), groups, cutoffs, 0.2, simple
    )


# The year


def one_year_daily(rng):
    """Thirteen to fifteen months of daily sales, with a broad yearly swing. Share of the truth, half a year ahead."""
    time = pd.date_range("2023-01-01", periods=640)
    truth = 300 * week(time) * np.exp(harmonics(time, 2) @ [0.1, 0.08, -0.35, 0.05])
    simple = least_squares(harmonics(time, 3), dummies(time.day_of_week), log=True)
    return judged(
        table(time, noisy(rng, truth, 0.05)), "--horizon 180", truth, truth, None, between(time, 395, 455), 0.08, simple
    )


def one_year_monthly(rng):
    """Fourteen to 23 months of monthly sales, with a strong summer. Share of the truth, a year ahead."""
    time = pd.date_range("2022-01-01", periods=36, freq="MS")
    truth = 800 * (1 + 1.5 * bump(time.month, 7, 1.5))
    return judged(
        table(time, noisy(rng, truth, 0.04)),
        "--horizon 12",
        truth,
        truth,
        None,
        between(time, 13, 22),
        0.12,
        same_phase(12),
    )


def december_once(rng):
    """Weekly sales more than double through November and December, which has been seen once.

    Error as a share of the truth in that rush, from the second autumn.
    """
    time = pd.date_range("2022-01-03", "2024-01-29", freq="W-MON")
    lift = 1.5 * bump((time.day_of_year + 100) % 365, 75, 18)
    truth = 2000 * (1 + lift)
    cutoffs = (time >= "2023-09-01") & (time < "2023-11-01")
    return judged(
        table(time, noisy(rng, truth, 0.04)), "--horizon 16", truth, truth, [lift > 0.5], cutoffs, 0.15, same_phase(52)
    )


def week_53(rng):
    """A sharp winter peak keeps to the date, through years of 53 weeks. Share of the truth."""
    time = pd.date_range("2012-01-02", "2022-06-27", freq="W-MON")
    lift = 3 * bump((time.day_of_year + 180) % 365, 205, 20)
    truth = 500 * (1 + lift)
    simple = least_squares(harmonics(time, 8), log=True)
    return judged(
        table(time, noisy(rng, truth, 0.05)),
        "--horizon 13",
        truth,
        truth,
        [lift > 0.5, lift <= 0.5],
        time >= "2020-10",
        0.08,
        simple,
    )


def lockdown_echo(rng):
    """Weekly sales fell by 70% for twelve weeks, once. Error as a share of the truth in those weeks a year on."""
    time = pd.date_range("2017-01-02", "2021-09-27", freq="W-MON")
    shut = (time >= "2020-03-23") & (time < "2020-06-15")
    truth = 3000 * (1 + 0.2 * wave(time, 365.25 / 7)) * np.where(shut, 0.3, 1)
    groups, simple = [np.roll(shut, 52)], level_times_shape(52, 8)
    return judged(
        table(time, noisy(rng, truth, 0.03)), "--horizon 13", truth, truth, groups, time >= "2020-12", 0.06, simple
    )


def long_lockdown(rng):
    """Monthly arrivals fell to a tenth for 21 months, and came back. Share of the truth, from six months after."""
    time = pd.date_range("2012-01-01", "2024-06-01", freq="MS")
    shut = (time >= "2020-04") & (time < "2022")
    truth = 50000 * (1 + bump(time.month, 7.5, 1.6)) * np.where(shut, 0.1, 1)
    cutoffs = (time >= "2022-06") & (time <= "2023-06")
    return judged(
        table(time, noisy(rng, truth, 0.03)),
        "--horizon 12",
        truth,
        truth,
        None,
        cutoffs,
        0.08,
        level_times_shape(12, 6),
    )


def working_month(rng):
    """A clinic's monthly total follows its working days. Share of the truth, after five years."""
    time = pd.date_range("2016-01-01", "2024-12-01", freq="MS")
    days = working_days(time, country="GB", subdiv="ENG")
    truth = 200.0 * days
    flags = "--holidays GB-ENG --horizon 6"
    return judged(
        table(time, noisy(rng, truth, 0.01)), flags, truth, truth, None, since(time, 60), 0.015, in_proportion(days, 12)
    )


def monthly_batch(rng):
    """Hourly load triples for six hours on the first of each month. Share of the truth, after five of them."""
    time = pd.date_range("2024-01-10", "2024-09-03", freq="h")
    batch = (time.day == 1) & (time.hour < 6)
    truth = (100 + 20 * wave(time, 24)) * np.where(batch, 3, 1)
    cutoffs = (time >= "2024-06-15") & (time.hour == 12)
    simple = least_squares(dummies(time.hour), batch, log=True)
    return judged(
        table(time, noisy(rng, truth, 0.03)),
        "--horizon 24 --cutoffs 12:00",
        truth,
        truth,
        [batch, ~batch],
        cutoffs,
        0.1,
        simple,
    )


def part_month(rng):
    """Daily sales are summed into months, and the file ends ten days into one.

    Error as a share of the truth, for the whole months that follow.
    """
    time = pd.date_range("2021-01-01", "2024-03-10")
    coming = pd.date_range("2024-04-01", periods=3, freq="MS")
    frame = pd.concat([table(time, rng.poisson(100 * week(time))), table(coming, np.full(3, np.nan))])
    truth = np.r_[np.zeros(len(time)), 100 * coming.days_in_month]

    def simple(past, rows):
        return past[-364:].mean() * coming.days_in_month.to_numpy()

    flags = "--every 1mo --duplicates sum --horizon 3 --cutoffs last"
    return shown(frame, flags, future_miss(truth, truth, len(time)), 0.06, simple, at(frame, len(time) - 1))
