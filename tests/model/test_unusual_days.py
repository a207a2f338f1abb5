"""Promotions, closures, paydays, leaps and the other kinds of benchmarks/cases.py, and the accuracy on real series."""

import accuracy
import cases
import jobs
import numpy as np
import pytest


@pytest.mark.parametrize("make", cases.CASES, ids=lambda make: make.__name__)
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
