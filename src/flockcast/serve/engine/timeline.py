"""One site's recent rows, and every rule about their times. It knows nothing of models.

A row that is accepted is in effect, or is waiting for one of two things:

- A first row, or one that jumps so far that true rows would be too old, is *doubtful*. It gets its forecast, but the
  site learns it only when the next row agrees.
- A row is *held* if it is ahead of the clock, or if it was doubtful and the next row went on from the old times. It
  takes effect when the site reaches its time.

Under --duplicates, --fill or --counter, the readings are kept too, and `make_steps` makes the rows from them.
"""

from enum import Enum, auto
from typing import NamedTuple, TypeVar

import msgspec

from flockcast.options import limits
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.steps import Rule
from flockcast.serve.engine.combining import Step
from flockcast.serve.engine.recent import LONGEST_FILLED, RecentSteps
from flockcast.serve.engine.rows import Row

NEAR = 2  # steps from one row to the next that are no jump
CLOCK_CHANGE = 8  # steps of the clock with only early rows, after which the site's own clock is believed
Value = TypeVar("Value")


class Rules(NamedTuple):
    window: int  # the latest steps that a row may still fill or correct; with none, rows must come in order
    farthest: int | None  # the longest jump, where no clock can check a time
    longest_gap: int  # after a longer one the history starts again
    now: int | None = None  # the tick of the clock
    step: Rule | None = None  # how readings make a step, unless its latest simply stands
    codes: tuple[int, ...] = ()  # the columns of covariates that hold categories


class Outcome(Enum):
    NEW = auto()
    LATE = auto()  # or a correction
    REPEATED = auto()
    REPLACED = auto()  # its step has a reading from another time too, and the later one stands
    EARLY = auto()  # it is ahead of the clock, and is held
    WENT_BACK = auto()  # it is new, and the doubtful row before it is now held
    TOO_OLD = auto()
    TOO_FAR = auto()
    TOO_MUCH_FUTURE = auto()
    TOO_MANY_HELD = auto()
    TOO_MANY_READINGS = auto()


REFUSED = (Outcome.TOO_OLD, Outcome.TOO_FAR, Outcome.TOO_MUCH_FUTURE, Outcome.TOO_MANY_HELD, Outcome.TOO_MANY_READINGS)


