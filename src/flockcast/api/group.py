"""Forecasters with the same settings, fed from Python. The first rows of any of them fix the shape of all."""

import atexit
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd

from flockcast.api.settings import ForecasterSettings
from flockcast.errors import InputError
from flockcast.model.alerts import Alert
from flockcast.model.columns import Covariates, Values
from flockcast.model.design import Design
from flockcast.model.driver.monitored import take_episodes
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors.episodes import Episode
from flockcast.model.monitors.log import EpisodeLog
from flockcast.model.rows import Rows
from flockcast.options import limits
from flockcast.options.checks import number
from flockcast.readings.calendar import Calendar, parse_time
from flockcast.readings.calendar.values import time_zone, zone_name
from flockcast.storage import Tree
from flockcast.transport.webhook import Receiver, Webhook

ALERTS = 1000  # kept for each site
LAST_WAIT = 5.0  # seconds that the webhook is given for each message, when the program ends


class Row(NamedTuple):
    reading: float
    covariates: list[float]
    censored: bool = False
    limits: tuple[float, ...] = ()  # the upper and the lower, where either is a column
    time: Any = None  # a timestamp or a number, while the grid is not known
    tick: int | None = None  # once it is; None is the next step

    def at(self, tick: int) -> Rows:
        return Rows(
            tick,
            np.array([self.reading]),
            np.array([self.covariates]),
            censored=np.array([True]) if self.censored else None,
            limits=np.array([self.limits]) if self.limits else None,
        )


