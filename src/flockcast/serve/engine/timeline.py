"""One site's recent rows, and every rule about their times. It knows nothing of models.

A first row, or one that jumps so far ahead that true rows would be too old, is *doubtful*: it gets its forecast, but
the site learns it only when the next row agrees. If that goes on from the old times instead, the jump is taken back.
"""

from enum import Enum, auto
from typing import NamedTuple

import msgspec

from flockcast import limits
from flockcast.serve.engine.rows import Row

NEVER = -(2**62)


class Rules(NamedTuple):
    window: int  # the latest steps that a row may still fill or correct; with none, rows must come in order
    farthest: int | None  # the longest jump, where no clock can vouch for a time
    longest_gap: int  # after a longer one the history starts again


class Fate(Enum):
    NEW = auto()
    LATE = auto()  # or a correction
    REPEATED = auto()
    WENT_BACK = auto()  # it is new, and the doubtful row before it was taken back
    TOO_OLD = auto()
    TOO_FAR = auto()
    TOO_MUCH_FUTURE = auto()


REFUSED = (Fate.TOO_OLD, Fate.TOO_FAR, Fate.TOO_MUCH_FUTURE)


class Timeline(msgspec.Struct):
    rows: dict[int, Row] = {}  # by tick, up to the cutoff
    future: dict[int, Row] = {}  # covariates after it
    cutoff: int | None = None  # of the last row that is not in doubt
    closed: int = NEVER  # no row up to here can change
    begun: bool = False  # whether the site has been given its model and its life
    reached: int | None = None  # how far the model has come
    revised: bool = False  # whether a row up to there has changed since
    unlearnt: set[int] = set()  # the ticks among those whose readings are new, for weights that cannot go back
    doubtful: Row | None = None
    parked: Row | None = None  # taken back, but used after all if the site passes its time with no other row
    accepted: int = 0  # rows, ever

    @property
    def latest(self) -> int | None:
        """Where forecasts start from."""
        return self.doubtful.tick if self.doubtful else self.cutoff

    def at(self, tick: int) -> Row | None:
        return self.rows.get(tick) or self.future.get(tick)

    def admit(self, row: Row, rules: Rules) -> Fate:
        """A row that is refused changes nothing."""
        fate = self._record(row, rules) if row.happened else self._foresee(row)
        self.accepted += fate not in REFUSED
        return fate

    def prune(self, through: int) -> None:
        self.rows = {tick: row for tick, row in self.rows.items() if tick > through}

    def _record(self, row: Row, rules: Rules) -> Fate:
        if self.cutoff is not None and row.tick <= self.cutoff:
            return Fate.TOO_OLD if row.tick <= self.closed else self._revise(row)
        if self.cutoff is not None and rules.farthest is not None:
            last = self.doubtful.tick if self.doubtful else self.cutoff
            if row.tick - last > rules.farthest:
                return Fate.TOO_FAR
        if self.doubtful:
            return self._resolve(self.doubtful, row, rules)
        if self.cutoff is None or row.tick - self.cutoff > max(rules.window, 2):
            self.doubtful = row
        else:
            self._settle(row, rules)
        return Fate.NEW

    def _resolve(self, doubtful: Row, row: Row, rules: Rules) -> Fate:
        behind = doubtful.tick - row.tick
        if behind == 0 and rules.window:
            self.doubtful = row.over(doubtful)
            return Fate.REPEATED if self.doubtful == doubtful else Fate.LATE
        if behind >= rules.window:
            if behind <= (1 if self.cutoff is None else row.tick - self.cutoff):  # nearer the jump than the old times
                return Fate.TOO_OLD
            self.parked = doubtful
        elif self.cutoff is not None or -behind <= rules.longest_gap:
            self.doubtful = None
            self._settle(doubtful, rules)
            return self._record(row, rules)
        self.doubtful = None
        self._record(row, rules)
        return Fate.WENT_BACK

    def _settle(self, row: Row, rules: Rules) -> None:
        """Move the cutoff to `row`."""
        if self.future:
            following = self.cutoff is not None and row.tick == self.cutoff + 1
            for tick in [row.tick] if following else list(self.future):
                if tick <= row.tick and tick in self.future:
                    self.rows[tick] = self.future.pop(tick)
        if self.parked and self.parked.tick <= row.tick:
            if self.cutoff is not None and self.parked.tick < row.tick:
                self.rows[self.parked.tick] = self.parked
            self.parked = None
        self.rows[row.tick] = row.over(self.rows.get(row.tick))
        self.cutoff = row.tick
        self.closed = max(self.closed, row.tick - rules.window)

    def _revise(self, row: Row) -> Fate:
        older = self.rows.get(row.tick)
        had_reading = older is not None and older.happened
        row = row.over(older)
        if row == older or (had_reading and not row.happened):  # an old plan, sent again, must not erase a reading
            return Fate.REPEATED
        self.rows[row.tick] = row
        if self.reached is not None and row.tick <= self.reached:
            self.revised = True
            if row.happened and not had_reading:
                self.unlearnt.add(row.tick)
        return Fate.LATE

    def _foresee(self, row: Row) -> Fate:
        if row.tick <= self.closed:
            return Fate.TOO_OLD
        if all(value is None for value in row.covariates):
            return Fate.REPEATED
        if self.cutoff is not None and row.tick <= self.cutoff:
            return self._revise(row)
        older = self.future.get(row.tick)
        if older is None and len(self.future) >= limits.FUTURE:
            return Fate.TOO_MUCH_FUTURE
        self.future[row.tick] = row.over(older)
        return Fate.REPEATED if self.future[row.tick] == older else Fate.NEW
