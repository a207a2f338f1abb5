"""A table's readings, with those that earlier files left, as one series of steps for each site."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flockcast.options import limits
from flockcast.options.layout import Layout
from flockcast.readings import coverage, fleet_clock, steps
from flockcast.readings.calendar import Calendar
from flockcast.readings.coverage import Pace, Tail
from flockcast.readings.fleet_clock import NEVER, Clock, Runs, Survey
from flockcast.readings.merging import merged
from flockcast.readings.recent import NO_READINGS, Recent, Window, joined, with_columns
from flockcast.readings.steps import KEY, Readings, Rule


@dataclass(frozen=True, eq=False)
class Series:
    """One site, with a place for every step."""

    start: int  # the tick of y[0]
    y: np.ndarray  # NaN where missing, and in an open step
    covariates: dict[str, np.ndarray]  # aligned with y: floats, or text and None
    cutoff: int | None  # its last step that has a reading and is covered, or that was filled in

    def since(self, tick: int) -> "Series":
        first = max(tick - self.start, 0)
        covariates = {name: column[first:] for name, column in self.covariates.items()}
        return Series(self.start + first, self.y[first:], covariates, self.cutoff)


class Taken(NamedTuple):
    sites: dict[str, Series]  # sorted by name
    recent: Recent
    changed: dict[str, int]  # for each site that has news, the first tick that has
    notes: list[str]


class Merging(NamedTuple):
    """Some sites' saved rows with the new ones, before the fleet's clock has moved."""

    recent: Recent
    new: dict[str, np.ndarray]  # by site: the ticks whose readings are new or have changed
    changed: dict[str, int]
    notes: list[str]


class Standing(NamedTuple):
    """What one site's steps depend on, of all the others' rows."""

    clock: Clock
    is_covered: bool  # whether the fleet's last step is, as if all the rows were one site's
    heard: Runs  # the steps in which any site has a reading


def take(
    recent: Recent, incoming: Mapping[str, Readings], layout: Layout, calendar: Calendar, fleet: Standing | None = None
) -> Taken:
    """With no `incoming` rows, it gives the series as the last file left them. Without `fleet`, these are all."""
    merging = merge(recent, incoming, layout)
    return stepped(merging, fleet or standing(lambda: [merging], recent.clock, layout, calendar), layout, calendar)


def merge(recent: Recent, incoming: Mapping[str, Readings], layout: Layout) -> Merging:
    windows, new, changed = {}, {}, {}
    kinds = {name: object if name in layout.categories else float for name in layout.companions}
    kinds |= {KEY: float} if layout.memory and layout.memory.keys else {}
    skipped, corrected, shrunk = 0, 0, 0
    for name in sorted({*recent.windows, *incoming}):
        window, rows = recent.windows.get(name) or Window(), with_columns(incoming.get(name, NO_READINGS), kinds)
        if not layout.time and (recent.windows or recent.clock.now != NEVER):  # new rows follow the old
            last = recent.clock.now if layout.wide or window.cutoff == NEVER else window.cutoff
            rows = rows._replace(ticks=rows.ticks + last + 1)
        if len(rows.ticks) and rows.ticks[0] <= window.closed:
            skipped += len(rows.through(window.closed).measured().ticks)
            rows = rows.after(window.closed)
        readings, new[name], first, repeats, fewer = merged(with_columns(window.readings, kinds), rows)
        windows[name], skipped = window._replace(readings=readings), skipped + repeats
        shrunk += fewer
        corrected += int(new[name].searchsorted(window.cutoff, "right"))
        if first is not None:
            changed[name] = first

    notes = _of_gaps(recent, new) if not layout.fill else []
    notes += [f"Skipped {skipped:,} rows at or before their site's last cutoff."] * bool(skipped)
    notes += [f"Readings that correct a step or fill a gap, learnt in their place: {corrected:,}."] * bool(corrected)
    if shrunk and layout.duplicates == "sum":
        notes.append(
            f"Times whose earlier rows were replaced by fewer: {shrunk:,}. "
            "To add to a time, send all of its rows again, or give each row an id in a column of its own."
        )
    return Merging(Recent(windows, recent.clock), new, changed, notes)


def standing(parts: Callable[[], Iterable[Merging]], clock: Clock, layout: Layout, calendar: Calendar) -> Standing:
    """`parts` gives all the sites, some at a time, and may be called twice."""
    survey, rule = Survey.joined(map(_survey, parts())), Rule.of(layout, calendar)
    if clock.now == NEVER or survey.new:
        end = int(survey.fleet.lasts.max(initial=NEVER))
        clock = fleet_clock.advanced(clock, survey, layout.lateness) if layout.time else Clock(end, end)
    if not (rule.containing and rule.duplicates == "sum"):
        return Standing(clock, True, survey.fleet)
    tail = _tail([_tail(_last_steps(part.recent.windows.values(), clock)) for part in parts()])
    is_covered = not len(tail.ticks) or Pace.of(Tail.of(tail), calendar).covers(rule, unknown=True)
    return Standing(clock, is_covered, survey.fleet)


def stepped(merging: Merging, fleet: Standing, layout: Layout, calendar: Calendar) -> Taken:
    rule, windows = Rule.of(layout, calendar), merging.recent.windows
    usable = {name: _less_held(own.readings, fleet.clock) for name, own in windows.items()}
    cutoffs, open_steps = _cutoffs(usable, windows, rule, fleet)
    spans = {name: _span(usable[name], windows[name], cutoffs.get(name)) for name in windows}
    limits.check("the number of values on the time grid", sum(map(len, spans.values())), limits.GRID_VALUES)
    sites = {name: _series(usable[name], rule, layout, spans[name], cutoffs.get(name)) for name in windows}
    held = [name for name in windows if len(usable[name].ticks) < len(windows[name].readings.ticks)]
    notes = merging.notes + _of_waiting_rows(open_steps, held, fleet.clock, calendar)
    return Taken(sites, Recent(_moved(windows, cutoffs, layout, fleet.clock), fleet.clock), merging.changed, notes)


def moved(merging: Merging, fleet: Standing, layout: Layout, calendar: Calendar) -> dict[str, Window]:
    """The windows that `stepped` gives, for less work."""
    windows = merging.recent.windows
    usable = {name: _less_held(own.readings, fleet.clock) for name, own in windows.items()}
    return _moved(windows, _cutoffs(usable, windows, Rule.of(layout, calendar), fleet)[0], layout, fleet.clock)


def _moved(windows: dict[str, Window], cutoffs: Mapping[str, int], layout: Layout, clock: Clock) -> dict[str, Window]:
    windows = dict(windows)
    for name, cutoff in cutoffs.items():
        closed = min(cutoff, clock.sure) - layout.lateness - 1 if layout.time else cutoff
        windows[name] = windows[name]._replace(closed=max(closed, windows[name].closed), cutoff=cutoff)
    return windows


def _survey(merging: Merging) -> Survey:
    """A site whose rows were not kept is known by its cutoff."""

    def ticks(window: Window) -> np.ndarray:
        measured = window.readings.ticks[~np.isnan(window.readings.values)]
        return measured if len(measured) or window.cutoff == NEVER else np.array([window.cutoff])

    return Survey.of(map(ticks, merging.recent.windows.values()), merging.new.values())


def _last_steps(windows: Iterable[Window], clock: Clock) -> list[Readings]:
    measured = (_less_held(own.readings, clock)._replace(others={}).measured() for own in windows)
    return [own.after(clock.now - coverage.STEPS).through(clock.now) for own in measured]


def _tail(parts: list[Readings]) -> Readings:
    """Of all these rows, a few that have the same `Tail`."""
    if not len((rows := joined(NO_READINGS, *parts).ordered()).ticks):
        return rows
    tail = Tail.of(rows)
    ticks, moments = np.array(sorted({*tail.times, *tail.ends}), np.int64).T
    return Readings(ticks, moments, np.zeros(len(ticks)), {})


def _less_held(readings: Readings, clock: Clock) -> Readings:
    if clock.held_from is None:
        return readings
    measured = readings.measured().ticks
    is_ahead = len(measured) and measured[0] < clock.held_from <= measured[-1]
    return readings.through(clock.held_from - 1) if is_ahead else readings


def _runs_on(rule: Rule) -> bool:
    """Whether no row means no sale, even after a site's last."""
    return rule.duplicates == "sum" and rule.gap_value is not None and not rule.counter and rule.calendar is not None


