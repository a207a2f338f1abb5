"""What a block is told of the others. It follows from their rows alone, so it is known before any block is run."""

from typing import NamedTuple

from flockcast.readings.series import Standing


class Fleetwide(NamedTuple):
    standing: Standing
    last: int  # the last cutoff of any site
    now: int  # the fleet's. A few sites may have rows beyond it
    earlier: int  # the tick of every block's earlier snapshot,
    later: int  # and of its later one, if the two differ: see `resuming`
