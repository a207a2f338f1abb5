"""Forecasts, alerts and refusals, as they are told in JSON."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from flockcast.model.alerts import Alert
from flockcast.options import limits
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.rows import Row, finite
from flockcast.serve.engine.timeline import Outcome, Timeline

Json = dict[str, Any]
Label = str | float


@lru_cache(maxsize=1024)
def labels(calendar: Calendar | None, first: int, count: int) -> list[Label]:
    ticks = range(first, first + count)
    return calendar.labels(ticks).tolist() if calendar else list(ticks)


def label(calendar: Calendar | None, tick: int) -> Label:
    return labels(calendar, tick, 1)[0]


def steps(calendar: Calendar | None, cutoff: int, bands: np.ndarray, levels: Sequence[float]) -> list[Json]:
    times = labels(calendar, cutoff + 1, bands.shape[1])
    named = zip(times, _named(bands, levels), strict=True)
    return [{"time": time, "step": step, **values} for step, (time, values) in enumerate(named, 1)]


def sums(lengths: Sequence[int], bands: np.ndarray, levels: Sequence[float]) -> list[Json]:
    """Of steps 1 to each of `lengths`."""
    return [{"steps": length, **values} for length, values in zip(lengths, _named(bands, levels), strict=True)]


def paths(calendar: Calendar | None, cutoff: int, drawn: np.ndarray) -> list[Json]:
    """`drawn` is by path and step."""
    times = labels(calendar, cutoff + 1, drawn.shape[1])
    return [
        {"time": time, "step": step, "path": path, "value": value}
        for step, (time, values) in enumerate(zip(times, drawn.T.tolist(), strict=True), 1)
        for path, value in enumerate(values, 1)
    ]


def _named(bands: np.ndarray, levels: Sequence[float]) -> list[dict[str, float]]:
    keys = "forecast", "lower", "upper", *(f"q{level}" for level in levels)
    return [dict(zip(keys, values, strict=True)) for values in bands.T.tolist()]


def alert(calendar: Calendar | None, raised: Alert) -> Json:
    """With the columns of alerts.csv."""
    figures = {name: finite(getattr(raised, name)) for name in ("actual", "forecast", "lower", "upper")}
    return {"site": raised.site, "time": label(calendar, raised.tick), "kind": raised.kind, **figures}


def refusal(calendar: Calendar | None, row: Row, outcome: Outcome, line: Timeline, window: int) -> str | None:
    """Why the row was refused, if it was."""
    if outcome is Outcome.TOO_MUCH_FUTURE:
        return f"the site already has {limits.FUTURE:,} rows of future covariates, which is the limit"
    if outcome is Outcome.TOO_MANY_HELD:
        return f"the site already has {limits.BUFFERED:,} rows that are held until their times, which is the limit"
    if outcome is Outcome.TOO_MANY_READINGS:
        return f"the step already has {limits.STEP_READINGS:,} readings, which is the limit"
    if outcome not in (Outcome.TOO_FAR, Outcome.TOO_OLD):
        return None
    assert line.newest is not None
    time, last = label(calendar, row.tick), label(calendar, line.newest)
    if outcome is Outcome.TOO_FAR:
        return f"the jump in steps is {row.tick - line.newest:,}, and the limit is {limits.JUMP:,}"
    if not window:
        return f"the time {time} is not later than the last, {last}, and was not learnt"
    if line.newest - row.tick < window:
        return f"the time {time} is too late: the site's history up to {label(calendar, line.closed)} is closed"
    return f"the time {time} is too late: it is more than --lateness {window - 1} steps before the site's last, {last}"
