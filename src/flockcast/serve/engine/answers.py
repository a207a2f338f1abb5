"""Forecasts, alerts and refusals, as they are told in JSON."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from flockcast import limits
from flockcast.calendar import Calendar
from flockcast.core.sites import Alert
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Fate, Timeline

Json = dict[str, Any]
Label = str | float


@lru_cache(maxsize=1024)
def labels(calendar: Calendar | None, first: int, count: int) -> list[Label]:
    ticks = range(first, first + count)
    return calendar.labels(ticks).tolist() if calendar else list(ticks)


def label(calendar: Calendar | None, tick: int) -> Label:
    return labels(calendar, tick, 1)[0]


def steps(calendar: Calendar | None, cutoff: int, bands: np.ndarray, levels: Sequence[float]) -> list[Json]:
    keys = "forecast", "lower", "upper", *(f"q{level}" for level in levels)
    times = labels(calendar, cutoff + 1, bands.shape[1])
    return [
        {"time": time, "step": step, **dict(zip(keys, values, strict=True))}
        for step, (time, values) in enumerate(zip(times, bands.T.tolist(), strict=True), 1)
    ]


def alert(calendar: Calendar | None, raised: Alert) -> Json:
    """With the columns of alerts.csv."""
    figures = {name: finite(getattr(raised, name)) for name in ("actual", "forecast", "lower", "upper")}
    return {"site": raised.site, "time": label(calendar, raised.tick), "kind": raised.kind, **figures}


def refusal(calendar: Calendar | None, row: Row, fate: Fate, line: Timeline, window: int) -> str | None:
    """Why the row was refused, if it was."""
    if fate is Fate.TOO_MUCH_FUTURE:
        return f"the site already has {limits.FUTURE:,} rows of future covariates, which is the limit"
    if fate not in (Fate.TOO_FAR, Fate.TOO_OLD):
        return None
    assert line.latest is not None
    time, last = label(calendar, row.tick), label(calendar, line.latest)
    if fate is Fate.TOO_FAR:
        return f"the jump in steps is {row.tick - line.latest:,}, and the limit is {limits.JUMP:,}"
    if not window:
        return f"the time {time} is not later than the last, {last}, and was not learnt"
    if line.latest - row.tick < window:
        return f"the time {time} is too late: the site's history up to {label(calendar, line.closed)} is closed"
    return f"the time {time} is too late: it is more than --lateness {window - 1} steps before the site's last, {last}"


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
