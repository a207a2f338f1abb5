"""What each part of the model earns: take it out, and see what gets worse.

python benchmarks/parts.py [part ...]

A part stays if it wins a kind of cases.py or shapes.py, or else 0.3% of a mean of the real series. The search ends at
the first of those that it wins.
"""

import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import accuracy
import board
import cases
import jobs
import shapes
from common import data_folder, show
from scoring import geomean

from flockcast.model import members
from flockcast.model.driver import ensemble
from flockcast.model.members import events, lags, multiplicative, period, sparse
from flockcast.model.stages import widths

LEAST = 0.003


def without(builder):
    """The members that read it then drop out too."""
    return [patch.object(members, "REGISTRY", [other for other in members.REGISTRY if other is not builder])]


PARTS = {
    "multiplicative": without(multiplicative.member),
    "period": without(period.member),
    "lags": without(lags.member),
    "sparse": without(sparse.member),
    "events": without(events.stage),
    "widths": [patch.object(widths, name, 0 * getattr(widths, name)) for name in ("MEANS", "VARIANCES", "DRIFT")],
}


@contextmanager
def taken_out(part):
    with ExitStack() as patches:
        for each in PARTS.get(part, ()):
            patches.enter_context(each)
        ensemble._ensemble.cache_clear()
        yield


@cache
def kinds_held(part=None):
    with taken_out(part):
        return {name for name, (holds, _) in cases.results(cases.CASES + shapes.CASES).items() if holds}


def job_errors(kind):
    names = [name for name, job in jobs.JOBS.items() if job["kind"] == kind]
    return jobs.over_best({name: jobs.score_job({}, name) for name in names}).values()


MEANS = {
    "short series": lambda: job_errors("short"),
    "jobs ahead": lambda: job_errors("ahead"),
    "row by row": lambda: (
        score["rmse"] for name in accuracy.TASKS for score in accuracy.score_task((), name).values()
    ),
    "leaderboards": lambda: board.scores(board.TASKS, data_folder() / "board")["score"],
}


@cache
def mean(name, part=None):
    with taken_out(part):
        return geomean(MEANS[name]())


def earnings(part):
    if won := kinds_held() - kinds_held(part):
        return ", ".join(f"`{name}`" for name in sorted(won))
    losses = ((name, mean(name, part) / mean(name) - 1) for name in MEANS)
    return next((f"{name}, by {loss:.1%}" for name, loss in losses if loss >= LEAST), "nothing")


if __name__ == "__main__":
    show(
        "What each part earns",
        ["without", "fails, or is worse by"],
        ([part, earnings(part)] for part in sys.argv[1:] or PARTS),
    )
