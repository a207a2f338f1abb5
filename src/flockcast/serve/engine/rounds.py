"""When a gateway's shared model has its rounds. They go by the median site, so that no site's clock moves the others'.

A site whose last row is before the latest round is forecast without that model, which holds its future. So a round
waits until every site has come as far as the median one, or until that one goes on.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

PATIENCE = 64  # turns of every site, after which one that has had none no longer counts


class Position(NamedTuple):
    tick: int
    turn: int  # of all sites', when it came there


class Rounds:
    def __init__(self, interval: int) -> None:
        self._interval, self._turn = interval, 0
        self._positions: OrderedDict[str, Position] = OrderedDict()  # the longest still first
        self._counts: Counter[int] = Counter()  # of the sites, by tick
        self._begun: set[int] = set()  # the intervals that some site has entered, and that have had no round

    def move(self, name: str, tick: int) -> None:
        self.forget(name)
        self._turn += 1
        self._positions[name] = Position(tick, self._turn)
        self._counts[tick] += 1
        while self._positions[oldest := next(iter(self._positions))].turn < self._turn - PATIENCE * len(
            self._positions
        ):
            self.forget(oldest)

    def begin(self, tick: int) -> None:
        self._begun.add(tick // self._interval)

    def forget(self, name: str) -> None:
        if position := self._positions.pop(name, None):
            self._counts[position.tick] -= 1
            if not self._counts[position.tick]:
                del self._counts[position.tick]

    def take_due(self, going_on: Iterable[str]) -> int | None:
        """The tick of a round that must be opened before these sites run more rows."""
        if not (self._begun and self._counts):
            return None
        ticks = sorted(self._counts)
        so_far = accumulate(map(self._counts.__getitem__, ticks))
        median = next(tick for tick, count in zip(ticks, so_far, strict=True) if 2 * count >= len(self._positions))
        leaving = (self._positions[name].tick for name in going_on if name in self._positions)
        if median // self._interval not in self._begun or not (median == ticks[0] or median in leaving):
            return None
        self._begun = {later for later in self._begun if later > median // self._interval}
        return median