class Timeline(msgspec.Struct):
    rows: dict[int, Row] = {}  # by tick, up to the cutoff
    future: dict[int, Row] = {}  # covariates of the steps that have yet to end
    cutoff: int | None = None  # of the last row that is not in doubt
    closed: int = NEVER  # no row up to here can change
    gap_until: int = NEVER  # `closed` waits before an outage until the cutoff passes this, so that a buffer can fill it
    accepted: int = 0  # rows, ever

    doubtful: Row | None = None
    held: dict[int, Row] = {}
    parked: Row | None = None  # the one held row of format 2
    lead: int = 0  # steps by which the site's clock is ahead, as when its times lack their zone
    early_since: int | None = None  # the tick of the clock since which all its rows have been early

    recent: RecentSteps | None = None
    readings: dict[int, tuple[bytes, bytes, bool]] = {}  # its steps, as format 3 has them
    combining: bool = False  # whether the cutoff's step is still taking readings,
    covered: bool = False  # and whether those that it has cover it
    previous: int | None = None  # the last tick with a reading before the cutoff

    begun: bool = False  # whether the site has been given its model and its life
    reached: int | None = None  # how far the model has come
    revised: bool = False  # whether a row up to there has changed since
    unlearnt: set[int] = set()  # the ticks among those whose readings are new, for weights that cannot go back

    def __post_init__(self) -> None:
        if self.parked:
            self.held[self.parked.tick], self.parked = self.parked, None
        if self.readings:
            self.recent = RecentSteps(steps={tick: Step.of_format_3(*own) for tick, own in self.readings.items()})
            self.readings = {}

    @property
    def newest(self) -> int | None:
        """The tick of the last row that is not held."""
        return self.doubtful.tick if self.doubtful else self.cutoff

    @property
    def complete(self) -> int | None:
        """How far the model may learn."""
        tick = self.previous if self.combining else self.cutoff
        if tick is None or self.cutoff is None or not self.recent:
            return tick
        if self.recent.rule.fill and self.cutoff - tick <= LONGEST_FILLED:
            tick = self.cutoff - self.combining
        return tick if self._has_begun(tick) else None

    @property
    def tentative(self) -> Row | None:
        """A row that forecasts use, and that the model may not learn yet."""
        if (tick := self._tentative_tick) is None:
            return None
        self.make_steps()
        return self.rows[tick] if tick == self.cutoff else self.doubtful

    @property
    def latest(self) -> int | None:
        """Where forecasts start from."""
        return self.complete if (tick := self._tentative_tick) is None else tick

    def at(self, tick: int) -> Row | None:
        self.make_steps()
        row = self.rows.get(tick) or self.future.get(tick)
        if row and self.combining and tick == self.cutoff:
            return Row(row.site, tick, None, row.covariates, happened=False)
        return row

    def reading_at(self, tick: int) -> Row | None:
        if self.doubtful and self.doubtful.tick == tick:
            return self.doubtful
        row = self.rows.get(tick) or self.held.get(tick)
        return row if row and (self.recent.has_reading(tick) if self.recent else row.happened) else None

    def admit(self, row: Row, rules: Rules) -> Outcome:
        """A row that is refused changes nothing. Call `review` after a batch of them."""
        if (self.recent.rule if self.recent else None) != rules.step:
            self._adopt(rules)
        if self.recent:
            outcome = self._keep(row, rules, self.recent)
        else:
            outcome = self._replace(row, rules) if row.happened else self._plan(row)
        self.accepted += outcome not in REFUSED
        return outcome

    def review(self) -> None:
        """Find where forecasts start from."""
        if not self.recent:
            return
        if self.recent.rule.counter and self.reached is None:
            self.make_steps()
        if self.combining and self.cutoff is not None:
            self.covered = self.recent.rule.containing and self.recent.covers(self.cutoff)

    def make_steps(self) -> None:
        """Bring the rows up to date with the readings."""
        if not (self.recent and self.recent.stale):
            return
        for row in self.recent.remade(self.newest, self.held):
            if self.cutoff is not None and row.tick <= self.cutoff:
                self.rows[row.tick] = row
            elif self.doubtful and row.tick == self.doubtful.tick:
                self.doubtful = row
            elif row.tick in self.future:
                self.future[row.tick] = Row(row.site, row.tick, None, row.covariates, happened=False)
        if self.cutoff is not None:
            self.recent.close(self.closed, self.cutoff)

    def as_sent(self, site: str) -> list[Row]:
        """Rows that give another timeline what this one still holds."""
        if self.recent:
            return [row for tick, step in self.recent.steps.items() for row in step.rows(site, tick)]
        rows = [*self.rows.values(), *self.future.values(), *self.held.values(), self.doubtful]
        return [msgspec.structs.replace(row, site=site, later=None) for row in rows if row]

    def prune(self, through: int) -> None:
        self.rows = {tick: row for tick, row in self.rows.items() if tick > through}

    @property
    def _tentative_tick(self) -> int | None:
        if self.combining and self.cutoff is not None:
            return self.cutoff if (self.doubtful or self.covered) and self._has_begun(self.cutoff) else None
        if self.doubtful:
            return None if self.combining else self.doubtful.tick
        return self.cutoff if self.recent and self.complete is None else None

    def _has_begun(self, tick: int) -> bool:
        """A counter's history starts with its first rise."""
        if not (self.recent and self.recent.rule.counter):
            return True
        return self.recent.first_rise is not None and self.recent.first_rise <= tick

    def _adopt(self, rules: Rules) -> None:
        """The flags may change at a restart. A row from before them is its step's one reading."""
        self.make_steps()
        if rules.step is None:
            self.recent, self.covered = None, False
            return
        recent = self.recent = self.recent or RecentSteps()
        recent.rule, recent.codes = rules.step, rules.codes
        rows = self.future | self.rows | self.held | ({self.doubtful.tick: self.doubtful} if self.doubtful else {})
        recent.steps = {tick: Step.of(row) for tick, row in rows.items()} | recent.steps

    def _replace(self, row: Row, rules: Rules) -> Outcome:
        """The step's latest reading stands, whichever came first."""
        older = self.reading_at(row.tick)
        if older is None or older.moment is None or row.moment in (None, older.moment):
            return self._record(row, rules)
        outcome = self._record(older.over(row) if (row.moment or 0) < older.moment else row, rules)
        return Outcome.REPLACED if outcome in (Outcome.LATE, Outcome.REPEATED) else outcome

    def _keep(self, row: Row, rules: Rules, recent: RecentSteps) -> Outcome:
        """Until its step is made, the row stands for it."""
        if row.tick <= self.closed:
            return Outcome.TOO_OLD
        step = recent.steps.get(row.tick)
        if (step and rules.window and step.holds(row)) or not (row.happened or _has_covariates(row)):
            return Outcome.REPEATED
        if step and step.count >= limits.STEP_READINGS:
            return Outcome.TOO_MANY_READINGS
        self.combining |= self.cutoff is None and row.happened and recent.rule.containing
        is_current = self.cutoff is None or row.tick >= self.cutoff + (not self.combining)
        if (outcome := self._record(row, rules) if row.happened else self._plan(row)) in REFUSED:
            return outcome
        recent.add(row)
        self.revised |= self.reached is not None and row.tick <= self.reached
        if outcome in (Outcome.LATE, Outcome.REPEATED):
            return Outcome.NEW if is_current else Outcome.LATE
        return outcome

    def _record(self, row: Row, rules: Rules) -> Outcome:
        if self.cutoff is not None and row.tick <= self.cutoff:
            return Outcome.TOO_OLD if row.tick <= self.closed else self._fill(row, rules)
        if self.newest is not None and row.tick - self.newest > NEAR:
            if self.cutoff is not None and rules.farthest is not None and row.tick - self.newest > rules.farthest:
                return Outcome.TOO_FAR
            if rules.window and row.repeats(self.held.get(row.tick)):
                return Outcome.REPEATED
            if self._is_early(row, rules):
                return self._hold(row) or Outcome.EARLY
        self.early_since = None
        if self.doubtful:
            return self._resolve(self.doubtful, row, rules)
        if self.cutoff is None or row.tick - self.cutoff > max(rules.window, NEAR):
            self.doubtful = row.over(self.held.pop(row.tick, None))
        else:
            self._move_cutoff(row, rules)
            self._release_run(rules)
        return Outcome.NEW

    def _is_ahead(self, tick: int, rules: Rules) -> bool:
        return rules.now is not None and tick > rules.now + self.lead + 1

    def _is_early(self, row: Row, rules: Rules) -> bool:
        """Whether a row that jumps is ahead of the clock, at a site whose rows are not usually so."""
        if rules.now is None or not self._is_ahead(row.tick, rules):
            return False
        if self.early_since is None:
            self.early_since = rules.now
        began_ahead = self.doubtful and self._is_ahead(self.doubtful.tick, rules)
        if not began_ahead and rules.now - self.early_since < CLOCK_CHANGE:
            return True
        self.lead = row.tick - rules.now
        return False

    def _hold(self, row: Row) -> Outcome | None:
        """Returns why not, if it cannot."""
        if len(self.held) >= limits.BUFFERED and row.tick not in self.held:
            return Outcome.TOO_MANY_HELD
        self.held[row.tick] = row.over(self.held.get(row.tick))
        return None

    def _resolve(self, doubtful: Row, row: Row, rules: Rules) -> Outcome:
        """The row after a doubtful one says whether that one's time was right."""
        behind = doubtful.tick - row.tick
        if behind == 0 and rules.window:
            self.doubtful = row.over(doubtful)
            return Outcome.REPEATED if self.doubtful.repeats(doubtful) else Outcome.LATE
        was_early = behind > NEAR and self._is_ahead(doubtful.tick, rules) and not self._is_ahead(row.tick, rules)
        if behind >= rules.window or was_early:
            is_nearer_the_jump = behind <= (1 if self.cutoff is None else row.tick - self.cutoff)
            if is_nearer_the_jump and rules.window <= 1:
                return Outcome.TOO_OLD
            if refusal := self._hold(doubtful):
                return refusal
        elif self.cutoff is not None or -behind <= rules.longest_gap:
            self.doubtful = None
            self._move_cutoff(doubtful, rules)
            return self._record(row, rules)
        self.doubtful = None
        self._record(row, rules)
        return Outcome.WENT_BACK

    def _release_run(self, rules: Rules) -> None:
        """Held rows that follow on from the cutoff, and from one another, are the live rows of a buffer now ended."""
        assert self.cutoff is not None
        end = self.cutoff
        while end + 1 in self.held and not self._is_ahead(end + 1, rules):
            end += 1
        if rules.window and end - self.cutoff > 1:
            self._move_cutoff(self.held[end], rules)

    def _move_cutoff(self, row: Row, rules: Rules) -> None:
        before = self.cutoff
        passed = _take(self.held, before, row.tick) if self.held else {}
        self.rows |= passed
        self.rows[row.tick] = row.over(passed.pop(row.tick, None))
        self.cutoff, self.previous = row.tick, max(passed, default=before)
        self.combining, self.covered = bool(rules.step and rules.step.containing), False
        plans = _take(self.future, before, row.tick) if self.future else {}
        for tick, plan in plans.items():
            self.rows[tick] = self.rows[tick].over(plan) if tick in self.rows else plan
        if self.recent:
            self.recent.stale |= {row.tick, *passed, *plans}
        if rules.now is not None:
            self.lead = max(self.lead, row.tick - rules.now)

        if before is not None and row.tick - before > rules.window > 1:
            self.closed = max(self.closed, before - rules.window)
            self.gap_until = row.tick + rules.window
        if row.tick > self.gap_until or len(self.rows) > limits.BUFFERED:
            self.closed = max(self.closed, row.tick - rules.window)

    def _fill(self, row: Row, rules: Rules) -> Outcome:
        """A reading at or before the cutoff."""
        assert self.cutoff is not None
        if row.tick <= self.cutoff - rules.window and not self.reading_at(row.tick):
            self.gap_until = self.cutoff + rules.window
        if row.tick < self.cutoff:
            self.previous = row.tick if self.previous is None else max(self.previous, row.tick)
        elif self.combining:  # the site goes on from the old times
            self.early_since = None
            if self.doubtful and not self._hold(self.doubtful):
                self.doubtful = None
        return self._revise(row)

    def _revise(self, row: Row) -> Outcome:
        older = self.rows.get(row.tick)
        had_reading = older is not None and older.happened
        row = row.over(older)
        if older and had_reading and not row.happened:  # fields of one time merge
            row = msgspec.structs.replace(older, covariates=row.covariates)
        if row.repeats(older):
            return Outcome.REPEATED
        self.rows[row.tick] = row
        if self.reached is not None and row.tick <= self.reached:
            self.revised = True
            if row.happened and not had_reading:
                self.unlearnt.add(row.tick)
        return Outcome.LATE

    def _plan(self, row: Row) -> Outcome:
        """A row with covariates and no reading."""
        if row.tick <= self.closed:
            return Outcome.TOO_OLD
        if not _has_covariates(row):
            return Outcome.REPEATED
        if self.cutoff is not None and row.tick <= self.cutoff:
            return self._revise(row)
        older = self.future.get(row.tick)
        if older is None and len(self.future) >= limits.FUTURE:
            return Outcome.TOO_MUCH_FUTURE
        self.future[row.tick] = row.over(older)
        return Outcome.REPEATED if self.future[row.tick].repeats(older) else Outcome.NEW


def _has_covariates(row: Row) -> bool:
    return any(value is not None for value in row.covariates)


def _take(by_tick: dict[int, Value], first: int | None, last: int) -> dict[int, Value]:
    """Remove the entries up to `last`, and return them. There are none before `first`."""
    is_short = first is not None and last - first < len(by_tick)
    ticks = range(first or 0, last + 1) if is_short else [tick for tick in by_tick if tick <= last]
    return {tick: by_tick.pop(tick) for tick in ticks if tick in by_tick}
