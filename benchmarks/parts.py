"""What each part of the model earns: take it out, and see what gets worse.

python benchmarks/parts.py [part ...]

A part stays if it wins a kind of cases.py or shapes.py, or else 0.3% of a mean of the real series. Those take ten
minutes, so they are run only for a part that wins no kind.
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


@cache
def means(part=None):
    with taken_out(part):
        by_job = jobs.over_best({name: jobs.score_job({}, name) for name in jobs.JOBS})
        by_row = {key: score for name in accuracy.TASKS for key, score in accuracy.score_task((), name).items()}
        on_boards = board.scores(board.TASKS, data_folder() / "board")
    return {
        "jobs ahead": geomean(error for name, error in by_job.items() if jobs.JOBS[name]["kind"] == "ahead"),
        "short series": geomean(error for name, error in by_job.items() if jobs.JOBS[name]["kind"] == "short"),
        "first step": geomean(by_row[key]["rmse"] for key in accuracy.FIRST),
        "last step": geomean(by_row[key]["rmse"] for key in accuracy.LAST),
        "leaderboards": geomean(on_boards["score"]),
    }


def earnings(part):
    if won := kinds_held() - kinds_held(part):
        return ", ".join(f"`{name}`" for name in sorted(won))
    return ", ".join(f"{name} {mean / means()[name] - 1:+.1%}" for name, mean in means(part).items())


if __name__ == "__main__":
    show(
        "What each part earns",
        ["without", "fails, or is worse by"],
        ([part, earnings(part)] for part in sys.argv[1:] or PARTS),
    )
