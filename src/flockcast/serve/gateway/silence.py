"""Sites that have stopped sending. A model learns of a gap only when it ends, so the gateway looks for itself."""

import math
import statistics
import time

from flockcast.model.alerts import Alert
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.core import Core

NEW_SITE = 3  # steps of patience, before a site has a model


def silent(core: Core) -> dict[str, int]:
    """The sites that are overdue, by the other sites' times or by the clock, each with the tick when it became so.

    A site's patience is that of the model's own `silent` alert, so its usual nights and weekends do not count.
    """
    latest = {name: tick for name, site in core.sites.items() if (tick := site.outline.newest) is not None}
    if not latest:
        return {}
    usual, now = statistics.median_high(latest.values()), time.monotonic()
    step, paging, waits = step_seconds(core.spec.design.calendar), core.paging, core.models.patiences().tolist()
    overdue = {}
    for name, tick in latest.items():
        site = core.sites[name]
        if site.silent_at > tick:  # perhaps from before a restart, which sets the clock going again
            overdue[name] = site.silent_at
            continue
        if name in paging.resident:
            allowed = waits[core.models.index[core.neighbours.key(name)]]
        elif site.standing:
            allowed = site.standing.patience
        else:
            allowed = math.inf if name in paging.unread else NEW_SITE
        if max(usual - tick, (now - site.heard_at) / step) >= allowed:
            overdue[name] = tick + allowed
    return overdue


def alerts(core: Core, unheard_since: float) -> list[Alert]:
    """A site that is still sending old rows is behind, not silent."""
    return [
        Alert(name, tick, "silent", math.nan, math.nan, math.nan, math.nan)
        for name, tick in silent(core).items()
        if core.sites[name].heard_at < unheard_since
    ]


def step_seconds(calendar: Calendar | None) -> float:
    """The length of a step, on average. Plain numbers have none."""
    if calendar is None or calendar.unit == "number":
        return math.inf
    return calendar.step * {"business": 1.4 * 86_400, "month": 30.44 * 86_400}.get(calendar.unit, 1e-6)
