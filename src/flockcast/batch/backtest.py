"""The figures of the rows of forecasts.csv that one run writes, gathered as they stream past.

A forecast is tallied under the time that it is for. That time's tally counts once its reading has been screened,
and a suspect reading's is kept apart until the run ends, since a later one may show it to have been true.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from flockcast.batch.output import Forecasts
from flockcast.batch.stretch import Stretch

Figures = dict[str, float | dict[str, float | None] | None]

# The rows of a tally. A pinball loss for each quantile follows them.
COUNT, ERROR, ABSOLUTE, SQUARE, COVERED, ACTUAL = range(6)
# These are only of the forecasts for times at which the compared forecast has a value.
PAIRS, OUR_ABSOLUTE, OUR_SQUARE, THEIR_ABSOLUTE, THEIR_SQUARE, PINBALL = range(6, 12)


class Backtest:
    def __init__(
        self, sites: Sequence[str], totals: Mapping[str, Sequence[str]], horizon: int, levels: Sequence[float]
    ) -> None:
        """`totals` has the sites of each."""
        self._sites, self._totals, self._levels = sites, totals, levels
        self._places = {name: place for place, name in enumerate([*sites, *totals])}
        self._sums = np.zeros((PINBALL + len(levels), len(self._places)))
        self._coming = np.zeros((*self._sums.shape, horizon))  # the tallies of the ticks after the last one added
        self._suspects: dict[str, dict[int, np.ndarray]] = defaultdict(dict)  # their tallies, by site and tick

    def add(self, ticks: range, stretches: Mapping[str, Stretch], written: Forecasts) -> None:
        """Go through `ticks`, which follow the last call's. The stretches lie within them."""
        if not (len(written) or self._coming[COUNT].any() or self._suspects):
            return
        tallies = np.concatenate([self._coming, np.zeros((*self._sums.shape, len(ticks)))], axis=2)
        self._tally(written, ticks.start, tallies)
        self._coming = tallies[..., len(ticks) :]
        kept = np.zeros((len(self._places), len(ticks)))
        for name, stretch in stretches.items():
            place, span = self._places[name], slice(stretch.start - ticks.start, stretch.end + 1 - ticks.start)
            own = tallies[:, place, span]
            if stretch.compared is not None:
                _compare(own, stretch.compared - stretch.readings[: stretch.cutoffs])
            own[:, stretch.censored] = 0
            self._screen(name, stretch, own)
            kept[place, span] = stretch.verdicts["suspect"] == 0
        self._sums += np.einsum("fst,st->fs", tallies[..., : len(ticks)], kept)

    def figures(self, compared: bool) -> dict[str, Figures | dict[str, Figures]]:
        sums, suspects = self._sums.copy(), np.zeros(len(self._places), int)
        for name, doubted in self._suspects.items():
            members = self._totals.get(name, [name])
            for tick, tally in doubted.items():
                if any(tick in self._suspects.get(site, ()) for site in members):
                    suspects[self._places[name]] += tally[COUNT] > 0
                else:
                    sums[:, self._places[name]] += tally
        sites = len(self._sites)
        return {
            "overall": self._figures(sums[:, :sites].sum(axis=1), suspects[:sites].sum(), compared),
            "sites": {name: self._figures(sums[:, at], suspects[at], compared) for name, at in self._places.items()},
        }

    def _tally(self, written: Forecasts, first: int, tallies: np.ndarray) -> None:
        known = np.isfinite(written.values["actual"])
        if not known.any():
            return
        places = np.array([self._places.get(name, 0) for name in written.names])[written.site]
        cells = ((places * tallies.shape[2] + written.cutoff - first)[:, None] + written.steps)[known]
        actual, forecast, lower, upper, *quantiles = (column[known] for column in written.values.values())
        error = forecast - actual
        terms = {
            COUNT: None,
            ERROR: error,
            ABSOLUTE: np.abs(error),
            SQUARE: error**2,
            COVERED: (lower <= actual) & (actual <= upper),
            ACTUAL: np.abs(actual),
        }
        for number, (level, quantile) in enumerate(zip(self._levels, quantiles, strict=True)):
            terms[PINBALL + number] = (actual - quantile) * (level - (actual < quantile))
        for row, term in terms.items():
            tallies[row] += np.bincount(cells, term, tallies[row].size).reshape(tallies[row].shape)

    def _screen(self, name: str, stretch: Stretch, tallies: np.ndarray) -> None:
        suspect, cleared = stretch.verdicts["suspect"], stretch.verdicts["cleared"]
        for row in np.flatnonzero(suspect | cleared).tolist():
            doubted = self._suspects[name]
            for _ in range(min(cleared[row], len(doubted))):
                self._sums[:, self._places[name]] += doubted.popitem()[1]  # the latest
            if suspect[row]:
                doubted[stretch.start + row] = tallies[:, row].copy()

    def _figures(self, sums: np.ndarray, suspects: int, compared: bool) -> Figures:
        def ratio(top: int, bottom: int = COUNT, power: float = 1.0) -> float | None:
            return float((sums[top] / sums[bottom]) ** power) if sums[bottom] else None

        figures: Figures = {
            "count": int(sums[COUNT]),
            "suspect": int(suspects),
            "mae": ratio(ABSOLUTE),
            "rmse": ratio(SQUARE, power=0.5),
            "coverage": ratio(COVERED),
            "wape": ratio(ABSOLUTE, ACTUAL),
            "bias": ratio(ERROR, ACTUAL),
            "pinball": {str(level): ratio(PINBALL + number) for number, level in enumerate(self._levels)},
        }
        if not compared:
            return figures
        return figures | {
            "compare_count": int(sums[PAIRS]),
            "compare_mae": ratio(THEIR_ABSOLUTE, PAIRS),
            "compare_rmse": ratio(THEIR_SQUARE, PAIRS, 0.5),
            "compared_mae": ratio(OUR_ABSOLUTE, PAIRS),
            "compared_rmse": ratio(OUR_SQUARE, PAIRS, 0.5),
        }


def _compare(tallies: np.ndarray, errors: np.ndarray) -> None:
    """The compared forecast of a time counts once for each of ours."""
    paired = np.isfinite(errors)
    tallies[[PAIRS, OUR_ABSOLUTE, OUR_SQUARE]] = tallies[[COUNT, ABSOLUTE, SQUARE]] * paired
    errors = np.where(paired, errors, 0.0)
    tallies[THEIR_ABSOLUTE] = tallies[COUNT] * np.abs(errors)
    tallies[THEIR_SQUARE] = tallies[COUNT] * errors**2
