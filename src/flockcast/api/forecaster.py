"""From a series, a row at a time, to forecasts with intervals."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd

from flockcast.api import frames, given_rows
from flockcast.api.estimator import Estimator
from flockcast.api.frames import Column, Frame, Future, Time
from flockcast.api.group import Group
from flockcast.api.opening import Opening
from flockcast.api.settings import ForecasterSettings
from flockcast.errors import InputError
from flockcast.model import foundation
from flockcast.model.bounds import Bounds, within
from flockcast.model.columns import Covariates, Values
from flockcast.model.design import Covariate
from flockcast.model.driver.explaining import explain
from flockcast.model.driver.monitored import sum_bands
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors import episodes
from flockcast.model.panels import FORECAST, LOWER, QUANTILES, UPPER, band_columns
from flockcast.model.paths import Sampler, kept
from flockcast.model.stages import calibration
from flockcast.options import checks, limits
from flockcast.options.keywords import naming_keywords
from flockcast.options.trainers import Trainer
from flockcast.pickling import public
from flockcast.storage import Tree
from flockcast.trainers import Learner
from flockcast.transport.webhook import Receiver


@public
class Forecast(NamedTuple):
    """Arrays with a value for each step."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@public
class Alert(NamedTuple):
    """A suspect row, and the band that was made for it a step before."""

    time: "pd.Timestamp | float"  # where rows have no times, the row's number from 0
    kind: str  # glitch, outside, stuck or silent
    actual: float
    forecast: float
    lower: float
    upper: float


