"""The site `total`: the sum of the other sites' forecasts.

A site counts from its first reading until the others have gone on without it for a horizon or a season, whichever is
longer. While it has no reading, it counts with the forecast from its last one. So the total never depends on whether a
site will come back, and a night's file may end anywhere.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
import numpy as np

from flockcast.batch.sites import Stretch
from flockcast.batch.windows import window
from flockcast.core import calibration
from flockcast.core.blocks import FORECAST, LOWER, UPPER, VERDICT, Issued
from flockcast.core.design import Design
from flockcast.core.outputs import Outputs
from flockcast.core.scores import Scores
from flockcast.core.sites import Rows
from flockcast.core.sum_calibration import SUM, Spreader
from flockcast.sharing.messages import NEVER
from flockcast.storage import Tree

TOTAL = "total"
QUORUM = 0.8  # of the sites that count, which must have a reading for the total's error to be learnt from
TOGETHER = 0.5  # the correlation of the sites' errors that the band starts from


class Held(NamedTuple):
    """What a site forecast at its last reading."""

    tick: int
    missed: int  # ticks since, at which another site had one
    bands: np.ndarray  # by FORECAST, LOWER and UPPER, and by step


class Total:
    def __init__(self, design: Design) -> None:
        self.horizon, self._season = design.horizon, min(design.seasons, default=1)
        self.tick = NEVER  # the last cutoff
        self.held: dict[str, Held] = {}
        self.spreader = Spreader(design.horizon, design.seasons)
        self.scores = Scores(design.horizon, design.seasons)
        self.scores.store.add([TOTAL])

    def hold(self, name: str, tick: int, bands: np.ndarray) -> None:
        """Take a site's latest forecast, which came late or was made again."""
        held = self.held.get(name)
        missed = held.missed if held and held.tick == tick else self.tick - tick
        self.held[name] = Held(tick, missed, bands[: UPPER + 1].copy())

    def counted(self) -> dict[str, np.ndarray]:
        """The sites in the latest forecast, and which of a site's steps stands for each of the total's."""
        held = {name: self.held[name] for name in sorted(self.held) if self.held[name].missed <= self._patience}
        return {name: self._within(self.tick - own.tick + np.arange(self.horizon)) for name, own in held.items()}

    def latest(self, outputs: Outputs) -> np.ndarray | None:
        """Bands from the last cutoff, if any site counts."""
        if not (held := [self.held[name] for name in self.counted()]):
            return None
        ages = self.tick - np.array([[own.tick for own in held]])
        sums = self._sums(np.array([[own.bands for own in held]]), ages, np.ones(ages.shape, bool), outputs)
        return self.spreader.ask(self.tick, sums, outputs)

    def add(
        self, through: int, stretches: Mapping[str, Stretch], rows: Mapping[str, Rows], outputs: Outputs
    ) -> Stretch | None:
        """Go on to the cutoff `through`, with what the sites forecast since the last call. It returns the sum."""
        self._hold_late(stretches)
        first = min(own.start for own in rows.values()) if self.tick == NEVER else self.tick + 1
        if (count := through + 1 - first) <= 0:
            return None
        names = sorted(self.held.keys() | rows.keys())
        nothing = Held(first, self._patience + 1, np.zeros((UPPER + 1, self.horizon)))
        held = [self.held.get(name, nothing) for name in names]
        readings = np.full((count + self.horizon, len(names)), np.nan)
        bands = np.zeros((1 + count, len(names), UPPER + 1, self.horizon))  # the held ones, and then by cutoff
        for site, name in enumerate(names):
            bands[0, site] = held[site].bands
            if own := rows.get(name):
                readings[:, site] = window(own.readings, first - own.start, len(readings))
            if stretch := stretches.get(name):
                bands[1:, site] = window(stretch.bands[: UPPER + 1].swapaxes(0, 1), first - stretch.start, count)

        present = ~np.isnan(readings)
        rounds = present.any(axis=1).cumsum()[:, None]
        missed = rounds - _carried(rounds, present, [-own.missed for own in held])
        counts = missed <= self._patience
        actual = _sum(readings, counts)

        present, counts, ticks = present[:count], counts[:count], np.arange(first, through + 1)[:, None]
        heard = _carried(ticks, present, [own.tick if own is not nothing else first - 1 for own in held])
        bands, ages = bands[np.maximum(heard + 1 - first, 0), np.arange(len(names))], ticks - heard
        expected = np.take_along_axis(bands[:, :, FORECAST], self._within(ages - 1)[..., None], axis=2)[..., 0]
        completed = _sum(np.where(present, readings[:count], expected), counts)
        completed[present.sum(axis=1) < QUORUM * counts.sum(axis=1)] = np.nan
        issued = self.spreader.observe(first, completed, self._sums(bands, ages, counts, outputs), outputs)
        self.scores.add(TOTAL, actual[:count], Issued(issued, np.full(count, np.nan), np.empty(0, VERDICT)))

        self.tick = through
        for site, name in enumerate(names):
            if name in self.held or present[:, site].any():
                self.held[name] = Held(int(heard[-1, site]), int(missed[count - 1, site]), bands[-1, site].copy())
        return Stretch(first, issued, actual)

    def to_tree(self) -> Tree:
        scores = self.scores.site_tree(TOTAL)
        return {"tick": self.tick, "held": self.held, "spreader": self.spreader.to_tree(), "scores": scores}

    @classmethod
    def from_tree(cls, tree: Tree, design: Design) -> Self:
        """It may have been saved with a shorter horizon. Then each site's forecast must be held anew."""
        total = cls(design)
        total.tick = msgspec.convert(tree["tick"], int)
        total.held = {name: Held(*held) for name, held in tree["held"].items()}
        total.spreader.restore(tree["spreader"])
        total.scores.restore(TOTAL, tree["scores"])
        return total

    @property
    def _patience(self) -> int:
        return max(self.horizon, self._season, 3)

    def _within(self, steps: np.ndarray) -> np.ndarray:
        """Steps from 0. Past the horizon, a forecast repeats its last season, or else its last step."""
        period = self._season if self._season <= self.horizon else 1
        return np.where(steps < self.horizon, steps, self.horizon - period + (steps - self.horizon) % period)

    def _hold_late(self, stretches: Mapping[str, Stretch]) -> None:
        for name, (start, bands, readings) in stretches.items():
            late = np.flatnonzero(~np.isnan(readings[: min(max(self.tick + 1 - start, 0), bands.shape[1])]))
            if len(late):
                self.hold(name, start + int(late[-1]), bands[:, late[-1]])

    def _sums(self, bands: np.ndarray, ages: np.ndarray, counts: np.ndarray, outputs: Outputs) -> np.ndarray:
        """SUM, by cutoff and step. The arguments are by cutoff and site, and `ages` are those of `bands`."""
        steps = ages[..., None] + np.arange(self.horizon)
        bands, counts = np.take_along_axis(bands, self._within(steps)[:, :, None], axis=3), counts[..., None]
        deviations = (bands[:, :, UPPER] - bands[:, :, LOWER]) / (2 * calibration.normal([(1 + outputs.level) / 2]))
        deviations *= np.sqrt(np.maximum((steps + 1) / self.horizon, 1))

        sums, sites = np.empty((len(bands), self.horizon), SUM), counts.sum(axis=1)
        sums["forecast"] = _sum(bands[:, :, FORECAST], counts)
        variance = TOGETHER * _sum(deviations, counts) ** 2 + (1 - TOGETHER) * _sum(deviations**2, counts)
        sums["deviation"] = np.sqrt(variance)
        floor = np.where(_sum(bands[:, :, LOWER] < 0, counts), -np.inf, 0.0)
        sums["minimum"] = floor if outputs.minimum is None else sites * outputs.minimum
        sums["maximum"] = np.inf if outputs.maximum is None else sites * outputs.maximum
        return sums


def _carried(values: np.ndarray, present: np.ndarray, before: list[int]) -> np.ndarray:
    """By tick and site: the rising value of the site's last tick with a reading, or `before` until it has one."""
    return np.maximum.accumulate(np.where(present, values, before), axis=0)


def _sum(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Over the sites that count. It adds them in order, so that those that have yet to join change no digit."""
    return np.where(counts, values, 0.0).cumsum(axis=1)[:, -1]
