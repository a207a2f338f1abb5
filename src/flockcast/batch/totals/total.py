"""The site `total`, which is the sum of the other sites' forecasts, and a total for each group.

A site counts from its first reading until the others have gone on without it for a horizon or a season, whichever is
longer. While it has no reading, it counts with the forecast from its last one. So a total never depends on whether a
site will come back, and a night's file may end anywhere. A site counts in all of its totals or in none, so they add up.
Each forecast is scored on the sites that it counted.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.replay.windows import window
from flockcast.batch.totals import shares
from flockcast.batch.totals.total_bands import Spreader
from flockcast.model.design import Design
from flockcast.model.panels import FORECAST, GREATEST, LEAST, LOWER, UPPER, VERDICT
from flockcast.model.rows import Rows
from flockcast.model.stages.censoring import median_above
from flockcast.options.model import Outputs
from flockcast.readings.fleet_clock import NEVER, Runs
from flockcast.storage import Tree

TOTAL = "total"


def total_of(column: str, value: str) -> str:
    return f"{TOTAL}/{column}={value}"


def memberships(names: Sequence[str], groups: Mapping[str, Mapping[str, str]]) -> dict[str, list[str]]:
    """The sites of each total."""
    members: dict[str, list[str]] = {}
    for name in names:
        for column, value in groups.get(name, {}).items():
            members.setdefault(total_of(column, value), []).append(name)
    return {TOTAL: list(names), **dict(sorted(members.items()))}


class Held(NamedTuple):
    """What a site forecast at its last reading."""

    tick: int
    missed: int  # ticks since, at which another site had one
    bands: np.ndarray  # by FORECAST, LOWER and UPPER, and by step
    bounds: np.ndarray | None = None  # by LEAST and GREATEST, and by step


class Top(NamedTuple):
    """What the sites of some blocks give a total at the last cutoff."""

    share: np.ndarray  # as floats
    left_out: dict[str, int]
    items: np.ndarray | None  # the bands of its new items together,
    item_sums: np.ndarray | None  # and of their sums
    parts: dict[str, np.ndarray]  # of its forecast, if they were asked for
    paths: np.ndarray | None  # likewise


class _Terms(NamedTuple):
    """What the sites add to a total's forecast, by cutoff, site and step."""

    forecast: np.ndarray
    deviation: np.ndarray
    negative: np.ndarray  # whether the band goes below zero
    bounds: np.ndarray  # with LEAST and GREATEST before the step, or neither


class _Observed(NamedTuple):
    """By tick and site."""

    readings: np.ndarray  # these go on for a horizon past the last cutoff
    completed: np.ndarray  # with a suspect or a censored reading replaced by what was likely
    suspect: np.ndarray
    censored: np.ndarray
    compared: np.ndarray