class Group:
    def __init__(self, settings: ForecasterSettings, names: Iterable[str]) -> None:
        self.settings = settings
        self.covariates: Covariates | None = None
        self.sites: Sites | None = None  # until the grid is known,
        self.held: dict[str, list[Row]] = {name: [] for name in names}  # the rows wait here
        self.alerts: dict[str, deque[Alert]] = defaultdict(lambda: deque(maxlen=ALERTS))
        self.episodes = EpisodeLog()
        self.webhook: Webhook | None = None
        self.receiver = Receiver()
        self.limit_columns = settings.limit_columns
        # A limit is no covariate, unless it is declared as one.
        self.only_limits = {name for name in self.limit_columns if name} - {*settings.known, *settings.categories}
        self.on_opening: Callable[[], None] = lambda: None  # called once there are sites, before their first rows

    @property
    def calendar(self) -> Calendar | None:
        return self.sites.spec.design.calendar if self.sites else None

    def post_to(self, receiver: Receiver) -> None:
        """Post episodes from now on, from a queue in memory. One with no URL stops it."""
        old, self.webhook = self.webhook, Webhook.open(receiver, None)
        self.receiver = receiver
        if self.webhook:
            atexit.register(self.webhook.close, LAST_WAIT)
        if old:
            atexit.unregister(old.close)
            old.close(LAST_WAIT)

    def values(self, covariates: Covariates, y: object, x: Values | None, censored: object) -> Row:
        """A row, but for its time."""
        reading = y if type(y) is float else number("y", y)
        censored = censored is not False and is_censored(censored)
        if x is None and not covariates.known and not covariates.past:
            return Row(reading, [], censored)
        row = Row(reading, covariates.row(self.covariates_in(x), covariates.known + covariates.past), censored)
        if x is None or not any(self.limit_columns):
            return row
        return row._replace(limits=tuple(number(name, x.get(name)) if name else np.nan for name in self.limit_columns))

    def covariates_in(self, x: Values | None) -> Values:
        if self.only_limits and isinstance(x, Mapping):
            return {name: value for name, value in x.items() if name not in self.only_limits}
        return {} if x is None else x

    def read(self, name: str, y: object, x: Values | None = None, time: object = None, censored: object = False) -> Row:
        """Check a row, once there are sites. It changes nothing."""
        assert self.sites and self.covariates
        row = self.values(self.covariates, y, x, censored)
        if time is None:
            return row
        calendar = needed(self.calendar)
        tick, last = calendar.tick(time), self.sites.tick(name)
        if last is not None:
            check_later(calendar, time, tick - last)
        return row._replace(tick=tick)

    def learn(self, rows: Mapping[str, Row], round: int | None = None) -> int | None:
        """Learn what `read` gave. A row with no time takes `round`, if that is later. Returns the latest tick."""
        assert self.sites
        ticks = {name: self.tick_for(name, row, round) for name, row in rows.items()}
        if rows:
            self.sites.observe({name: row.at(ticks[name]) for name, row in rows.items()})
        self.keep_alerts()
        return max(ticks.values(), default=None)

    def tick_for(self, name: str, row: Row, round: int | None = None) -> int:
        assert self.sites
        if row.tick is not None:
            return row.tick
        last = self.sites.tick(name)
        if last is None:
            return round or 0
        return last + 1 if round is None else max(last + 1, round)

    def keep_alerts(self, post: bool = True) -> None:
        """Take the alerts and episodes that the latest rows have raised."""
        assert self.sites
        for alert in self.sites.take_alerts():
            self.alerts[alert.site].append(alert)
        if episodes := take_episodes(self.sites):
            news = self.episodes.note(episodes, len(self.sites.index))
            self.episodes.take_changed()  # no file follows them
            if self.webhook and post:
                self.webhook.post(news, self.calendar)

    def to_tree(self, names: Iterable[str]) -> Tree:
        """Without the sites."""
        held = {name: [(row.reading, row.covariates, str(row.time)) for row in self.held[name]] for name in names}
        return {
            "settings": self.settings,
            "covariates": self.covariates,
            "held": held,
            "held_besides": {name: [(row.censored, row.limits) for row in self.held[name]] for name in held},
            "held_zones": {name: [_zone(row.time) for row in self.held[name]] for name in held},
            "episodes": [episode for name in held for episode in self.episodes.of(name)],
        }

    @classmethod
    def from_tree(cls, tree: Tree, settings: ForecasterSettings, sites: Sites | None) -> Self:
        group = cls(settings, ())
        group.covariates, group.sites = msgspec.convert(tree["covariates"], Covariates | None), sites
        for name, rows in msgspec.convert(tree["held"], dict[str, list[tuple[float, list[float], str]]]).items():
            group.held[name] = [Row(reading, covariates, time=parse_time(time)) for reading, covariates, time in rows]
        besides = msgspec.convert(tree.get("held_besides", {}), dict[str, list[tuple[bool, tuple[float, ...]]]])
        for name, parts in besides.items():
            held = zip(group.held[name], parts, strict=True)
            group.held[name] = [row._replace(censored=censored, limits=limits) for row, (censored, limits) in held]
        for name, zones in msgspec.convert(tree.get("held_zones", {}), dict[str, list[str | None]]).items():
            group.held[name] = list(map(_in_zone, group.held[name], zones))
        group.episodes.restore(msgspec.convert(tree.get("episodes", []), list[Episode]))
        if sites and group.held.keys() != sites.index.keys():
            raise ValueError("it lacks some of its sites")
        if sites:
            saved = sites.spec.design  # one from before periods were looked for goes on without
            design = group.covariates and Design.of(settings, group.covariates, group.calendar)
            if not design or msgspec.structs.replace(design, finds_period=saved.finds_period) != saved:
                raise ValueError("its settings do not fit the model")
        return group


def is_censored(flag: object) -> bool:
    """A missing flag says that it is not."""
    value = number("censored", flag)
    if value not in (0, 1) and not np.isnan(value):
        raise InputError(f"censored must be true or false, or 1 or 0, not {flag!r:.40}")
    return value == 1


def check_later(calendar: Calendar, time: object, steps: int) -> None:
    """Refuse a time that is so many `steps` after the last, unless that is later, and not too much later."""
    if steps < 1:
        raise InputError(f"the time {time!s:.40} is not a step later than the last ({calendar.describe()})")
    limits.check(f"the gap in steps before the time {time!s:.40}", steps - 1, limits.GAP)


def needed(calendar: Calendar | None) -> Calendar:
    if calendar is None:
        raise InputError("the first row had no time, so later rows cannot have one")
    return calendar


def _zone(time: object) -> str | None:
    """A time's text has only its offset, which would lose the changes of the clocks."""
    return zone_name(pd.DatetimeIndex([time])) if isinstance(time, pd.Timestamp) else None


def _in_zone(row: Row, zone: str | None) -> Row:
    return row._replace(time=row.time.tz_convert(time_zone(zone))) if zone else row