def _cutoffs(
    readings: Mapping[str, Readings], windows: Mapping[str, Window], rule: Rule, fleet: Standing
) -> tuple[dict[str, int], dict[str, int]]:
    """Each site's, if it has one; and the steps that are open."""
    measured = {name: own._replace(others={}).measured() for name, own in readings.items()}
    measured = {name: own for name, own in measured.items() if len(own.ticks)}
    cutoffs, open_steps = {name: int(own.ticks[-1]) for name, own in measured.items()}, {}
    clock, fleet_end = fleet.clock, fleet.clock.now
    if rule.containing and measured:
        assert rule.calendar
        fleet_end -= not fleet.is_covered
        for name, own in measured.items():
            last, pace = cutoffs[name], Pace.of(Tail.of(own), rule.calendar)
            # An item's sales say nothing of how far the file goes.
            follows = pace.of_transactions(rule) or (_runs_on(rule) and (pace.has_bare_dates or last < clock.now))
            if not (last <= fleet_end if follows and last <= clock.now else pace.covers(rule, unknown=True)):
                open_steps[name], earlier = last, own.through(last - 1).ticks
                del cutoffs[name]
                if len(earlier):
                    cutoffs[name] = last - 1 if rule.fill else int(earlier[-1])
    if _runs_on(rule):
        cutoffs = {name: tick if name in open_steps else max(tick, fleet_end) for name, tick in cutoffs.items()}
    closed = {name: own.closed for name, own in windows.items() if own.closed == own.cutoff != NEVER}
    return closed | {name: max(tick, closed.get(name, tick)) for name, tick in cutoffs.items()}, open_steps


