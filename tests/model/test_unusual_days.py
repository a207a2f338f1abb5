"""Promotions, closures, paydays, leaps and the other kinds of the benchmarks, and the accuracy on real series."""

import accuracy
import cases
import jobs
import numpy as np
import pandas as pd
import pytest
import shapes

import flockcast
from flockcast.cli import demo

MISSED = {"fading", "long_lockdown", "monthly_batch", "open_days", "s_curve", "solar_snow"}  # see docs/accuracy.md


def every_ten_days(rng):
    """It often falls on the same day of two months, and is no monthly event."""
    time = pd.date_range("2022-01-01", periods=730)
    event = np.arange(len(time)) % 10 == 9
    truth = 500 * cases.week(time) * np.where(event, 4, 1)
    judge = cases.event_miss(truth, truth, event, cases.since(time, 365))
    return cases.Case(cases.table(time, cases.noisy(rng, truth, 0.03)), "--horizon 7", judge, 0.1)


def closed_for_two_months(rng):
    time = pd.date_range("2022-01-01", periods=900)
    shut = cases.spells(time, np.arange(60, 880, 110) + rng.integers(0, 30, 8), [2, 1, 1, 2, 1, 60, 1, 2])
    usual = 300 * cases.week(time)
    judge = cases.miss(usual * ~shut, usual, [shut, cases.just_after(shut, 3), ~shut], cases.since(time, 480))
    table = cases.table(time, cases.noisy(rng, usual * ~shut, 0.03), closed=shut * 1)
    return cases.Case(table, "--known closed --horizon 14", judge, 0.05)


KINDS = [*cases.CASES, *shapes.CASES, every_ten_days, closed_for_two_months]


@pytest.mark.parametrize(
    "make", [make for make in KINDS if make.__name__ not in MISSED], ids=lambda make: make.__name__
)
def test_a_kind_that_goes_wrong(make):
    case = make(np.random.default_rng(0))
    assert case.judge(cases.run(case)) <= case.limit


def test_etth2_with_its_real_leap(data):
    first, day = accuracy.ett_errors()["flockcast"]
    assert first < 0.35
    assert day < 1.55


@pytest.mark.parametrize(("name", "released"), [("zones", 0.566), ("windahead", 0.859), ("transit", 0.952)])
def test_a_job_is_as_good_as_the_last_releases(data, name, released):
    """`released` is the error of 97e146f over the best classical peer's."""
    job = jobs.JOBS[name]
    score = jobs.score(jobs.answers(job, jobs.read(name)))
    assert score[job["error"]] / jobs.best_peer(name) < 1.01 * released
    assert 0.86 < score["coverage"] < 0.94


def test_the_reading_after_the_demos_false_one_lies_in_its_band():
    made = flockcast.run(demo._weather(), report=False, **demo.TABLE | demo.DAY_AHEAD).forecasts
    after = made[(made["site"] == "JFK") & (made["step"] == 1)].set_index("time").loc["2013-05-08 23:00"]
    assert after["lower"] < 14 < 57 < after["actual"] < after["upper"]
