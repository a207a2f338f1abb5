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
    latest = {name: site.timeline.newest for name, site in core.sites.items() if site.timeline.newest is not None}
    if not latest:
        return {}
    usual, now = statistics.median_high(latest.values()), time.monotonic()
    step = step_seconds(core.spec.design.calendar)
    waits = core.models.patiences().tolist()
    overdue = {}
    for name, tick in latest.items():
        if found := [alert.tick for alert in core.sites[name].alerts if alert.kind == "silent" and alert.tick > tick]:
            overdue[name] = found[-1]  # perhaps before a restart, which sets the clock going again
            continue
        if name in core.unloaded:  # its patience is in its model
            continue
        place = core.models.index.get(core.neighbours.key(name))
        allowed = NEW_SITE if place is None else waits[place]
        if max(usual - tick, (now - core.sites[name].heard_at) / step) >= allowed:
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
