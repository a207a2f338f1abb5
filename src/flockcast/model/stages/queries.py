"""The first stage: take a panel's next rows into the batch, screen them, and lay out their queries."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, finite
from flockcast.model import common
from flockcast.model.bands import drawn, is_taught
from flockcast.model.batch import Arguments, Batch
from flockcast.model.design import Design
from flockcast.model.panels import Panel
from flockcast.model.stage import Own, SavedStage, Stage
from flockcast.model.stages import calibration, clock, closures, covariates, history, screening
from flockcast.readings.calendar.dates import is_dated
from flockcast.readings.calendar.values import DAY
from flockcast.storage import arrays

LAST_DAY = -1  # of any month
WARM_UP = 4  # ticks before a cutoff's forecasts are worth learning from
SPARSE = 0.25  # of the readings
# A site with so many rows, in a group of so many sites, learns each later band from one row in so many.
THINNING = (common.CROWD, 4), (128, 8), (256, 16)

PROGRESS = np.dtype(
    [
        ("started", "i8"),  # 1 once it has had a row
        ("tick", "i8"),  # of the last one
        ("first", "i8"),  # the tick at which it started or restarted
    ]
)


class Plan(NamedTuple):
    seasons: np.ndarray
    cycles: np.ndarray  # `screening.CYCLE`


class Past(NamedTuple):
    progress: np.ndarray  # PROGRESS
    watch: np.ndarray
    leaps: np.ndarray
    clock: np.ndarray
    usual: np.ndarray
    covariates: np.ndarray
    closures: np.ndarray
    history: np.ndarray


class Log(NamedTuple):
    total: np.ndarray  # rows ever logged,
    ticks: np.ndarray  # and a ring of the latest


class Common(NamedTuple):
    flocks: np.ndarray  # `common.FLOCK`


class Intake(Stage):
    def __init__(self, design: Design) -> None:
        leaps = np.zeros((1, screening.LEAPS), screening.LEAP)
        leaps["tick"] = np.nan
        past = Past(
            progress=np.zeros(1, PROGRESS),
            watch=np.zeros(1, screening.WATCH),
            leaps=leaps,
            clock=np.zeros(1, clock.CLOCK),
            usual=np.zeros((1, min(design.seasons, default=0)), clock.USUAL),
            covariates=np.zeros((1, len(design.columns)), covariates.COVARIATE),
            closures=closures.blank(len(design.known_columns)),
            history=history.blank(design),
        )
        plan = Plan(np.array(design.seasons, np.int64), _cycles(design))
        flocks = np.array([(common.NEVER_TAUGHT, 0, 0)], common.FLOCK)
        super().__init__("intake", [take], plan=plan, past=past, common=Common(flocks), absorb=count_rows)

    def log(self, length: int) -> Log:
        return Log(np.zeros(1, np.int64), np.zeros((1, length), np.int64))

    def carry(self, site: Own, saved: SavedStage) -> None:
        arrays.restore(site.past, saved.past, strict=False)
        arrays.carry_ring(Past(*site.past).history, saved.past["history"], saved.tick)


def _cycles(design: Design) -> np.ndarray:
    cycles = {(times * season, False) for season in design.seasons for times in (1, 2)}
    if design.calendar and is_dated(design.calendar) and design.calendar.unit in ("elapsed", "wall"):
        steps_a_day = DAY / design.calendar.step
        cycles |= {(round(days * steps_a_day), False) for days in (28, 364, 365, 366, 371)}
        cycles |= {(round(days * steps_a_day), True) for days in (29, 30, 31)}
    return np.array(sorted(cycles), screening.CYCLE)


@kernel
def take(args: Arguments) -> bool:
    """Returns whether there are more rows to take. None of the panel's runs is empty."""
    batch, plan, past, panel = args.batch, args.plan, args.past, args.workspace
    size, horizon = batch.size[0], batch.ahead.shape[1]
    count = taken = end = 0
    while size.run < size.stop and taken < size.most:
        if count == len(batch.rows) or end + len(batch.bands) + horizon > len(batch.queries):
            break
        run = panel.runs[size.run]
        row, index, date = batch.rows[count], run.row + size.done, run.date + size.done
        row.site = run.site
        row.tick = run.tick + size.done
        row.out = run.out + size.done
        row.new = size.new
        row.fresh = size.new and panel.fresh[index]
        row.labels = row.questions = end
        since = _join_flock(row, batch.links[run.site], args.common.flocks, past.progress[run.site])

        if size.new:
            _take_reading(batch, plan, past, row, panel, index, panel.dates[date], since)
            if row.fresh and finite(row.reading):
                _log(args.log, row)
        else:
            row.actual = row.reading = np.nan
            row.restart = False

        _describe(batch, count, past, panel.dates[date:])
        row.end = end = row.questions + (horizon if panel.asked[index] else 1)
        _ask(batch, row, panel, index, date, past, plan.seasons)
        size.done += 1
        count += 1
        taken += 1
        if size.done == run.count:
            size.run += 1
            size.done = taken = 0
    size.rows = count
    return size.run < size.stop