class Totals:
    def __init__(self, design: Design) -> None:
        self.horizon, self._seasons = design.horizon, design.seasons
        self.tick = NEVER  # the last cutoff
        self.members: dict[str, list[str]] = {}  # the sites of each total
        self.held: dict[str, Held] = {}
        self._counted: dict[str, np.ndarray] = {}  # whether each site did, at a horizon of last cutoffs
        self.spreaders: dict[str, Spreader] = {}  # of the totals that have begun
        self.tops: dict[str, Top] = {}  # of the totals whose sites are in blocks

    def hold(self, name: str, tick: int, bands: np.ndarray, bounds: np.ndarray | None) -> None:
        """Take a site's latest forecast, which came late or was made again."""
        held = self.held.get(name)
        missed = held.missed if held and held.tick == tick else self.tick - tick
        self.held[name] = Held(tick, missed, bands[: UPPER + 1].copy(), None if bounds is None else bounds.copy())

    def counted(self, total: str) -> dict[str, np.ndarray]:
        """The sites in a total's latest forecast, and which of a site's steps stands for each of the total's."""
        held = {name: self.held[name] for name in self.members[total] if name in self.held}
        steps = np.arange(self.horizon)
        return {
            name: self._within(self.tick - own.tick + steps)
            for name, own in held.items()
            if own.missed <= self._patience
        }

    def left_out(self, total: str) -> dict[str, int]:
        """The sites that have been silent too long to count, with the tick of each one's last reading."""
        held = {name: self.held[name] for name in self.members[total] if name in self.held}
        return {name: own.tick for name, own in held.items() if own.missed > self._patience}

    def latest(self, total: str, outputs: Outputs) -> tuple[np.ndarray, np.ndarray | None] | None:
        """Bands from the last cutoff and their bounds, if any site counts."""
        if not (share := self.last_share(total, outputs))["sites"][0]:
            return None
        sums = shares.sums(share, outputs)
        return self._spreader(total).ask(self.tick, sums, outputs), shares.bounds(sums[0], outputs)

    def last_share(self, total: str, outputs: Outputs) -> np.ndarray:
        if not (held := [self.held[name] for name in self.counted(total)]):
            return shares.blank(1, self.horizon)
        ages = self.tick - np.array([[own.tick for own in held]])
        terms = self._terms(np.array([[_stacked(own.bands, own.bounds, outputs) for own in held]]), ages, outputs)
        return _of_forecasts(terms, np.ones(ages.shape, bool), 1)

    def count_members(self, names: Sequence[str], groups: Mapping[str, Mapping[str, str]]) -> None:
        self.members = memberships(names, groups)

    def observe(self, found: Mapping[str, np.ndarray], outputs: Outputs) -> dict[str, Stretch]:
        """The totals of the shares that `advance` has just given, from the cutoff at which each has begun."""
        totals = {}
        for total, share in found.items():
            if (begun := (share["sites"][: -self.horizon] > 0) | (total in self.spreaders)).any():
                totals[total] = shares.total(share[begun.argmax() :], self.tick, self._spreader(total), outputs)
        return totals

    def advance(
        self,
        through: int,
        stretches: Mapping[str, Stretch],
        rows: Mapping[str, Rows],
        outputs: Outputs,
        heard: Runs | None = None,
    ) -> dict[str, np.ndarray]:
        """Go on to the cutoff `through`, with what the sites forecast since the last call. Returns their shares.

        Where these sites are one block, `heard` has the ticks at which any block has a reading.
        """
        self._hold_late(stretches)
        first = min(own.start for own in rows.values()) if self.tick == NEVER else self.tick + 1
        if (count := through + 1 - first) <= 0:
            return {}
        if not (names := sorted(self.held.keys() | rows.keys())):
            self.tick = through
            return {}
        nothing = Held(first - 1, self._patience + 1, np.zeros((UPPER + 1, self.horizon)))
        held = [self.held.get(name, nothing) for name in names]
        observed = self._observed(names, range(first, through + 1), stretches, rows, outputs)
        bands = np.zeros((1 + count, len(names), *_stacked(nothing.bands, None, outputs).shape))
        for site, name in enumerate(names):  # the held ones, and then by cutoff
            bands[0, site] = _stacked(held[site].bands, held[site].bounds, outputs)
            if stretch := stretches.get(name):
                made = _stacked(stretch.bands, stretch.bounds, outputs)
                bands[1:, site] = window(made.swapaxes(0, 1), first - stretch.start, count)

        present = ~np.isnan(observed.readings)
        is_heard = present.any(axis=1) | (heard.have(first + np.arange(len(present))) if heard else False)
        rounds = is_heard.cumsum()[:, None]
        missed = rounds - _carried(rounds, present, [-own.missed for own in held])
        counts = missed <= self._patience
        present, ticks = present[:count], np.arange(first, through + 1)[:, None]
        last_read = _carried(ticks, present, [own.tick for own in held])
        bands, ages = bands[np.maximum(last_read + 1 - first, 0), np.arange(len(names))], ticks - last_read
        expected = np.take_along_axis(bands[:, :, FORECAST], self._within(ages - 1)[..., None], axis=2)[..., 0]
        observed.completed[~present] = expected[~present]
        before = [self._counted_before(name, own) for name, own in zip(names, held, strict=True)]
        history = np.concatenate([np.transpose(before), counts[:count]])
        counted = sliding_window_view(history, self.horizon, axis=0)[:count, :, ::-1]

        terms, found, places = self._terms(bands, ages, outputs), {}, {name: at for at, name in enumerate(names)}
        for total, members in self.members.items():
            if own := [places[name] for name in members if name in places]:
                own_terms = _Terms(*(each[:, own] for each in terms))
                own_observed = _Observed(*(each[:, own] for each in observed))
                found[total] = _share(own_terms, own_observed, counts[:, own], counted[:, own])

        self.tick = through
        for site, name in enumerate(names):
            if name in self.held or present[:, site].any():
                made, bounds = np.split(bands[-1, site].copy(), [UPPER + 1])
                tick, since = int(last_read[-1, site]), int(missed[count - 1, site])
                self.held[name] = Held(tick, since, made, bounds if len(bounds) else None)
                self._counted[name] = history[count:, site].copy()
        return found

    def to_tree(self) -> Tree:
        spreaders = {total: spreader.to_tree() for total, spreader in self.spreaders.items()}
        return {
            "tick": self.tick,
            "held": self.held,
            "counted": {name: self._counted[name] for name in self.held if name in self._counted},
            "spreaders": spreaders,
        }

    @classmethod
    def from_tree(cls, tree: Tree, design: Design) -> Self:
        """It may have been saved with a shorter horizon. Then each site's forecast must be held anew."""
        totals = cls(design)
        totals.tick = msgspec.convert(tree["tick"], int)
        totals.held = {name: Held(*held) for name, held in tree["held"].items()}
        totals._counted = dict(tree.get("counted", {}))
        for total, saved in ({TOTAL: tree["spreader"]} if "spreader" in tree else tree["spreaders"]).items():
            totals._spreader(total).restore(saved)
        return totals

    @property
    def _patience(self) -> int:
        return max(self.horizon, min(self._seasons, default=1), 3)

    def _counted_before(self, name: str, held: Held) -> np.ndarray:
        """Where that was not kept, as it does now."""
        kept = self._counted.get(name) if name in self.held else None
        if kept is None or len(kept) != self.horizon:
            return np.full(self.horizon, held.missed <= self._patience)
        return kept

    def _spreader(self, total: str) -> Spreader:
        if total not in self.spreaders:
            self.spreaders[total] = Spreader(self.horizon, self._seasons)
        return self.spreaders[total]

    def _within(self, steps: np.ndarray) -> np.ndarray:
        """Steps from 0. Past the horizon, a forecast repeats its last season, or else its last step."""
        season = min(self._seasons, default=1)
        period = season if season <= self.horizon else 1
        return np.where(steps < self.horizon, steps, self.horizon - period + (steps - self.horizon) % period)

    def _hold_late(self, stretches: Mapping[str, Stretch]) -> None:
        for name, stretch in stretches.items():
            late = np.flatnonzero(
                ~np.isnan(stretch.readings[: np.clip(self.tick + 1 - stretch.start, 0, stretch.cutoffs)])
            )
            if len(late):
                tick = stretch.start + int(late[-1])
                self.hold(name, tick, stretch.bands[:, late[-1]], stretch.bounds_at(tick))

    def _observed(
        self,
        names: list[str],
        ticks: range,
        stretches: Mapping[str, Stretch],
        rows: Mapping[str, Rows],
        outputs: Outputs,
    ) -> _Observed:
        readings = np.full((len(ticks) + self.horizon, len(names)), np.nan)
        shape = len(ticks), len(names)
        verdicts, censored, compared = np.zeros(shape, VERDICT), np.zeros(shape, bool), np.full(shape, np.nan)
        for site, name in enumerate(names):
            if own := rows.get(name):
                readings[:, site] = window(own.readings, ticks.start - own.start, len(readings))
            if (stretch := stretches.get(name)) and stretch.end >= ticks.start:
                late = max(ticks.start - stretch.start, 0)
                span = slice(stretch.start + late - ticks.start, stretch.end + 1 - ticks.start)
                verdicts[span, site], censored[span, site] = stretch.verdicts[late:], stretch.censored[late:]
                if stretch.compared is not None:
                    compared[span, site] = stretch.compared[late : stretch.cutoffs]
        suspect = verdicts["suspect"] != 0
        completed = np.where(suspect, verdicts["forecast"], readings[: len(ticks)])
        completed[censored] = median_above(completed[censored], verdicts[censored], outputs.deviations)
        return _Observed(readings, completed, suspect, censored, compared)

    def _terms(self, bands: np.ndarray, ages: np.ndarray, outputs: Outputs) -> _Terms:
        """The arguments are by cutoff and site, and `ages` are those of `bands`."""
        steps = ages[..., None] + np.arange(self.horizon)
        bands = np.take_along_axis(bands, self._within(steps)[:, :, None], axis=3) if ages.any() else bands
        deviation = (bands[:, :, UPPER] - bands[:, :, LOWER]) / (2 * outputs.deviations)
        deviation *= np.sqrt(np.maximum((steps + 1) / self.horizon, 1))
        return _Terms(bands[:, :, FORECAST], deviation, bands[:, :, LOWER] < 0, bands[:, :, UPPER + 1 :])


