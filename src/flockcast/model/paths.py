"""Whole futures, by ensemble copula coupling (Schefzik, Thorarinsdottir and Gneiting, 2013).

A step's values are evenly spaced quantiles of its forecast. They are dealt to the paths in the order of a blend of the
site's past errors. The blends are the same at every site, so path k is one future of the whole fleet.
"""

from statistics import NormalDist

import numpy as np

from flockcast.errors import InputError, whole
from flockcast.kernels.levels import normal
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors import errors
from flockcast.model.panels import FORECAST, LOWER, QUANTILES, UPPER
from flockcast.options import limits
from flockcast.trainers.base import key

FEWEST = 100  # that are drawn. One path alone would be the median
KNOTS = limits.QUANTILES  # quantiles that are asked for. The rest lie between them
DOMINANCE = 3.0  # a vector's weight is a uniform number to the minus this, so one of them makes most of a path
COMPLETE = 0.8  # the share of its steps that a vector must have
PRIOR_VECTORS = 6.0  # the vectors at which a site's own count for three quarters
PRIOR_FIRSTS = 2.0  # errors of the first step that are taken to be the site's alone
SMOOTHING = 0.25  # the share that an error takes from each step beside it, where they go wholly together


def checked(count: object, horizon: int) -> int:
    count = whole("the number of paths", count, 1, limits.PATHS)
    if count * horizon > limits.PATH_VALUES:
        raise InputError(f"at a horizon of {horizon:,}, the limit is {limits.PATH_VALUES // horizon:,} paths")
    return count


def kept(sites: Sites, name: str) -> errors.Kept:
    """A copy of the site's errors. One that has no readings has none."""
    if name not in sites.index:
        return sites.monitors["errors"].blank
    return errors.Kept(*(array[[sites.index[name]]] for array in sites.monitored("errors")))


class Sampler:
    """The random numbers of one set of paths."""

    def __init__(self, count: int, horizon: int, seed: int) -> None:
        self._count, self._seed = checked(count, horizon), seed
        drawn, rng = max(count, FEWEST), np.random.default_rng(key(seed, "paths"))
        self._of_vectors = (1 - rng.random((drawn, errors.MOST))) ** -DOMINANCE
        self._of_firsts = rng.standard_normal((drawn, horizon, errors.FIRSTS), np.float32)
        wanted = normal((np.arange(drawn) + 0.5) / drawn)
        knots = np.linspace(wanted[0], wanted[-1], KNOTS)
        self.levels = tuple(map(NormalDist().cdf, knots))
        self._positions = np.interp(wanted, knots, np.arange(KNOTS))

    def paths(self, name: str, bands: np.ndarray, own: errors.Kept) -> np.ndarray:
        """By path and step, from bands whose quantiles are at `levels`."""
        quantiles, below = bands[QUANTILES:], np.minimum(self._positions.astype(int), KNOTS - 2)
        lower, upper = quantiles[below], quantiles[below + 1]
        values = np.minimum(lower + (self._positions - below)[:, None] * (upper - lower), upper)
        is_count = (lower % 1 == 0) & (upper % 1 == 0)
        values[is_count] = values[is_count].round()
        ranks = self._errors(name, bands, own).argsort(axis=0).argsort(axis=0)
        return np.take_along_axis(values, ranks[: self._count], axis=0)

    def _errors(self, name: str, bands: np.ndarray, own: errors.Kept) -> np.ndarray:
        """In standard deviations, by path and step."""
        prior = _accumulated(self._shocks(name, own), bands[UPPER] - bands[LOWER])
        vectors, along = errors.standard(own.vectors[0]), own.along[0]
        usable = ~np.isnan(along) & ((~np.isnan(vectors)).mean(axis=1) >= COMPLETE)
        if not usable.any():
            return prior
        vectors, swing = np.array(list(map(_filled, vectors[usable]))), np.empty(bands.shape[1])
        together = max((vectors[:, 1:] * vectors[:, :-1]).sum() / ((vectors**2).sum() or 1.0), 0.0)
        errors.swing.py_func(bands[FORECAST], swing)
        vectors += np.outer(along[usable] - vectors @ swing, swing)  # as if each had been an error of this forecast

        weights = self._of_vectors[:, np.flatnonzero(usable)]
        blends = weights @ vectors / np.linalg.norm(weights, axis=1, keepdims=True)
        share = (PRIOR_VECTORS / (PRIOR_VECTORS + len(vectors))) ** 2
        return _smoothed(np.sqrt(share) * _smoothed(prior, together) + np.sqrt(1 - share) * blends, together)

    def _shocks(self, name: str, own: errors.Kept) -> np.ndarray:
        """Standard normal, by path and step. Between sites they go together as the first step's errors have."""
        firsts = np.nan_to_num(errors.standard(own.firsts[0])).astype(np.float32)
        alone = np.random.default_rng(key(self._seed, name)).standard_normal(self._of_firsts.shape[:2])
        return (self._of_firsts @ firsts + np.sqrt(PRIOR_FIRSTS) * alone) / np.sqrt(firsts @ firsts + PRIOR_FIRSTS)


def _accumulated(shocks: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Standard errors, where a shock lasts just so long as would widen the band as it does widen."""
    variances = np.maximum.accumulate((widths / (widths.max() or 1.0)) ** 2) + np.finfo(float).eps
    responses = np.sqrt(np.diff(variances, prepend=0.0))
    lags = np.subtract.outer(*[np.arange(len(widths))] * 2)
    return shocks @ np.tril(responses[lags]).T / np.sqrt(variances)


def _filled(vector: np.ndarray) -> np.ndarray:
    present = np.flatnonzero(~np.isnan(vector))
    return np.interp(np.arange(len(vector)), present, vector[present])


def _smoothed(drawn: np.ndarray, together: float) -> np.ndarray:
    """An error holds the jitter of its own forecast, and a path has today's too, so it would be too rough."""
    return drawn + SMOOTHING * together * np.diff(np.pad(drawn, ((0, 0), (1, 1)), "edge"), 2)
