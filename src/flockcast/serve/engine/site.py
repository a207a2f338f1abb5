"""What a service keeps of one site, beside its model."""

import math
import time
import zlib
from collections import deque

import numpy as np

from flockcast.core.sites import Alert, Rows
from flockcast.serve.engine.timeline import Timeline

ALERTS = 100  # the latest, which are kept
SPAN = 192  # ticks between anchors, on average. A longer span saves work, and makes a late row cost more


class Site:
    def __init__(self, name: str, life: int = 0) -> None:
        self.name = name
        self.life = life  # tells the site's marks from those of an earlier site of the same name
        self.timeline = Timeline()
        self.anchor: int | None = None  # the tick that it can be wound back to; None is before its first row
        self.next_anchor: int | None = None  # takes over once no row before it can change
        self.alerts: deque[Alert] = deque(maxlen=ALERTS)
        self.heard_at = time.monotonic()
        # Sites that are in step must not all take an anchor at once.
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
        if self.next_anchor is not None or line.reached is None:
            return False
        return (len(line.rows) if self.anchor is None else line.reached - self.anchor) >= self._span

    def is_short_of(self, tick: int) -> bool:
        """Whether its model has yet to reach that tick."""
        return self.timeline.reached is None or self.timeline.reached < tick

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
        return Rows(start, readings, self.covariates(start, end + ahead, columns))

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
