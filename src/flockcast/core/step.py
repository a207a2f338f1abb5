"""The two verbs. Python, `run`, `node` and `serve` all come in here, and nowhere else.

Each row gives two samples: one that brings its label to the forecasts made of it, and one that asks about the steps
after it. They pass through four compiled stages, none of which has Python for each site.
"""

from collections.abc import Callable
from typing import NamedTuple

from flockcast.core import blending, blocks, learning, samples, settling
from flockcast.core.blocks import Block, Issued, Samples, Task, Wanted
from flockcast.core.state import Bound

Stage = Callable[[Samples], None]


class Stages(NamedTuple):
    """More of them, from outside."""

    heads: list[Stage]  # before the blend: a trainer that is not compiled in
    hints: list[Stage]  # after it: the neighbours' signals


class Work(NamedTuple):
    """Rows, room for their samples, and where their forecasts go. It may be filled again, and used again."""

    block: Block
    room: Samples
    issued: Issued
    task: Task


Verb = Callable[[Work, Stages], None]


def work(bound: Bound, block: Block, room: Samples, wanted: Wanted, issued: Issued) -> Work:
    return Work(block, room, issued, blocks.task(bound, block, room, wanted, issued))


def observe(work: Work, extra: Stages) -> None:
    """Learn each row, and forecast from it. The room holds two samples for each."""
    samples.record(work.task)
    _conclude(work, extra)


def forecast(work: Work, extra: Stages) -> None:
    """Forecast from each run's tick, which is its site's last. It changes nothing. The room has a sample for each."""
    samples.ask(work.task)
    _conclude(work, extra)


def _conclude(work: Work, extra: Stages) -> None:
    learning.learn(work.task)
    for stage in extra.heads:
        stage(work.room)
    blending.mix(work.task)
    for stage in extra.hints:
        stage(work.room)
    settling.settle(work.task)
