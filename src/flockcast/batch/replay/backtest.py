"""The figures of the rows of forecasts.csv, gathered as they stream past, from night to night.

A forecast is tallied under the time that it is for, and waits as it was written if that reading has yet to come. A
time's tally counts once its reading has been screened. Those of suspect readings are kept apart, since the next
reading may show them to have been true.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.writing.output import Forecasts
from flockcast.storage import Tree

Figures = dict[str, float | dict[str, float | None] | None]

# The rows of a tally. A pinball loss for each quantile follows them.
COUNT, ERROR, ABSOLUTE, SQUARE, COVERED, ACTUAL, SUSPECTS = range(7)
# These are only of the forecasts for times at which the compared forecast has a value.
PAIRS, OUR_ABSOLUTE, OUR_SQUARE, THEIR_ABSOLUTE, THEIR_SQUARE, PINBALL = range(7, 13)


class Waiting(NamedTuple):
    """One site's forecasts whose readings have yet to come."""

    ticks: np.ndarray  # that they are for
    steps: np.ndarray
    bands: np.ndarray  # by forecast and band

    def take(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*(part[chosen] for part in self))


class Basis(NamedTuple):
    """What the figures are of. With another horizon or other quantiles, a new forecasts.csv starts, and so do they."""

    horizon: int
    levels: Sequence[float]
    compare: str | None