@inline
def _join_flock(row: Record, link: Record, flocks: np.ndarray, progress: Record) -> int:
    """Say what the row may have from other sites. Returns the last round that its common part has seen."""
    row.common = common.NONE
    row.flock_rows = 0.0
    row.in_crowd = False
    row.thinning = 1
    row.key = link.key
    if link.common == common.NONE:
        return common.NEVER_TAUGHT
    flock = flocks[link.common]
    row.in_crowd = flock.sites >= common.CROWD
    for least, thinning in THINNING:
        if progress.started and min(row.tick - progress.first, flock.sites) >= least:
            row.thinning = thinning
    if row.tick >= flock.since:
        row.common = link.common
        row.flock_rows = flock.rows
    return flock.since


@helper
def _take_reading(
    batch: Batch, plan: Plan, past: Past, row: Record, panel: Panel, index: int, date: Record, since: int
) -> None:
    """Record the row, and lay out its labels. What they say of the site is as it stood before the row."""
    watch, counts = past.watch[row.site], past.closures[row.site]
    hold, negative, variance = screening.hold(watch, 1), watch.negative, watch.variance
    known = panel.covariates[index, : batch.known.shape[1]]
    row.shut = closures.is_shut(counts, known)
    _record(plan, past, row, panel.readings[index], panel.covariates[index], date, len(known))

    for band in range(len(batch.bands) if row.fresh and finite(row.reading) else 1):
        if not is_taught(batch.bands[band], row.tick, row):
            continue
        number, step = row.questions, drawn(batch.bands[band], row.tick)
        row.questions += 1
        label = batch.queries[number]
        _pose(batch, number, row.tick - step, step, band, date, past.clock[row.site], plan.seasons)
        _as_expected(batch.known[number], panel.expected, index, step, past.covariates[row.site])
        _label(label, row, past, negative, variance)
        label.shares = row.tick > since
        if row.shut:
            label.factor = 0.0
            label.reading = np.nan
        elif step == 1:
            label.held, label.hold, label.held_moves = hold
    if finite(row.actual) and len(known):
        closures.record(counts, known, row.actual)


@inline
def _log(log: Log, row: Record) -> None:
    if log.ticks.shape[1]:
        log.ticks[row.site, log.total[row.site] % log.ticks.shape[1]] = row.tick
        log.total[row.site] += 1


@helper
def _record(plan: Plan, past: Past, row: Record, reading: float, values: np.ndarray, date: Record, known: int) -> None:
    site, progress, watch = row.site, past.progress[row.site], past.watch[row.site]
    row.explained = date.holiday > 0
    for column in range(len(values)):
        covariates.record(past.covariates[site, column], values[column])
        row.explained |= column < known and covariates.is_unusual(past.covariates[site, column])

    row.actual = reading if finite(reading) else np.nan
    follows, variance = watch.readings and not watch.gap, watch.variance
    longest = plan.seasons[-1] if len(plan.seasons) else 0
    usual = clock.usual_change(past.clock[site], past.usual[site], row.tick, float(date.clock - row.tick))
    screening.weigh(watch, past.leaps[site], plan.cycles, row, date.day if date.left else LAST_DAY, longest, usual)
    if row.restart:
        progress.first = row.tick
        for phase in past.usual[site]:
            phase.visits = phase.change = phase.square = 0
    change = watch.change if follows and finite(row.reading) and not row.restart else np.nan
    clock.follow(past.clock[site], past.usual[site], row.tick, float(date.clock - row.tick), change, variance)
    history.keep(past.history, row)
    progress.started = 1
    progress.tick = row.tick


