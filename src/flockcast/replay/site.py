"""A site in a replay, and a shard of them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from flockcast import limits
from flockcast.models.forecaster import Forecaster
from flockcast.replay.scores import Scores
from flockcast.runtimes.lockstep import Shard
from flockcast.sharing.post import Letter
from flockcast.storage import Tree
from flockcast.tables import Series

# Some of a site's forecasts: the first cutoff, the bands, and the readings from there to a horizon past the last.
Stretch = tuple[int, np.ndarray, np.ndarray]


@dataclass
class Site:
    """Its model, the rows that it has yet to learn, and its scores. `alone` is a twin that shares nothing."""

    model: Forecaster
    alone: Forecaster | None
    start: int = 0  # the tick of rows[0]
    rows: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    def __post_init__(self) -> None:
        self.horizon, seasons = self.model.settings.horizon, self.model.front.seasons
        self.scores = Scores(self.horizon, int(seasons[0]) if len(seasons) else 1)
        self._bands: list[np.ndarray] = []  # since the last drain
        self._done = 0

    @property
    def left(self) -> int:
        return max(len(self.rows) - self.horizon, 0)

    @property
    def latest(self) -> np.ndarray:
        return self.scores.issued[-1, :3]

    def feed(self, series: Series) -> int:
        """Take the rows from after the last cutoff to the last reading. Returns how many readings were too old."""
        readings = series.start + np.flatnonzero(~np.isnan(series.y))
        old = 0 if self.model.tick is None else int(np.sum(readings <= self.model.tick))
        if old < len(readings):
            self.start = int(readings[0]) if self.model.tick is None else self.model.tick + 1
            limits.check("the gap in steps since the saved state", series.start - self.start, limits.GAP)
            self.rows = self.model.rows(
                self.start, int(readings[-1]) + 1 - self.start, series.start, series.y, series.covariates
            )
        return old

    def learn(self, through: int) -> None:
        count = min(through + 1 - self.start, self.left)
        self._bands += self._run(self.model, self._done, count)
        self._done = max(self._done, count)

    def revise(self, round: int) -> None:
        """Make the forecast from `round` again, now that the round's sharing is over."""
        if self._done and self.model.tick == round:
            self._bands[-1][:, -1:] = self.model.front.run(self.model.lanes, round, self.rows[self._done - 1 :], 0)

    def drain(self) -> Stretch | None:
        """Score the forecasts made so far, and hand them over."""
        if not (done := self._done):
            return None
        bands, start, rows, lonely = np.concatenate(self._bands, axis=1), self.start, self.rows, np.full(done, np.nan)
        if self.alone:
            lonely = np.concatenate(self._run(self.alone, 0, done), axis=1)[0, :, 0]
        self.scores.add(rows[:done, 1], bands, lonely)
        self.start, self.rows, self._bands, self._done = start + done, rows[done:], [], 0
        return start, bands, rows[: done + self.horizon, 1]

    def to_tree(self) -> Tree:
        """Without the rows, which are the user's to keep."""
        return {
            "model": self.model.to_tree(),
            "alone": self.alone and self.alone.to_tree(),
            "scores": self.scores.state(),
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        alone = tree["alone"] and Forecaster.from_tree(tree["alone"])
        site = cls(Forecaster.from_tree(tree["model"]), alone)
        site.scores.restore(tree["scores"])
        return site

    def _run(self, model: Forecaster, first: int, end: int) -> list[np.ndarray]:
        front = model.front
        return [
            front.run(model.lanes, self.start + row, self.rows[row:], min(front.block, end - row))
            for row in range(first, end, front.block)
        ]


class Sites(Shard):
    def __init__(self, sites: dict[str, Site]) -> None:
        super().__init__({name: site.model for name, site in sites.items()})
        self._sites = sites
        self._opened: int | None = None

    def open(self, round: int) -> tuple[list[Letter], bool]:
        self._opened = round
        return super().open(round)

    def learn(self, through: int) -> None:
        for name, site in self._sites.items():
            self.catch_up(name)
            if self._opened is not None:
                site.revise(self._opened)
            site.learn(through)
        self._opened = None

    def drain(self, through: int) -> dict[str, Stretch]:
        self.learn(through)
        return {name: stretch for name, site in self._sites.items() if (stretch := site.drain())}

    def sites(self) -> dict[str, Site]:
        return self._sites
