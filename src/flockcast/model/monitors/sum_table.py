"""The sums of a replay, where every cutoff has them and sites lean on each other. `sums` has the method."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flockcast.model.monitors.sums import Cutoffs, Sums, learn_and_answer
from flockcast.model.panels import RUN, UPPER
from flockcast.options.model import Outputs
from flockcast.storage import Tree, arrays


class SiteCutoffs(NamedTuple):
    """Successive cutoffs of one site."""

    start: int
    bands: np.ndarray  # by band, cutoff and step
    readings: np.ndarray  # at the cutoffs; NaN where missing or suspect
    censored: np.ndarray | None = None


class SumTable:
    """The sums at every cutoff of a replay. It stands where all the sites' forecasts meet, wherever the sites ran."""

    def __init__(self, outputs: Outputs, tree: Tree | None = None) -> None:
        self._sums = Sums(outputs)
        self._store = arrays.SiteArrays(self._sums.blank)
        self._store.add(tree or ())
        for name, saved in (tree or {}).items():
            self.restore(name, saved)

    def add(self, series: Mapping[str, SiteCutoffs], pooled: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """Learn these cutoffs, and return each site's bands, by cutoff and sum. The `pooled` lean on each other."""
        if not series:
            return {}
        self._store.add(series)
        runs = np.zeros(len(series), RUN)
        runs["site"] = [self._store.index[name] for name in series]
        runs["tick"] = [own.start for own in series.values()]
        runs["count"] = [own.bands.shape[1] for own in series.values()]
        runs["out"] = runs["count"].cumsum() - runs["count"]
        rows = int(runs["count"].sum())
        readings, censored = np.empty(rows), np.zeros(rows, bool)
        spans = [slice(run["out"], run["out"] + run["count"]) for run in runs]
        for own, span in zip(series.values(), spans, strict=True):
            readings[span] = own.readings[: own.bands.shape[1]]
            if own.censored is not None:
                censored[span] = own.censored[: own.bands.shape[1]]
        bands = np.ascontiguousarray(np.concatenate([own.bands[: UPPER + 1] for own in series.values()], axis=1))
        rules, flock = self._sums.rules, self._places(pooled)
        sums = np.empty((1 + len(rules.positions), rows, len(rules.lengths)))
        cutoffs = Cutoffs(runs, readings, censored, bands)
        learn_and_answer(self._store.arrays, rules, cutoffs, flock, np.isin(runs["site"], flock), sums)
        return {name: sums[:, span] for name, span in zip(series, spans, strict=True)}

    def ask(
        self, name: str, bands: np.ndarray, pooled: Iterable[str] = (), levels: Sequence[float] | None = None
    ) -> np.ndarray:
        """The bands of the sums of one forecast, by sum. Nothing is learnt."""
        self._store.add([name])
        place, flock = self._store.index[name], self._places(pooled)
        return self._sums.ask(self._store.arrays, place, bands, flock if place in flock else flock[:0], levels)

    def forget(self, name: str) -> None:
        if name in self._store.index:
            self._store.remove(name)

    def site_tree(self, name: str) -> Tree | None:
        return arrays.to_tree(self._store.site(name)) if name in self._store.index else None

    def restore(self, name: str, tree: Tree) -> None:
        self._store.add([name])
        self._sums.restore(self._store.site(name), tree)

    def to_tree(self) -> Tree:
        return {name: self.site_tree(name) for name in self._store.index}

    def _places(self, names: Iterable[str]) -> np.ndarray:
        """In the order of the names, so that the order in which sites joined changes no digit."""
        index = self._store.index
        return np.array([index[name] for name in sorted(names) if name in index], np.int64)


def actuals(readings: np.ndarray, cutoffs: int, lengths: Sequence[int]) -> np.ndarray:
    """By cutoff and sum, from the readings at the first cutoff and after. A sum that lacks a reading is NaN."""
    coming = np.full(cutoffs + max(lengths), np.nan)
    coming[: len(readings) - 1] = readings[1 : len(coming) + 1]
    windows = np.lib.stride_tricks.sliding_window_view(coming, max(lengths))[:cutoffs]
    return windows.cumsum(axis=1)[:, np.array(lengths) - 1]
