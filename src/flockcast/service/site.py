"""What a service keeps of one site, beside its model."""

import math
import time
import zlib
from collections import deque
from typing import NamedTuple

import numpy as np

from flockcast.forecasting.sites import Alert, Rows
from flockcast.forecasting.state import Past
from flockcast.service.timeline import Timeline

ALERTS = 100  # the latest, which are kept
SPAN = 192  # ticks between anchors, on average. A longer span saves memory, and makes a late row cost more


class Anchor(NamedTuple):
    """The site's past as it stood at a tick, to wind back to when a later row changes."""

    tick: int
    past: Past


class Site:
    def __init__(self, name: str, life: int = 0) -> None:
        self.name = name
        self.life = life  # tells the site's marks from those of an earlier site of the same name
        self.timeline = Timeline()
        self.anchor: Anchor | None = None  # None is the time before its first row
        self.next_anchor: Anchor | None = None  # takes over once no row before it can change
        self.alerts: deque[Alert] = deque(maxlen=ALERTS)
        self.heard_at = time.monotonic()
        # Sites that are in step must not all hold a second anchor at once.
        self._span = SPAN // 2 + zlib.crc32(name.encode()) % SPAN

    @property
    def backlog(self) -> int:
        """About how many rows the model has yet to run."""
        line = self.timeline
        if line.cutoff is None:
            return 0
        if line.reached is None or line.revised:
            return len(line.rows)
        return min(line.cutoff - line.reached, len(line.rows))

    @property
    def wants_anchor(self) -> bool:
        line = self.timeline
        if self.next_anchor or line.reached is None:
            return False
        return line.reached - self.anchor.tick >= self._span if self.anchor else len(line.rows) >= self._span

    def anchor_at(self, anchor: Anchor) -> None:
        self.anchor = anchor
        self.next_anchor = None
        self.timeline.prune(anchor.tick)

    def resume_at(self, tick: int | None, longest_gap: int) -> int:
        """The tick to run after `tick`: the next, unless the history must start again from a later row."""
        line = self.timeline
        assert line.cutoff is not None
        if tick is not None and (
            line.cutoff - tick <= longest_gap
            or any(near in line.rows for near in range(tick + 1, tick + longest_gap + 1))
        ):
            return tick + 1
        return min(row.tick for row in line.rows.values() if row.happened and (tick is None or row.tick > tick))

    def rows(self, start: int, end: int, columns: int, ahead: int) -> Rows:
        """The ticks from `start` to `end`, inclusive, with covariates for `ahead` more."""
        line, ticks = self.timeline, range(start, end + 1)
        readings = np.array([row.reading if (row := line.rows.get(tick)) else math.nan for tick in ticks], float)
        fresh = None
        if line.reached is not None and start <= line.reached:
            fresh = np.array([tick in line.unlearnt for tick in ticks])
        return Rows(start, readings, self.covariates(start, end + ahead, columns), fresh)

    def covariates(self, start: int, end: int, columns: int) -> np.ndarray:
        if not columns:
            return _NO_COVARIATES
        missing = (math.nan,) * columns
        found = map(self.timeline.at, range(start, end + 1))
        return np.array([row.covariates if row else missing for row in found], float).reshape(-1, columns)

    def note(self, alert: Alert) -> bool:
        """Whether it is new."""
        if any((old.tick, old.kind) == (alert.tick, alert.kind) for old in self.alerts):
            return False
        self.alerts.append(alert)
        return True


_NO_COVARIATES = np.empty((0, 0))
