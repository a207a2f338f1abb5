"""An episode is one incident at one site, or one warning ahead: when it was raised, when it ended, and why."""

import hashlib
import math
from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd

from flockcast.kernels.records import Record
from flockcast.model.alerts import Alert
from flockcast.model.monitors import sentences
from flockcast.model.monitors.tracker import KINDS
from flockcast.readings.calendar import Calendar


class Episode(msgspec.Struct, frozen=True):
    """Its times are ticks. Once it has been raised, only `ended` and `event` change."""

    site: str
    kind: str  # glitch, outside, stuck, silent, unusual or expected
    raised: int  # the row at which it became known
    ended: int | None  # the row at which it was known to be over
    time: int  # the row that it is about, which for a warning is a coming one
    score: float
    actual: float
    forecast: float
    id: str
    text: str
    event: str = ""  # shared by episodes that began together at many sites


COLUMNS = Episode.__struct_fields__
TIMES = ("raised", "ended", "time")
NUMBERS = ("score", "actual", "forecast")


def of_silence(alert: Alert) -> Episode:
    """The episode that the site would raise by itself, were it given the missing rows."""
    return Episode(
        site=alert.site,
        kind="silent",
        raised=alert.tick,
        ended=None,
        time=alert.tick,
        score=1.0,
        actual=math.nan,
        forecast=math.nan,
        id=identifier(alert.site, "silent", alert.tick),
        text=sentences.SILENT,
    )


def identifier(*parts: object) -> str:
    """The same wherever and however often the same rows are run."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def frame(episodes: Sequence[Episode], calendar: Calendar | None) -> pd.DataFrame:
    """With the columns of episodes.csv. Without a calendar, times are the rows' numbers."""
    table = pd.DataFrame([msgspec.structs.astuple(episode) for episode in episodes], columns=COLUMNS, dtype=object)
    times = {}
    for column in TIMES:
        ticks = table[column].dropna().astype(np.int64)
        values = pd.Series(calendar.times(ticks.to_numpy()) if calendar else ticks, ticks.index)
        times[column] = values.astype("Int64") if column == "ended" and values.dtype == np.int64 else values
    return table.astype(dict.fromkeys(NUMBERS, float)).assign(**times).infer_objects()


def record(episode: Episode, calendar: Calendar | None) -> dict[str, object]:
    """Ready to be written as JSON."""
    fields = msgspec.structs.asdict(episode)
    times = {name: None if fields[name] is None else sentences.label(fields[name], calendar) for name in TIMES}
    numbers = {name: fields[name] if math.isfinite(fields[name]) else None for name in NUMBERS}
    return fields | times | numbers | {"event": episode.event or None}


def of_finding(site: str, finding: Record, calendar: Calendar | None) -> Episode:
    kind, raised = KINDS[finding["kind"]], int(finding["raised"])
    ended = None if finding["is_open"] else int(finding["ended"])
    if kind == "silent":
        return msgspec.structs.replace(of_silence(Alert(site, raised, kind, *[math.nan] * 4)), ended=ended)
    side = [int(finding["signal"])] if kind == "expected" else []  # both limits may be passed from one row
    return Episode(
        site=site,
        kind=kind,
        raised=raised,
        ended=ended,
        time=int(finding["time"]),
        score=float(finding["score"]),
        actual=float(finding["actual"]),
        forecast=float(finding["forecast"]),
        id=identifier(site, kind, raised, *side),
        text=sentences.describe(finding, calendar),
    )