def _of_forecasts(terms: _Terms, counts: np.ndarray, ticks: int) -> np.ndarray:
    """A share of so many ticks, with only the forecasts filled in. `counts` is by cutoff and site."""
    share = shares.blank(ticks, terms.forecast.shape[2])
    own, by_step = share[: len(counts)], counts[..., None]
    own["sites"] = counts.sum(axis=1)
    own["forecast"] = _sum(terms.forecast, by_step)
    own["deviation"] = _sum(terms.deviation, by_step)
    own["variance"] = _sum(terms.deviation**2, by_step)
    own["negative"] = (terms.negative & by_step).sum(axis=1)
    if terms.bounds.size:
        own["least"], own["greatest"] = (_sum(terms.bounds[:, :, side], by_step) for side in (LEAST, GREATEST))
    return share


def _share(terms: _Terms, observed: _Observed, counts: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """`counts` is by tick and site. `counted` is also by step: whether the site counted so many ticks before."""
    count, is_read = len(terms.forecast), counts & ~np.isnan(observed.readings)
    share = _of_forecasts(terms, counts[:count], len(counts))
    share["sites"] = counts.sum(axis=1)
    share["read"] = is_read.sum(axis=1)
    share["actual"] = _sum(observed.readings, is_read)

    own, is_trusted = share[:count], is_read[:count] & ~observed.suspect
    is_usable = is_trusted & ~observed.censored
    their_errors = np.where(is_usable, observed.compared - observed.completed, 0.0)  # none at a site that stands in
    own["trusted"] = is_trusted.sum(axis=1)
    own["usable"] = is_usable.sum(axis=1)
    own["completed"] = _sum(observed.completed, counts[:count])
    own["scored"] = (counted & is_usable[..., None]).sum(axis=1)
    own["outcome"] = _sum(observed.completed[..., None], counted)
    own["their_error"] = _sum(their_errors[..., None], counted)
    return share


def _stacked(bands: np.ndarray, bounds: np.ndarray | None, outputs: Outputs) -> np.ndarray:
    """FORECAST, LOWER and UPPER, and then any bounds. A forecast that was held without them has the numbers."""
    if not outputs.is_bounded:
        return bands[: UPPER + 1]
    if bounds is None:
        bounds = np.multiply.outer(outputs.bounds, np.ones(bands.shape[1:]))
    return np.concatenate([bands[: UPPER + 1], bounds])


def _carried(values: np.ndarray, present: np.ndarray, before: list[int]) -> np.ndarray:
    """By tick and site: the rising value of the site's last tick with a reading, or `before` until it has one."""
    return np.maximum.accumulate(np.where(present, values, before), axis=0)


def _sum(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Over the sites that count. It adds them in order, so that those that have yet to join change no digit."""
    return np.where(counts, values, 0.0).cumsum(axis=1)[:, -1]
