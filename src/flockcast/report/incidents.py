"""Alerts and episodes as the page lists and draws them, each with whether it still lasts."""

import textwrap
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
LASTING = ("open", "warning")  # of the states of an episode

Json = dict[str, object]


def newest_first(alerts: Iterable[Alert] | None) -> list[Alert]:
    return sorted(alerts or (), key=lambda alert: (-alert.tick, alert.site))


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


def episodes_listed(episodes: "Sequence[Episode]", sites: Mapping[str, Site], calendar: Calendar) -> Json:
    listed, sites_of = episodes[:LISTED], Counter(episode.event for episode in episodes if episode.event)
    ticks = sorted({tick for one in listed for tick in (one.raised, one.ended, one.time) if tick is not None})
    label = dict(zip(ticks, wording.when(calendar, np.array(ticks, np.int64)), strict=True))
    rows = [
        {
            "site": wording.shorten(episode.site),
            "title": wording.EPISODES[episode.kind],
            "state": state(episode, sites.get(episode.site)),
            "text": _sentence(episode),
            "time": label[episode.time],
            "raised": label[episode.raised],
            "ended": None if episode.ended is None else label[episode.ended],
            "order": (episode.raised, episode.ended),
            "sites": sites_of[episode.event],
        }
        for episode in listed
    ]
    lasting = sum(state(episode, sites.get(episode.site)) in LASTING for episode in episodes)
    return {"count": len(episodes), "open": lasting, "rows": rows}


def state(episode: "Episode", site: Site | None) -> str:
    """A silent site's warning has lapsed: no reading can end it, and the forecast behind it is out of date."""
    if episode.ended is not None:
        return "ended"
    if episode.kind != "expected":
        return "open"
    return "lapsed" if site and site.is_silent else "warning"


def episodes_drawn(episodes: "Iterable[Episode]", site: Site, ticks: range, actual: np.ndarray) -> list[Json]:
    """As stretches of `ticks`, whose first ones have the readings `actual`.

    Each begins at the time that it is about, which for a warning may be a coming one, and a silence where the readings
    stopped.
    """
    drawn: list[Json] = []
    read = ticks.start + np.flatnonzero(~np.isnan(actual))
    for episode in episodes:
        first = episode.time
        last = max(first, site.tick if episode.ended is None else episode.ended)
        if episode.kind == "silent" and first in ticks:
            first = int(read[read < first].max(initial=ticks.start - 1)) + 1
        if first <= ticks[-1] and last >= ticks.start:
            stretch = {"from": max(first - ticks.start, 0), "to": min(last, ticks[-1]) - ticks.start}
            drawn.append({**stretch, "state": state(episode, site), "text": _sentence(episode)})
    return drawn


def _sentence(episode: "Episode") -> str:
    return textwrap.shorten(episode.text, TEXT, placeholder="…")


def _is_current(alert: Alert, site: Site | None) -> bool:
    """Whether neither a later reading nor a silence has put an end to it."""
    if site is None or (site.is_silent and alert.kind != "silent"):
        return False
    later = site.past.actual[alert.tick - site.tick :] if alert.tick < site.tick else np.empty(0)
    later = later[~np.isnan(later)]
    return not len(later) or (alert.kind in ("stuck", "glitch") and bool((later == alert.actual).all()))
