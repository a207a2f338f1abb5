"""A site of a saved run, as a service goes on from it."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flockcast.model.columns import Covariates
from flockcast.readings.fleet_clock import NEVER
from flockcast.readings.series import Series, take
from flockcast.readings.steps import Readings, Rule
from flockcast.serve.engine.answers import finite
from flockcast.serve.engine.checkpoint import Checkpoint
from flockcast.serve.engine.combining import UNKNOWN
from flockcast.serve.engine.recent import RecentSteps, codes_of
from flockcast.serve.engine.requests import numbered
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.snapshots import Snapshots
from flockcast.serve.engine.timeline import Timeline
from flockcast.storage import Tree

if TYPE_CHECKING:
    from flockcast.batch.replay.flock import Flock


class Handover:
    """`present` has learnt all of the run's rows. Given the flock as it was `settled`, late rows are still taken."""

    def __init__(self, present: "Flock", settled: "Flock | None" = None) -> None:
        self._present, self._settled = present, settled
        self.names, self.spec = present.names, present.sites.spec
        fleet = present.fleet.standing if present.fleet else None
        self._series = take(present.recent, {}, present.layout, present.calendar, fleet).sites
        self._rule = Rule.of(present.layout, present.calendar)

    def group_sizes(self) -> dict[str, int]:
        return {group: len(sites) for group, sites in self._present.sites.commons.groups.items()}

    def groups_tree(self) -> Tree:
        return self._present.replay.shard.groups_tree()

    def checkpoint(self, name: str, is_grouped: bool = False) -> Checkpoint:
        """A site that leaves its group takes a copy of their common part."""
        flock = self._present
        shard, tick = flock.replay.shard, flock.sites.tick(name)
        model, commons = shard.site_tree(name), flock.sites.commons
        if not is_grouped and (common := commons.name_of(name)) is not None:
            model["arrays"]["common"] = commons.tree(common)
        saved = Checkpoint(name, flock.sites.spec, model, scores=flock.scores.site_tree(name))
        if tick is None or not (self._settled or self._rule.counter):
            return saved
        source = self._settled
        if source is None or (source.sites.tick(name) or NEVER) > flock.recent.windows[name].closed:
            source = flock  # there is no way back
        if (start := source.sites.tick(name)) is not None:
            snapshots = Snapshots(source.sites, source.scores, {})
            snapshots.take(name, name, start)
            saved.snapshot = start, snapshots.store[name, start]
        saved.timeline = self._timeline(name, NEVER if start is None else start, tick)
        return saved

    def _timeline(self, name: str, start: int, reached: int) -> Timeline:
        flock, rule = self._present, self._rule
        window, series = flock.recent.windows[name], self._series[name].since(start + 1)
        line = Timeline(cutoff=reached, closed=max(window.closed, start), begun=True, reached=reached)
        for row in self._rows(name, _of_steps(series), is_raw=False):
            (line.rows if row.tick <= reached else line.future)[row.tick] = row
        past = (None,) * (len(flock.sites.spec.design.columns) - flock.sites.plan.known)
        for tick, known in enumerate(flock.future(name).tolist() if flock.sites.plan.known else (), reached + 1):
            line.future[tick] = Row(name, tick, None, (*map(finite, known), *past), False).over(line.future.get(tick))
        if not (rule.combines or rule.carries):
            return line

        first_rise = min((row.tick for row in line.rows.values() if row.happened), default=reached)
        line.recent = RecentSteps(rule, codes_of(flock.sites.spec.design), first_rise=min(first_rise, start + 1))
        held_from = flock.recent.clock.held_from
        readings = window.readings.through(max(held_from - 1, reached)) if held_from else window.readings
        readings = readings if self._settled else readings.through(reached)
        for row in numbered(self._rows(name, readings, is_raw=True)):
            line.recent.add(row)
        line.recent.stale = set()
        if len(later := readings.after(reached).measured().ticks):  # its last step is open
            tick = line.cutoff = int(later[-1])
            line.previous, line.combining, line.recent.stale = reached, True, {tick}
            line.rows |= {at: line.future.pop(at) for at in list(line.future) if at <= tick}
        return line

    def _rows(self, name: str, readings: Readings, is_raw: bool) -> list[Row]:
        """Those that hold anything. A step's row has no moment."""
        flock, count = self._present, len(readings.ticks)
        layout, absent = flock.layout, np.full(count, np.nan)
        columns = dict.fromkeys(layout.known, absent) | {str(key): own for key, own in readings.others.items()}
        table = Covariates.of_layout(layout).table(readings.values, columns).tolist()
        censored = (columns.get(layout.censored or "", absent) > 0).tolist()
        limits = np.column_stack([columns.get(key or "", absent) for key in flock.sites.outputs.limit_columns]).tolist()
        rows = []
        for at, (tick, moment) in enumerate(zip(readings.ticks.tolist(), readings.moments.tolist(), strict=True)):
            reading, *covariates = map(finite, table[at])
            happened, bounds = reading is not None, tuple(map(finite, limits[at])) if layout.limits else ()
            if happened or any(value is not None for value in covariates):
                own = tuple(covariates), happened, moment if is_raw else None, happened and censored[at], bounds
                rows.append(Row(name, tick, reading, *own, request=1, source=UNKNOWN))
        return rows


def handovers(state: Path, names: Collection[str] | None = None, takes_late_rows: bool = False) -> Iterator[Handover]:
    """One for each block of the run that has any of these sites."""
    from flockcast.batch.saved import each_flock  # which loads the table readers

    return (Handover(present, settled if takes_late_rows else None) for present, settled in each_flock(state, names))


def _of_steps(series: Series) -> Readings:
    ticks = series.start + np.arange(len(series.y))
    return Readings(ticks, np.zeros_like(ticks), series.y, dict(series.covariates.items()))
