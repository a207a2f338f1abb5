"""What a service keeps of one site, beside its model."""

import math
import time
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from flockcast.model.alerts import Alert
from flockcast.model.design import Design
from flockcast.model.rows import Rows
from flockcast.readings.fleet_clock import NEVER
from flockcast.serve.engine.checkpoint import SiteSummary
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Timeline
from flockcast.storage import codec

ALERTS = 100  # the latest, which are kept
SPAN = 192  # ticks between snapshots, on average. A longer span saves work, and makes a late row cost more
SAMPLED = 4  # rows in each horizon's worth from which every step is forecast, even if nobody waits for it
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall evenly on the phases of any season
_NO_COVARIATES = np.empty((0, 0))

Lookup = Callable[[int], Row | None]  # by tick


class Outline(NamedTuple):
    """What a list of all sites needs of each one's timeline."""

    newest: int | None
    latest: int | None
    accepted: int
    held: int


class Site:
    def __init__(self, name: str, life: int = 0) -> None:
        self.name = name
        self.life = life  # tells the site's marks from those of an earlier site of the same name
        self.group: str | None = None  # by default, the one that new sites join
        self.standing: SiteSummary | None = None  # as of when its model was last in memory
        self.snapshot: int | None = None  # the tick that it can be wound back to; None is before its first row
        self.next_snapshot: int | None = None  # takes over once no row before it can change
        self.replayed_to: int | None = None  # where a replay has paused
        self.alerts: list[Alert] = []
        self.silent_at = NEVER  # the tick of its latest alert of that kind
        self.aliases: dict[str, str] = {}  # the first ids of episodes that a replay has given others
        self.is_read = False  # whether its forecast has been asked for since it last caught up
        self.heard_at = time.monotonic()
        # Sites that are in step must not all take a snapshot at once.
        self._span = SPAN // 2 + zlib.crc32(name.encode()) % SPAN
        self._folded: tuple[Outline, Callable[[], bytes]] | None = None

    @cached_property
    def timeline(self) -> Timeline:
        return msgspec.msgpack.decode(self._folded[1](), type=Timeline) if self._folded else Timeline()

    @property
    def outline(self) -> Outline:
        """It leaves a timeline that is folded as it is."""
        if self._folded and "timeline" not in vars(self):
            return self._folded[0]
        line = self.timeline
        return Outline(line.newest, line.latest, line.accepted, len(line.held))

    def fold(self, unfold: Callable[[], bytes]) -> bytes | None:
        """Give up the timeline, as the bytes that `unfold` must return when it is next needed."""
        if "timeline" not in vars(self):
            return None
        self._folded = self.outline, unfold
        return codec.encode(vars(self).pop("timeline"))

    @property
    def backlog(self) -> int:
        """About how many rows the model has yet to run."""
        return len(self.timeline.rows) if self.timeline.revised else self.new_rows

    @property
    def new_rows(self) -> int:
        """Those of them that it has never run."""
        line = self.timeline
        if line.complete is None:
            return 0
        return len(line.rows) if line.reached is None else min(line.complete - line.reached, len(line.rows))

    @property
    def steps_to_go(self) -> int:
        """About how many ticks the model has yet to run for a forecast, those of gaps included."""
        line = self.timeline
        if line.latest is None:
            return 0
        start = self.snapshot if line.revised else line.reached
        return line.latest - (next(iter(line.rows), line.latest) if start is None else start)

    @property
    def wants_snapshot(self) -> bool:
        line = self.timeline
        if self.next_snapshot is not None or line.reached is None:
            return False
        return (len(line.rows) if self.snapshot is None else line.reached - self.snapshot) >= self._span

    def forget_learning(self) -> None:
        """For a site whose model is lost. Its recent rows are all to be run again."""
        line = self.timeline
        line.reached, line.revised, line.unlearnt = None, False, set()
        complete = line.complete
        line.make_steps()
        if complete is None or not any(row.happened and row.tick <= complete for row in line.rows.values()):
            self.timeline = Timeline(future=line.future, held=line.held, doubtful=line.doubtful, begun=True)

    def is_short_of(self, tick: int) -> bool:
        """Whether its model has yet to reach that tick."""
        return self.timeline.reached is None or self.timeline.reached < tick

    def resume_at(self, tick: int | None, longest_gap: int) -> int:
        """The tick to run after `tick`: the next, unless the history must start again from a later row."""
        line = self.timeline
        assert line.complete is not None
        line.make_steps()
        if tick is not None and line.complete - tick <= longest_gap:
            return tick + 1
        if tick is not None and (row := line.rows.get(tick + 1)) and row.happened:
            return tick + 1
        following = min(row.tick for row in line.rows.values() if row.happened and (tick is None or row.tick > tick))
        return tick + 1 if tick is not None and following - tick <= longest_gap else following

    def rows(self, start: int, end: int, design: Design, at: Lookup | None = None) -> Rows:
        """The ticks from `start` to `end`, inclusive, with the known covariates of a horizon more.

        Every step is forecast from the newest row of a site that is read, and from a sample of the others: that is
        enough to score the later steps.
        """
        at = at or self.timeline.at
        found, newest = [at(tick) for tick in range(start, end + 1)], self.timeline.complete if self.is_read else None
        readings = np.array([row.reading if row else None for row in found], float)
        share = SAMPLED / design.horizon
        asked = [row is not None and (row.tick == newest or (row.tick % 2**32 * _GOLDEN) % 1 < share) for row in found]
        ahead = design.horizon if design.covariates and design.covariates[0].known else 0
        rows = Rows(start, readings, self.covariates(start, end + ahead, design, at), asked=np.array(asked))
        if any(row.censored for row in found if row):
            rows = rows._replace(censored=np.array([row is not None and row.censored for row in found]))
        if any(row.limits for row in found if row):
            given = [row.limits if row and row.limits else (None, None) for row in found]
            rows = rows._replace(limits=np.array(given, float))
        return rows

    def covariates(self, start: int, end: int, design: Design, at: Lookup | None = None) -> np.ndarray:
        if not (columns := sum(covariate.width for covariate in design.covariates)):
            return _NO_COVARIATES
        missing = (math.nan,) * columns
        found = map(at or self.timeline.at, range(start, end + 1))
        return np.array([row.covariates if row else missing for row in found], float).reshape(-1, columns)

    def known_after(self, tick: int, design: Design) -> np.ndarray:
        """The future covariates of a forecast from that tick."""
        return self.covariates(tick + 1, tick + (design.horizon if design.known_columns else 0), design)

    def note(self, alert: Alert, kept: int) -> bool:
        """Whether it is new."""
        if any((old.tick, old.kind) == (alert.tick, alert.kind) for old in self.alerts):
            return False
        self.alerts.append(alert)
        del self.alerts[:-kept]
        if alert.kind == "silent":
            self.silent_at = max(self.silent_at, alert.tick)
        return True
