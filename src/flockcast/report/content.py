"""What a report shows. A replay and a live gateway both fill these records, and the report knows neither of them.

Values are in the user's units, times are ticks of the run's calendar, and NaN is a value that is not known.
A field with a default may be left out: the report then leaves out what it would have shown.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from flockcast.readings.calendar import Calendar

if TYPE_CHECKING:
    from flockcast.model.monitors.episodes import Episode

AlertKind = Literal["glitch", "outside", "stuck", "silent"]
Backtest = Mapping[str, object]  # an entry of `backtest` in metrics.json
_UNUSED = np.empty(0)


class Band(NamedTuple):
    """Forecasts and their intervals, one entry for each tick."""

    forecast: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Past:
    """Successive ticks of a site, oldest first. A site that is only listed, and not drawn, has no bands."""

    actual: np.ndarray
    near: Band | None = None  # made one step before each tick
    far: Band | None = None  # made a horizon before each tick


_NO_BAND, _NO_PAST = Band(*np.full((3, 1), np.nan)), Past(np.full(1, np.nan))


@dataclass(frozen=True, slots=True)
class Scores:
    """One entry for each step ahead, under the names of metrics.json. `relative` is over the last value's RMSE."""

    count: np.ndarray
    mae: np.ndarray
    rmse: np.ndarray
    coverage: np.ndarray
    relative_rmse: np.ndarray
    seasonal_naive_relative_rmse: np.ndarray | None = None
    recent_rmse: np.ndarray | None = None
    recent_relative_rmse: np.ndarray | None = None
    recent_coverage: np.ndarray | None = None

    @classmethod
    def from_records(cls, steps: np.ndarray) -> Self:
        """From an array with a record for each step."""
        return cls(*(steps[column.name] for column in fields(cls)))


class Sums(NamedTuple):
    """Of the coming steps 1 to each of `steps`."""

    steps: Sequence[int]
    bands: np.ndarray  # by forecast, lower, upper and each of the site's quantiles, in their order; and by sum


@dataclass(frozen=True, slots=True)
class Site:
    name: str
    tick: int  # the last one, from which `coming` was forecast
    past: Past  # up to that tick
    coming: Band  # steps 1 to the horizon
    scores: Scores
    scored: tuple[int, int] | None = None  # the first and the last tick that the scores cover
    quantiles: Mapping[float, np.ndarray] = field(default_factory=dict)  # of `coming`, by level
    # They add up to `coming.forecast`: "level", "seasons", "holidays", each known covariate by its name, "rest".
    parts: Mapping[str, np.ndarray] = field(default_factory=dict)
    relative_to_alone: float | None = None  # the RMSE at step 1, over that of a twin that shares nothing
    # The learning curve. Entry i is the relative RMSE at step 1 over the rows from number 2^(i/2) to 2^((i+1)/2).
    curve: np.ndarray | None = None
    helpers: Mapping[str, float] = field(default_factory=dict)  # the share of squared error that their signals remove
    is_total: bool = False  # the sum of other sites, which is left out of their averages and rankings
    groups: Mapping[str, str] = field(default_factory=dict)  # by column. The total of all sites has none
    left_out: Mapping[str, int] = field(default_factory=dict)  # a total's silent sites, with the last tick of each
    is_new: bool = False  # with no reading yet, so that its past is empty and its forecast is its group's
    sums: Sums | None = None
    backtest: Backtest | None = None
    suspect: int = 0  # readings that were left out of the scores
    skipped: int = 0  # first ticks that --score-from left out of them
    is_silent: bool = False  # whether its readings have stopped, so that `coming` is out of date
    unplanned: Mapping[str, int] = field(default_factory=dict)  # the steps given, of known covariates with too few
    earlier: Mapping[int, Past] = field(default_factory=dict)  # around older incidents, each by its last tick

    def __post_init__(self) -> None:
        if not len(self.past.actual):  # a chart starts from the cutoff
            unknown = np.full(1, np.nan)
            band = Band(unknown, unknown, unknown) if self.is_drawn else None
            object.__setattr__(self, "past", Past(unknown, band, band))

    @property
    def is_drawn(self) -> bool:
        return self.past.near is not None

    def for_ranking(self, run: "Run") -> Self:
        """Less what only a row of the table or a chart needs, which is most of its memory."""
        own = self.scores
        scores = Scores(
            _UNUSED, own.mae, _UNUSED, own.coverage, own.relative_rmse, recent_relative_rmse=own.recent_relative_rmse
        )
        backtest = self.backtest if run.compare else None
        return replace(self, past=_NO_PAST, coming=_NO_BAND, scores=scores, quantiles={}, backtest=backtest)

    def belongs_to(self, total: "Site") -> bool:
        return not self.is_total and total.groups.items() <= self.groups.items()


@dataclass(frozen=True)
class Alert:
    """A row of alerts.csv."""

    site: str
    tick: int
    kind: AlertKind
    actual: float
    forecast: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Run:
    target: str | None  # None where each site is a column of its own
    calendar: Calendar
    level: float  # of the bands, such as 0.9
    horizon: int
    seasons: Sequence[int] = ()
    trainer: str = "ekf"
    graph: str = "none"  # the shape's name, or "edges" where the user listed them
    edges: Sequence[tuple[str, str]] = ()  # between sites, by name, each once
    live: bool = False
    made: datetime | None = None  # when a live page's figures were taken
    compare: str | None = None  # the column of the forecast in use
    foundation: str | None = None


@dataclass(frozen=True)
class Content:
    run: Run
    sites: Sequence[Site]  # each with a reading. There may be none yet
    alerts: Sequence[Alert] | None = None  # in any order. None where nothing looked for them
    episodes: "Sequence[Episode] | None" = None  # likewise
    backtest: Backtest | None = None  # over all sites but the totals
    waiting: Sequence[str] = ()  # live sites that have sent a row, and have no forecast yet
    unlisted: int = 0  # live sites that are left out, for want of memory
    asked_for: str | None = None  # the site that a live page must draw