@inline
def _describe(batch: Batch, number: int, past: Past, dates: np.ndarray) -> None:
    """What members may know of the row, once it is recorded."""
    row = batch.rows[number]
    watch, own_clock = past.watch[row.site], past.clock[row.site]
    row.clock = row.tick + int(own_clock.shift)
    row.age = row.tick - past.progress[row.site].first if watch.readings else -1
    row.cohort = common.cohort(row.age, row.flock_rows)
    row.whole = watch.whole > 0
    row.scale = np.sqrt(watch.variance)
    row.negative = watch.negative > 0
    row.held = watch.stuck > 0 or watch.leap > 1
    for column in range(batch.covariates.shape[1]):
        batch.covariates[number, column] = past.covariates[row.site, column]
    for column in range(batch.fitted.shape[1]):
        batch.fitted[number, column] = np.nan
    for step in range(1, 1 + batch.ahead.shape[1]):
        batch.ahead[number, step - 1] = step if own_clock.sun else dates[step].clock - dates[0].clock


@helper
def _pose(
    batch: Batch, number: int, cutoff: int, step: int, band: int, date: Record, own_clock: Record, seasons: np.ndarray
) -> None:
    query, tick = batch.queries[number], cutoff + step
    query.cutoff = cutoff
    query.step = step
    query.band = band
    query.reading = np.nan
    query.untried = False
    query.factor = 1.0
    query.offset = query.held = query.hold = 0.0
    batch.dates[number] = date
    batch.dates[number].clock = tick + int(clock.shift_at(own_clock, date.clock - tick))
    query.hour = calibration.hour(batch.dates[number].clock, seasons)
    for column in range(batch.forecasts.shape[1]):
        batch.forecasts[number, column] = np.nan


@inline
def _label(label: Record, row: Record, past: Past, negative: float, variance: float) -> None:
    watch, usual = past.watch[row.site], past.usual[row.site]
    label.age = label.cutoff - past.progress[row.site].first
    if row.fresh and finite(row.reading) and label.age >= WARM_UP and variance > 0:
        label.reading = row.actual
    label.floor = -np.inf if negative else 0.0
    label.sparse = watch.zeros > SPARSE
    label.varies = True
    if len(usual):
        phase = usual[(row.tick + int(past.clock[row.site].shift)) % len(usual)]
        label.varies = not phase.visits or phase.square >= 1e-6 * variance


@inline
def _as_expected(known: np.ndarray, expected: np.ndarray, index: int, step: int, statistics: np.ndarray) -> None:
    """A label is learnt from the covariates as they were forecast, so that the bands allow for their error."""
    for column in range(len(known)):
        value = covariates.believed(statistics[column], expected[index, step - 1, column]) if len(expected) else np.nan
        known[column] = statistics[column].value if np.isnan(value) else value


@inline
def _ask(batch: Batch, row: Record, panel: Panel, index: int, date: int, past: Past, seasons: np.ndarray) -> None:
    watch, statistics, band = past.watch[row.site], past.covariates[row.site], 0
    for step in range(1, 1 + row.end - row.questions):
        number = row.questions + step - 1
        band += step > batch.bands[band].last
        _pose(batch, number, row.tick, step, band, panel.dates[date + step], past.clock[row.site], seasons)
        question = batch.queries[number]
        question.age = row.age
        question.floor = -np.inf if watch.negative else 0.0
        question.sparse = watch.zeros > SPARSE
        question.shares = row.common != common.NONE
        for column in range(batch.known.shape[1]):  # one that is missing or wild stays as it was
            given = panel.covariates[index + step, column]
            if len(panel.expected):
                given = panel.expected[index + step, step - 1, column]
            value = covariates.believed(statistics[column], given)
            before = statistics[column].value if step == 1 else batch.known[number - 1, column]
            batch.known[number, column] = before if np.isnan(value) else value
            question.untried |= not statistics[column].moves and abs(value - statistics[column].value) > 0
        if closures.is_shut(past.closures[row.site], batch.known[number]):
            question.factor = 0.0
        else:
            question.held, question.hold, question.held_moves = screening.hold(watch, step)


@kernel
def count_rows(args: Arguments, visits: np.ndarray) -> None:
    """Fill in what each visit finds in its site's log."""
    log = args.log
    for visit in visits:
        progress = args.past.progress[visit.site]
        visit.age = progress.tick - progress.first
        visit.cohort = common.cohort(visit.age, args.common.flocks[visit.common].rows)
        visit.count = 0
        visit.latest = visit.after
        for tick in log.ticks[visit.site, : log.total[visit.site]]:
            if visit.after < tick <= visit.through:
                visit.count += 1
                visit.latest = max(visit.latest, tick)
