"""Where a run leaves the saved models: before any step that a late row may still change.

The whole flock is saved as of one tick, and the rows since are kept and replayed. So the next night goes on exactly as
an unbroken run would, whatever it corrects. A site that is far behind would hold that tick back for good. It has a
*backup* instead: a copy from the start of its own window, which is used only if a row there changes.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flockcast.batch.replay.flock import Flock
from flockcast.model.rows import Rows
from flockcast.options.layout import Layout
from flockcast.readings.fleet_clock import NEVER, Clock
from flockcast.readings.recent import Recent, Window, joined, with_columns
from flockcast.readings.steps import Rule
from flockcast.readings.tables import Table

BEHIND = 0.1  # the share of the live sites that may need a backup, before the whole flock is saved earlier instead


class Plan(NamedTuple):
    now: int  # the fleet's last cutoff. A few sites may have rows beyond it
    tick: int  # as of which the flock is saved
    backups: dict[str, int]  # the sites to copy, each at its tick
    bases: dict[str, int]  # each site's rows are kept from after this tick
    recent: Recent  # with all of tonight's
    later: int = NEVER  # as of which it is saved again, if this is after `tick`


def to_rewind(flock: Flock, table: Table) -> list[str]:
    """The sites that have learnt a step which has changed, and those whose backups have grown too old."""
    names = []
    for name, tick in flock.cutoffs().items() if not flock.has_earlier else ():
        closed, start = table.recent.windows[name].closed, table.sites[name].start
        if table.changed.get(name, tick + 1) <= tick or start + table.layout.lateness < closed < tick:
            names.append(name)
    return names


def now_and_earlier(windows: Collection[Window], clock: Clock, layout: Layout) -> tuple[int, int]:
    """The fleet's last cutoff, and the tick to save it at, from the windows of all the sites that have joined."""
    now = max((own.cutoff for own in windows if own.cutoff <= clock.now), default=clock.now)
    if not (layout.time and windows):
        return now, now
    closed = np.array([own.closed for own in windows])
    return now, int(np.quantile(closed[closed >= closed.max() - layout.lateness], BEHIND, method="lower"))


def plan(flock: Flock, recent: Recent, rows: Mapping[str, Rows]) -> Plan:
    """`rows` are those that each site is about to learn."""
    windows = {name: recent.windows[name] for name in flock.names}
    if flock.fleet and flock.has_earlier:  # the rows and the backups stay as the earlier snapshot needs them
        bases = {name: own.base for name, own in windows.items()}
        return Plan(flock.fleet.now, max(flock.fleet.later, flock.clock), {}, bases, recent)
    if flock.fleet:
        now, tick, later = flock.fleet.now, flock.fleet.earlier, flock.fleet.later
    else:
        later = NEVER
        now, tick = now_and_earlier(windows.values(), recent.clock, flock.layout)
    tick, backups, bases = max(tick, flock.clock), {}, {}
    for name, own in windows.items():
        learnt = flock.sites.tick(name)
        if own.closed >= min(tick, own.cutoff):
            bases[name] = min(tick, own.closed)
        elif learnt is None or learnt <= own.closed:
            bases[name] = own.closed
            if learnt is not None or (name in rows and rows[name].start <= own.closed):
                backups[name] = own.closed
        else:  # it has the backup that it had, or it is young enough to start again
            bases[name] = own.base
    return Plan(max(now, tick), tick, backups, bases, recent, later)


def kept(flock: Flock, plan: Plan) -> Recent:
    """The rows to save once the flock has come to the plan's tick."""
    recent = plan.recent.since(plan.bases, Rule.of(flock.layout, flock.calendar))
    windows = {name: own for name, own in recent.windows.items() if name in plan.bases or _is_awaited(own, plan.now)}
    return Recent(windows, recent.clock)


def kept_so_far(flock: Flock, plan: Plan, before: Recent) -> Recent:
    """Those to save on the way there. The rest of tonight's will be read again."""
    rule, windows = Rule.of(flock.layout, flock.calendar), dict(before.windows)
    for name in flock.names:
        own, old, tick = plan.recent.windows[name], before.windows.get(name, Window()), flock.sites.tick(name)
        if tick is None:
            windows[name] = old
            continue
        kinds = {str(key): column.dtype.type for key, column in own.readings.others.items()}
        readings = joined(own.readings.through(tick), with_columns(old.readings.after(tick), kinds))
        closed = max(min(own.closed, tick), old.closed)
        windows[name] = Window(readings, own.base, closed, max(tick, old.cutoff)).since(
            min(plan.bases[name], tick), rule
        )
    return Recent(windows, replace(before.clock, now=NEVER))


def _is_awaited(window: Window, now: int) -> bool:
    """Whether a site that has not joined has a reading, or rows for times to come."""
    return bool(len(window.readings.measured().ticks) or len(window.readings.after(now).ticks))
