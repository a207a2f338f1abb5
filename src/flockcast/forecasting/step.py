"""The two verbs. Python, `run`, `node` and `serve` all come in here, and nowhere else.

Each row gives two samples: one that brings its label to the forecasts made of it, and one that asks about the steps
after it. They pass through three compiled stages, none of which has Python for each site.
"""

from collections.abc import Callable, Sequence

from flockcast.forecasting import learning, samples, settling
from flockcast.forecasting.blocks import Block, Issued, Samples, Wanted
from flockcast.forecasting.state import Bound

Stage = Callable[[Samples], None]  # one more, before the blend: a trainer outside the arrays, say
Verb = Callable[[Bound, Block, Samples, Wanted, Issued, Sequence[Stage]], None]


def observe(bound: Bound, block: Block, room: Samples, wanted: Wanted, issued: Issued, extra: Sequence[Stage]) -> None:
    """Learn each row of `block`, and forecast from it into `issued`. `room` holds two samples for each row."""
    samples.record(bound, block, room)
    _conclude(bound, room, wanted, issued, extra)


def forecast(bound: Bound, block: Block, room: Samples, wanted: Wanted, issued: Issued, extra: Sequence[Stage]) -> None:
    """Forecast from each run's tick, which is its site's last. It changes nothing. `room` has a sample for each."""
    samples.ask(bound, block, room)
    _conclude(bound, room, wanted, issued, extra)


def _conclude(bound: Bound, room: Samples, wanted: Wanted, issued: Issued, extra: Sequence[Stage]) -> None:
    learning.learn(bound, room)
    for stage in extra:
        stage(room)
    settling.settle(bound, room, wanted, issued)
