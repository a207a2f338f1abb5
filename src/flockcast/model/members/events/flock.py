"""What a group did on each date and around each holiday. Twenty shops that each saw one Black Friday have seen twenty.

For each date, the common part keeps the sites' mean error there, as a share of their multiplicative effects. It can
reveal their readings, so it is kept only by a group, and never travels.

One column adds that error on every date, for a newcomer that has yet to see its longest season. The other speaks only
of clear events, so that ordinary dates do not decide its weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.records import Record, clip, finite, floats, mean_square
from flockcast.model.batch import Arguments
from flockcast.model.common import PEERS
from flockcast.model.design import Design
from flockcast.model.members.effects.design import Plan as EffectsPlan
from flockcast.model.members.events import NOISE_RATE, WILDEST
from flockcast.model.members.events.recurrence import HOLIDAYS, YEAR, place_of_name
from flockcast.model.stage import Column, Stage, place
from flockcast.readings.calendar.dates import REACH

DATES = Column("flock's dates", newcomer=0.6, confidence=4, shared=True)
EVENTS = Column("flock's events", share=0.85, confidence=2, shared=True)
FEWEST = 5  # sites that make an event
CLEAR = 4.0  # standard errors of their mean that it must exceed,
LARGE = 2.0  # and usual errors of one site
UNNAMED = 0.5  # of an event that is expected again, where it has come once and no holiday explains it
LARGEST = 10.0  # of one site's share

NOISE = floats("readings", "square")  # of the site's shares
ENTRY = np.dtype(
    [("tick", "i8"), ("share", "f4"), ("noise", "f4"), ("anniversary", "i2"), ("name", "i2"), ("offset", "i2")],
    align=True,
)
CELL = np.dtype(
    [
        ("tick", "i8"),  # of its latest visit,
        ("sites", "f4"),  # and the sums of that: of the sites,
        ("share", "f4"),  # their shares,
        ("square", "f4"),  # the squares of those,
        ("noise", "f4"),  # and their usual sizes
        ("visits", "f4"),  # before it,
        ("earlier", "f4"),  # and their mean share
    ]
)


class Plan(NamedTuple):
    effects: int  # their column
    span: int  # days in a tick, or 0 where events do not go by the date
    season: int  # the longest


class Log(NamedTuple):
    entries: np.ndarray  # a ring of ENTRY, by tick


class Learnt(NamedTuple):
    noise: np.ndarray  # NOISE


class Common(NamedTuple):
    year: np.ndarray  # CELL, by date
    holidays: np.ndarray  # CELL, by name and by days from the holiday
    names: np.ndarray  # of the holidays seen so far


class FlockEvents(Stage):
    def log(self, length: int) -> Log:
        return Log(np.zeros((1, length), ENTRY))


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    plan = Plan(place(before, "multiplicative"), EffectsPlan(design).span, max(design.seasons, default=0))
    if plan.effects < 0:
        return None
    names, days = HOLIDAYS if design.holidays and plan.span else 0, YEAR if plan.span else 0
    common = Common(np.zeros((1, days), CELL), np.zeros((1, names, 2 * REACH + 1), CELL), np.zeros((1, names), int))
    learnt = Learnt(np.zeros(1, NOISE))
    return FlockEvents(
        EVENTS.name, [forecast], [DATES, EVENTS], plan, learnt=learnt, common=common, absorb=absorb, needs_flock=True
    )


@kernel
def forecast(args: Arguments) -> None:
    batch, effects, entries = args.batch, args.plan.effects, args.log.entries
    for row in batch.rows[: batch.size[0].rows]:
        if row.negative or not entries.size:
            continue
        is_new = row.cohort != PEERS and row.age < args.plan.season
        for number in range(row.labels, row.end):
            if batch.queries[number].shares:
                usual, event = _shares(args.common, row.common, batch.dates[number], batch.queries[number])
                effect = batch.forecasts[number, effects]
                batch.forecasts[number, args.column] = effect * (1 + usual) if is_new else np.nan
                batch.forecasts[number, args.column + 1] = effect * (1 + event)
        effect = batch.forecasts[row.labels, effects]
        if args.plan.span and row.fresh and effect > 0 and finite(row.actual) and not (row.held or row.shut):
            entry = entries[row.site, row.tick % entries.shape[1]]
            _log(entry, args.learnt.noise[row.site], row.tick, batch.dates[row.labels], row.actual / effect - 1)


@kernel
def absorb(args: Arguments, visits: np.ndarray) -> None:
    common, span = args.common, args.plan.span
    for visit in visits:
        for tick in range(visit.after + 1, visit.through + 1 if visit.stays else visit.after):
            entry = args.log.entries[visit.site, tick % args.log.entries.shape[1]]
            if entry.tick != tick or not entry.noise > 0:
                continue
            name = place_of_name(common.names[visit.common], entry.name)
            if name >= 0:
                common.names[visit.common, name] = entry.name
            for day in range(-(span // 2), span - span // 2):
                _add(common.year[visit.common, (entry.anniversary + day) % YEAR], entry)
                if name >= 0 and abs(entry.offset + day) <= REACH:
                    _add(common.holidays[visit.common, name, entry.offset + day + REACH], entry)


@inline
def _log(entry: Record, noise: Record, tick: int, date: Record, share: float) -> None:
    entry.tick = tick
    entry.share = clip(share, LARGEST)
    entry.noise = np.sqrt(noise.square)
    entry.anniversary = date.anniversary
    entry.name = date.holiday_name
    entry.offset = date.holiday_offset
    noise.readings += 1
    noise.square = mean_square(noise.square, entry.share, WILDEST, NOISE_RATE, noise.readings)


@helper
def _add(cell: Record, entry: Record) -> None:
    if entry.tick > cell.tick or not cell.sites:
        if cell.sites >= FEWEST:
            cell.visits += 1
            cell.earlier += (cell.share / cell.sites - cell.earlier) / min(cell.visits, 2)
        cell.tick = entry.tick
        cell.sites = cell.share = cell.square = cell.noise = 0
    if entry.tick == cell.tick:
        cell.sites += 1
        cell.share += entry.share
        cell.square += entry.share**2
        cell.noise += entry.noise


@helper
def _shares(common: Common, group: int, date: Record, query: Record) -> tuple[float, float]:
    """For the two columns. Where the site has an event of its own, the stack adds that instead."""
    if not common.year.shape[1] or query.factor != 1 or query.offset:
        return 0.0, np.nan
    name = place_of_name(common.names[group], date.holiday_name)
    cell = common.year[group, date.anniversary]
    if name >= 0:  # near a holiday, the days go by that
        cell = common.holidays[group, name, date.holiday_offset + REACH]
    return (_usual(cell), _event(cell, name >= 0)) if cell.sites >= FEWEST else (0.0, np.nan)


@inline
def _latest(cell: Record) -> tuple[float, float]:
    """The mean share at the latest visit, and its standard error."""
    share = cell.share / cell.sites
    return share, np.sqrt(max(cell.square / cell.sites - share * share, 0.0) / (cell.sites - 1))


@helper
def _usual(cell: Record) -> float:
    """The mean share over its visits, shrunk by its standard error."""
    share, error = _latest(cell)
    share = (share + cell.earlier) / 2 if cell.visits else share
    return share**3 / (share**2 + error**2) if share else 0.0


@helper
def _event(cell: Record, is_named: bool) -> float:
    """The share that the date adds, or NaN on an ordinary one."""
    share, error = _latest(cell)
    if abs(share) <= CLEAR * error:
        return np.nan
    if cell.visits:  # what did not come in earlier years was chance
        share = min(max(cell.earlier, min(share, 0.0)), max(share, 0.0))
    if abs(share) <= LARGE * cell.noise / cell.sites * (1 + min(share, 0.0)):
        return np.nan
    return share if cell.visits or is_named else UNNAMED * share