def _span(readings: Readings, window: Window, cutoff: int | None) -> range:
    if not len(readings.ticks):
        return range(window.base + 1, window.base + 1)
    start = max(window.base + 1, int(readings.ticks[0]))
    if window.cutoff != NEVER and len(later := readings.after(window.cutoff).measured().ticks):
        limits.check("the gap in steps since the saved state", int(later[0]) - window.cutoff - 1, limits.GAP)
    return range(start, max(int(readings.ticks[-1]), NEVER if cutoff is None else cutoff) + 1)


def _series(readings: Readings, rule: Rule, layout: Layout, span: range, cutoff: int | None) -> Series:
    y = steps.values(readings, rule, span)
    covered = 0 if cutoff is None else max(cutoff + 1 - span.start, 0)
    y[covered:] = np.nan
    if _runs_on(rule) and len(measured := readings.measured().ticks):
        y[max(int(measured[-1]) + 1 - span.start, 0) : covered] = rule.gap_value
    companions = {name: column for name, column in readings.others.items() if name != KEY}
    others = steps.others(readings._replace(others=companions), rule, span, flags=[layout.censored])
    return Series(span.start, y, {str(name): column for name, column in others.items()}, cutoff)


def _of_gaps(recent: Recent, new: Mapping[str, np.ndarray]) -> list[str]:
    gaps = {name: int(new[name][0]) - last - 1 for name, last in recent.cutoffs().items() if len(new[name])}
    name = max(gaps, key=gaps.__getitem__, default=None)
    if name is None or gaps[name] <= 0:
        return []
    return [f"Steps are missing since the saved state, such as {gaps[name]:,} at the site {name!r}."]


def _of_waiting_rows(open_steps: Mapping[str, int], held: list[str], clock: Clock, calendar: Calendar) -> list[str]:
    notes = []
    if open_steps:
        name = min(open_steps)
        notes.append(
            f"Sites whose last step is still open, and is forecast and not learnt: {len(open_steps):,}, "
            f"such as {name!r:.40} in {calendar.labels([open_steps[name]])[0]}. With --state, later rows finish it."
        )
    if held:
        notes.append(
            f"Sites with rows far ahead of all others, which wait for their time: {len(held):,}, "
            f"such as {held[0]!r:.40} from {calendar.labels([clock.held_from or 0])[0]}."
        )
    return notes