class Backtest:
    def __init__(self, sites: Sequence[str], others: Sequence[str], basis: Basis, saved: Tree) -> None:
        """`others` are the totals and the new items, which are no part of `overall`."""
        self._sites, self._basis = len(sites), basis
        self._places = {name: place for place, name in enumerate([*sites, *others])}
        self._sums = np.zeros((PINBALL + len(basis.levels), len(self._places)))
        self._doubted = np.zeros_like(self._sums)  # of the suspect readings that came last,
        self._runs = np.zeros(len(self._places), int)  # and how many those are
        self._coming = np.zeros((*self._sums.shape, basis.horizon))  # the tallies of the ticks after the last one added
        self._waiting: dict[str, Waiting] = {}
        self._compared = dict.fromkeys(self._places, basis.compare)  # the column that each one's pairs are of
        for name in saved.keys() & self._places.keys():
            self._restore(name, *saved[name])

    def add(
        self,
        ticks: range,
        stretches: Mapping[str, Stretch],
        written: Forecasts,
        passed: Mapping[str, int],
        ends: Mapping[str, int],
    ) -> None:
        """Go through `ticks`, which follow the last call's. The stretches lie within them.

        Earlier nights have `passed` each up to a tick. A forecast waits if it is for a time after its site's `ends`.
        """
        if not (len(written) or self._coming[COUNT].any() or self._waiting or self._runs.any()):
            return
        tallies = np.concatenate([self._coming, np.zeros((*self._sums.shape, len(ticks)))], axis=2)
        self._add_written(written, stretches, ends, ticks.start, tallies)
        self._add_waiting(stretches, ticks.start, tallies)
        self._coming = tallies[..., len(ticks) :]
        kept = np.zeros((len(self._places), len(ticks)))
        for name, stretch in stretches.items():
            place, span = self._places[name], slice(stretch.start - ticks.start, stretch.end + 1 - ticks.start)
            own = tallies[:, place, span]
            own[:, stretch.censored] = 0
            self._screen(place, stretch, own, max(passed[name] + 1 - stretch.start, 0))
            kept[place, span] = stretch.verdicts["suspect"] == 0
        self._sums += np.einsum("fst,st->fs", tallies[..., : len(ticks)], kept)

    def figures(self, names: Sequence[str]) -> dict[str, Figures | dict[str, Figures]]:
        sums = self._with_doubted()
        return {
            "overall": self.of_tally(self.overall()),
            "sites": {name: self.of_tally(sums[:, self._places[name]]) for name in names},
        }

    def overall(self) -> np.ndarray:
        """The tally of all the sites."""
        return self._with_doubted()[:, : self._sites].sum(axis=1)

    def to_tree(self) -> Tree:
        """By site, for those that have had a forecast."""
        tree = {}
        for name, place in self._places.items():
            if name in self._waiting or self._sums[:, place].any():
                basis = self._basis._replace(compare=self._compared.get(name))
                tallies = np.stack([self._sums[:, place], self._doubted[:, place]])
                tree[name] = basis, tallies, self._runs[place], self._waiting.get(name)
        return tree

    def _restore(self, name: str, basis: Sequence[Any], tallies: np.ndarray, run: int, waiting: Any) -> None:
        (horizon, levels, compare), place = basis, self._places[name]
        if (horizon, list(levels)) != (self._basis.horizon, list(self._basis.levels)):
            return
        self._sums[:, place], self._doubted[:, place], self._runs[place] = *tallies, run
        if waiting:
            self._waiting[name] = Waiting(*waiting)
        if self._basis.compare is None:  # a night without the column leaves its figures as they were
            self._compared[name] = compare
        elif self._basis.compare != compare:
            self._sums[PAIRS:PINBALL, place] = self._doubted[PAIRS:PINBALL, place] = 0.0

    def _add_written(
        self,
        written: Forecasts,
        stretches: Mapping[str, Stretch],
        ends: Mapping[str, int],
        first: int,
        tallies: np.ndarray,
    ) -> None:
        if not len(written):
            return
        actual, *bands = written.values.values()
        ticks = written.cutoff[:, None] + written.steps
        last = ticks.max()
        waits = ticks > np.array([ends.get(name, last) for name in written.names])[written.site, None]
        entries, steps = np.nonzero(waits)
        order = np.argsort(written.site[entries], kind="stable")
        entries, steps = entries[order], steps[order]
        fresh = Waiting(
            ticks[entries, steps], written.steps[steps], np.stack([own[entries, steps] for own in bands], 1)
        )
        sites, starts = np.unique(written.site[entries], return_index=True)
        for site, start, stop in zip(sites, starts, [*starts[1:], len(entries)], strict=False):
            name, new = written.names[site], fresh.take(slice(start, stop))
            parts = zip(self._waiting[name], new, strict=True) if name in self._waiting else zip(new)
            self._waiting[name] = Waiting(*map(np.concatenate, parts))

        known, theirs = np.isfinite(actual) & ~waits, None
        places = np.array([self._places[name] for name in written.names])[written.site]
        if self._basis.compare:
            compared = np.full(tallies.shape[1:], np.nan)
            for name, own in stretches.items():
                if own.compared is not None:
                    compared[self._places[name], own.start - first :][: len(own.compared)] = own.compared
            theirs = (compared[places[:, None], ticks - first] - actual)[known]
        cells = (places[:, None] * tallies.shape[2] + ticks - first)[known]
        self._tally(tallies, cells, actual[known], [own[known] for own in bands], theirs)

    def _add_waiting(self, stretches: Mapping[str, Stretch], first: int, tallies: np.ndarray) -> None:
        found = []
        for name in filter(self._waiting.__contains__, stretches):
            stretch, waiting = stretches[name], self._waiting[name]
            if not (has_come := waiting.ticks <= stretch.end).any():
                continue
            self._waiting[name] = waiting.take(~has_come)
            ticks, steps, bands = waiting.take(has_come & (waiting.ticks >= stretch.start))
            actual, theirs = stretch.outcomes(ticks - stretch.start, steps)
            found.append((self._places[name] * tallies.shape[2] + ticks - first, actual, bands, theirs))
        if found:
            cells, actual, bands, theirs = map(np.concatenate, zip(*found, strict=True))
            known = np.isfinite(actual)
            self._tally(tallies, cells[known], actual[known], list(bands[known].T), theirs[known])

    def _tally(
        self,
        tallies: np.ndarray,
        cells: np.ndarray,
        actual: np.ndarray,
        bands: Sequence[np.ndarray],
        theirs: np.ndarray | None,
    ) -> None:
        """`theirs` are the compared forecast's errors, so its value for a time counts once for each of ours."""
        forecast, lower, upper, *quantiles = bands
        error = forecast - actual
        terms = {
            COUNT: None,
            ERROR: error,
            ABSOLUTE: np.abs(error),
            SQUARE: error**2,
            COVERED: (lower <= actual) & (actual <= upper),
            ACTUAL: np.abs(actual),
        }
        for number, (level, quantile) in enumerate(zip(self._basis.levels, quantiles, strict=True)):
            terms[PINBALL + number] = (actual - quantile) * (level - (actual < quantile))
        if theirs is not None:
            is_paired = np.isfinite(theirs)
            ours, theirs = np.where(is_paired, error, 0.0), np.where(is_paired, theirs, 0.0)
            terms |= {PAIRS: is_paired, OUR_ABSOLUTE: np.abs(ours), OUR_SQUARE: ours**2}
            terms |= {THEIR_ABSOLUTE: np.abs(theirs), THEIR_SQUARE: theirs**2}
        for row, term in terms.items():
            tallies[row] += np.bincount(cells, term, tallies[row].size).reshape(tallies[row].shape)

    def _screen(self, place: int, stretch: Stretch, tallies: np.ndarray, first: int) -> None:
        """Follow the doubts from the row `first` on, as `Scores` does."""
        suspect, doubted = stretch.verdicts["suspect"], self._doubted[:, place]
        if not (self._runs[place] or suspect.any()):
            return
        is_read = ~np.isnan(stretch.readings[: stretch.cutoffs]) & ~stretch.censored
        for row in (first + np.flatnonzero(is_read[first:])).tolist():
            if suspect[row]:
                doubted += tallies[:, row]
                doubted[SUSPECTS] += tallies[COUNT, row] > 0
                self._runs[place] += 1
            elif self._runs[place]:
                is_true = stretch.verdicts["cleared"][row] == self._runs[place]
                is_count = np.arange(len(doubted)) == SUSPECTS
                self._sums[:, place] += np.where(is_count != is_true, doubted, 0.0)
                doubted[:], self._runs[place] = 0.0, 0

    def _with_doubted(self) -> np.ndarray:
        sums = self._sums.copy()
        sums[SUSPECTS] += self._doubted[SUSPECTS]
        return sums

    def of_tally(self, sums: np.ndarray) -> Figures:
        def ratio(top: int, bottom: int = COUNT, power: float = 1.0) -> float | None:
            return float((sums[top] / sums[bottom]) ** power) if sums[bottom] else None

        figures: Figures = {
            "count": int(sums[COUNT]),
            "suspect": int(sums[SUSPECTS]),
            "mae": ratio(ABSOLUTE),
            "rmse": ratio(SQUARE, power=0.5),
            "coverage": ratio(COVERED),
            "wape": ratio(ABSOLUTE, ACTUAL),
            "bias": ratio(ERROR, ACTUAL),
            "pinball": {str(level): ratio(PINBALL + number) for number, level in enumerate(self._basis.levels)},
        }
        if not self._basis.compare:
            return figures
        return figures | {
            "compare_count": int(sums[PAIRS]),
            "compare_mae": ratio(THEIR_ABSOLUTE, PAIRS),
            "compare_rmse": ratio(THEIR_SQUARE, PAIRS, 0.5),
            "compared_mae": ratio(OUR_ABSOLUTE, PAIRS),
            "compared_rmse": ratio(OUR_SQUARE, PAIRS, 0.5),
        }