@public
class Forecaster(Estimator):
    """Forecasts the next `horizon` steps of a series, and learns from each row.

    `seasons` are periods in steps; None takes the usual ones for the step of the times. The step is `every`, such as
    "1h", or else is found from the first four times. `known` names the covariates whose future values `forecast` will
    be given, and `categories` those that are categories though their first value is not text. `holidays` is a country
    or a region, such as "US-CA". Intervals hold `level` of the values. Nothing is forecast outside `minimum` and
    `maximum`, each a number or the name of a known covariate; with no minimum, a series that has never been negative
    is not forecast to be. Without `pretrained`, it knows only what it learns from the rows; with `foundation`, such as
    "amazon/chronos-2", that model is mixed in.

    `sum_over` has the lengths of the sums that `sums` forecasts. `sensitivity` is how readily an episode is raised:
    "low", "normal" or "high". One is also open while some coming step is above `alert_above` or below `alert_below`
    with a chance of `alert_chance`; a limit is a number, or the name of a value in `x`. `webhook` is a URL to post
    episodes to, in `webhook_format` if its host does not show that. Neither is saved with the model.
    """

    kind = "Forecaster"

    @naming_keywords
    def __init__(
        self,
        horizon: int = 1,
        seasons: Iterable[int] | None = None,
        *,
        trainer: str | Trainer = "ekf",
        hidden: int = 4,
        known: Iterable[str] = (),
        categories: Iterable[str] = (),
        level: float = 0.9,
        minimum: float | str | None = None,
        maximum: float | str | None = None,
        every: str | None = None,
        timezone: str | None = None,
        seed: int = 0,
        holidays: str | None = None,
        pretrained: bool = True,
        quantiles: Iterable[float] = (),
        sum_over: Iterable[int] = (),
        sensitivity: str = "normal",
        alert_above: float | str | None = None,
        alert_below: float | str | None = None,
        alert_chance: float = 0.5,
        foundation: str | None = None,
        webhook: str | None = None,
        webhook_format: str | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name in ForecasterSettings.__struct_fields__}
        self._begin(ForecasterSettings(**given))
        self._load_foundation()
        self.post_to(webhook, webhook_format)

    @classmethod
    def from_settings(cls, settings: ForecasterSettings) -> Self:
        model = cls.__new__(cls)
        model._begin(settings)
        return model

    def _begin(self, settings: ForecasterSettings) -> None:
        self.settings = settings
        self._group, self._name = Group(self.settings, [""]), ""
        self._alone = not settings.foundation  # whether only its own rows can change its forecast
        self._latest: np.ndarray | None = None  # if so, the bands that came with the last row

    def _load_foundation(self) -> None:
        """So that a wrong name is found now."""
        if self.settings.foundation:
            foundation.load(self.settings.foundation)

    @classmethod
    def member(cls, group: Group, name: str) -> Self:
        """A view of one site of a group."""
        model = cls.__new__(cls)
        model.settings, model._group, model._name = group.settings, group, name
        model._alone, model._latest = False, None
        return model

    def leave(self) -> None:
        """Stop being a view, and go on alone with a copy of the site."""
        self.__dict__ = self.from_bytes(self.to_bytes()).__dict__

    @property
    def tick(self) -> int | None:
        """Where the last row lies on the time grid."""
        return self._group.sites.tick(self._name) if self._group.sites else None

    @property
    def alerts(self) -> list[Alert]:
        """The latest ones since the model was made or loaded, oldest first."""
        calendar, raised = self._group.calendar, self._group.alerts[self._name]
        ticks = [alert.tick for alert in raised]
        times = calendar.times(ticks).tolist() if calendar else ticks
        return [Alert(time, *alert[2:]) for time, alert in zip(times, raised, strict=True)]

    @property
    def episodes(self) -> pd.DataFrame:
        """The latest incidents and warnings, oldest first, with the columns of episodes.csv but `site`."""
        return episodes.frame(self._group.episodes.of(self._name), self._group.calendar).drop(columns="site")

    def post_to(self, webhook: str | None, webhook_format: str | None = None) -> None:
        """Post each episode to this URL from now on, as after `load`. None stops it."""
        self._group.post_to(Receiver(webhook, webhook_format))

    @naming_keywords
    def learn_one(
        self, y: float | None, x: Values | None = None, time: "Time | None" = None, censored: bool = False
    ) -> None:
        """Learn one row. `y` may be NaN, and `x` maps covariates to numbers or text. No `time` is the next step.

        A `censored` reading is only a lower bound, as sales are of demand when the stock ran out.
        """
        group, name = self._group, self._name
        if group.sites is None:
            opening = Opening(group)
            opening.add(name, y, x, time, censored)
            opening.commit()
            return
        row = group.read(name, y, x, time, censored)
        tick = group.tick_for(name, row)
        bands = group.sites.observe_one(name, tick, row.reading, row.covariates, row.censored, row.limits).bands
        if self._alone and bands is not self._latest:  # each row's come in the same array
            self._latest = bands
        group.keep_alerts()

    @naming_keywords
    def learn_many(
        self,
        y: "Column | Frame",
        x: "Frame | None" = None,
        time: "Column | str | None" = None,
        *,
        target: str | None = None,
        censored: "Column | str | None" = None,
    ) -> None:
        """Learn rows as a loop of `learn_one` would, but far faster. If any row is refused, none is learnt.

        `y` is a pandas or Polars Series or an array, `x` a frame of covariates, and `time` the times, by default any
        that index `y`. Or `y` is a whole frame, in which `target`, `time` and `censored` name columns; the rest are
        covariates. Of a model's first rows, only the episodes that are open at their end are posted.
        """
        group, is_history = self._group, self._group.sites is None
        columns = given_rows.columns(y, x, time, target, censored, (*self.settings.known, *group.limit_columns))
        if is_history:  # the first rows fix the covariates and the grid, so try them on a copy
            trial = self.from_bytes(self.to_bytes())
            given_rows.blocks(trial._group, trial._name, trial._learn_opening(columns))
            columns = self._learn_opening(columns)
        for rows in given_rows.blocks(group, self._name, columns):
            assert group.sites
            group.sites.observe({self._name: rows})
            group.keep_alerts(post=not is_history)
        if group.webhook and is_history:
            group.webhook.post(group.episodes.open(), group.calendar)
        self._latest = None

    def forecast(self, known: Future = None) -> Forecast:
        """The forecast from the last row. It changes nothing.

        `known` gives the future covariates, as a mapping for each step or as a list of values for each name.
        """
        bands = self._latest[:, 0].copy() if known is None and self._latest is not None else self._bands(known, ())
        return Forecast(bands[FORECAST], bands[LOWER], bands[UPPER])

    def quantiles(self, levels: Iterable[float] | None = None, known: Future = None) -> np.ndarray:
        """A row for each of `levels`, by default the settings', and a column for each step. They never cross."""
        return self._bands(known, self._levels(levels))[QUANTILES:]

    def forecast_frame(self, known: Future = None, quantiles: Iterable[float] | None = None) -> pd.DataFrame:
        """`forecast` and `quantiles` as the columns of a frame, whose index is the times that they are for."""
        levels = self._levels(quantiles)
        return pd.DataFrame(self._bands(known, levels).T, self._coming(), band_columns(levels))

    def sums(self, known: Future = None, quantiles: Iterable[float] | None = None) -> pd.DataFrame:
        """The forecast, interval and quantiles of the sum of the next steps, with a row for each of `sum_over`."""
        if not self.settings.sum_over:
            raise InputError("a sum's band is learnt from the rows, so make the model with sum_over=, as in (7, 28)")
        sites, levels, lengths = self._group.sites, self._levels(quantiles), self.settings.sum_over
        bands = self._bands(known, levels)
        if sites and self.tick is not None:
            sums = sum_bands(sites, self._name, self._future(known), bands, levels)
        else:  # a guess is off by as much at every step
            sums = bands.cumsum(axis=1)[:, np.array(lengths) - 1]
        return pd.DataFrame(sums.T, pd.Index(lengths, name="steps"), band_columns(levels))

    def paths(self, n: int, known: Future = None) -> np.ndarray:
        """A row for each of `n` whole futures, and a column for each step. In a fleet, a row is one future of all."""
        self._coming()
        sites, sampler = self._group.sites, Sampler(n, self.settings.horizon, self.settings.seed)
        assert sites
        return sampler.paths(self._name, self._bands(known, sampler.levels), kept(sites, self._name))

    def explain(self, known: Future = None) -> pd.DataFrame:
        """Columns that add up to `forecast`: level, seasons, holidays if asked for, each known covariate, and rest."""
        times, sites = self._coming(), self._group.sites
        assert sites
        parts = pd.DataFrame(explain(sites, self._name, self._future(known)), times)
        if self.settings.foundation:
            parts["rest"] += self.forecast(known).mean - parts.sum(axis=1)
        return parts

    def to_tree(self) -> Tree:
        sites = self._group.sites
        return {"group": self._group.to_tree([self._name]), "sites": sites.to_tree([self._name]) if sites else None}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        model = cls.from_settings(msgspec.convert(tree["group"]["settings"], ForecasterSettings))
        sites = None if tree["sites"] is None else Sites.from_tree(tree["sites"])
        model._group = Group.from_tree(tree["group"], model.settings, sites)
        (model._name,) = sites.index if sites else model._group.held
        return model

    def _first_learner(self) -> Learner | None:
        return self._group.sites.learners.get(self._name) if self._group.sites else None

    def _learn_opening(self, columns: given_rows.GivenRows) -> given_rows.GivenRows:
        """Learn rows one at a time until the grid is known. Returns the rest."""
        count = 0
        while self._group.sites is None and count < len(columns.readings):
            self.learn_one(*columns.row(count))
            count += 1
        return columns.after(count)

    def _levels(self, given: Iterable[float] | None) -> tuple[float, ...]:
        return self.settings.quantiles if given is None else checks.quantiles(given)

    def _coming(self) -> pd.Index:
        if self.tick is None:
            raise InputError("the coming times are not known yet; learn four rows first, or one with every=")
        return frames.coming(self._group.calendar, self.tick, self.settings.horizon)

    def _future(self, known: Future) -> np.ndarray:
        return frames.future(self._covariates, known, self.settings.horizon)

    @property
    def _covariates(self) -> Covariates:
        return self._group.covariates or Covariates.of({}, self.settings.known, self.settings.categories)

    def _bands(self, known: Future, levels: tuple[float, ...]) -> np.ndarray:
        if (sites := self._group.sites) is None or self.tick is None:
            return self._guess(known, levels)
        return foundation.forecast(sites, self._name, self._future(known), levels)

    def _guess(self, known: Future, levels: tuple[float, ...]) -> np.ndarray:
        """Before the grid is known: the last reading, give or take the range of them all, or half of itself."""
        settings, held = self.settings, self._group.held[self._name]
        readings = [row.reading for row in held if abs(row.reading) <= limits.VALUE] or [0.0]
        deviation = (np.ptp(readings) or abs(readings[-1]) / 2) / 2
        shares = [0.5, (1 - settings.level) / 2, (1 + settings.level) / 2, *levels]
        values = np.repeat(readings[-1] + deviation * calibration.normal(shares)[:, None], settings.horizon, axis=1)
        if settings.minimum is None and min(readings) >= 0:
            values = values.clip(min=0)
        columns = [Covariate(name, True, self._covariates.width((name,))) for name in settings.known]
        last = np.array(held[-1].covariates) if held else None
        return within(values, Bounds(settings, columns, settings.horizon).ahead(self._future(known), last))
