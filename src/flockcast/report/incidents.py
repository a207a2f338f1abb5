"""Alerts and episodes as the page lists and draws them, each with whether it still lasts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.report import wording
from flockcast.report.content import Alert, Site

if TYPE_CHECKING:
    from flockcast.model.monitors.episodes import Episode

LISTED = 500  # of alerts, and of episodes
TEXT = 300  # characters shown of an episode's sentence

Json = dict[str, object]


def alerts_listed(alerts: Sequence[Alert], sites: Mapping[str, Site], calendar: Calendar) -> Json:
    """`alerts` are the newest first."""
    listed, current = alerts[:LISTED], [_is_current(alert, sites.get(alert.site)) for alert in alerts]
    times = wording.when(calendar, np.array([alert.tick for alert in listed], np.int64))
    rows = [
        {
            "site": wording.shorten(alert.site),
            "kind": alert.kind,
            "time": time,
            "current": lasts,
            **{name: float(getattr(alert, name)) for name in ("actual", "forecast", "lower", "upper")},
        }
        for alert, time, lasts in zip(listed, times, current, strict=False)
    ]
    return {"count": len(alerts), "current": sum(current), "kinds": wording.ALERTS, "rows": rows}


def open_first(episodes: "Iterable[Episode] | None") -> "list[Episode]":
    """And then the latest first."""
    return sorted(episodes or (), key=lambda one: (one.ended is not None, -(one.ended or one.raised), one.site))


def episodes_listed(episodes: "Sequence[Episode]", calendar: Calendar) -> Json:
    listed, sites_of = episodes[:LISTED], Counter(episode.event for episode in episodes if episode.event)
    ticks = sorted({tick for one in listed for tick in (one.raised, one.ended, one.time) if tick is not None})
    label = dict(zip(ticks, wording.when(calendar, np.array(ticks, np.int64)), strict=True))
    rows = [
        {
            "site": wording.shorten(episode.site),
            "title": wording.EPISODES[episode.kind],
            "text": wording.shorten(episode.text, TEXT),
            "time": label[episode.time],
            "raised": label[episode.raised],
            "ended": None if episode.ended is None else label[episode.ended],
            "order": (episode.raised, episode.ended),
            "sites": sites_of[episode.event],
        }
        for episode in listed
    ]
    return {"count": len(episodes), "open": sum(episode.ended is None for episode in episodes), "rows": rows}


def episodes_drawn(episodes: "Iterable[Episode]", site: Site, ticks: range) -> list[Json]:
    """As stretches of `ticks`. Each begins at the time that it is about, which for a warning may be a coming one."""
    drawn: list[Json] = []
    for episode in episodes:
        first = episode.time
        last = max(first, site.tick if episode.ended is None else episode.ended)
        if first < ticks[-1] and last >= ticks.start:
            state = "ended" if episode.ended is not None else "warning" if episode.kind == "expected" else "open"
            stretch = {"from": max(first - ticks.start, 0), "to": min(last, ticks[-2]) - ticks.start}
            drawn.append({**stretch, "state": state, "text": wording.shorten(episode.text, TEXT)})
    return drawn


def _is_current(alert: Alert, site: Site | None) -> bool:
    """Whether no later reading has put an end to it."""
    if site is None:
        return False
    later = site.past.actual[alert.tick - site.tick :] if alert.tick < site.tick else np.empty(0)
    later = later[~np.isnan(later)]
    return not len(later) or (alert.kind in ("stuck", "glitch") and bool((later == alert.actual).all()))
