"""Successive forecasts of one site, with what came."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from flockcast.model.bounds import of_sums, within
from flockcast.model.driver import threads
from flockcast.model.excerpts import Excerpt, pushed_out
from flockcast.model.panels import RUN, VERDICT, Issued
from flockcast.model.scores import Scores


class Completed(NamedTuple):
    """What a total is scored against, by tick. A site with no usable reading stands in with what was likely."""

    readings: np.ndarray  # of the sites that count at that tick
    by_step: np.ndarray  # of those that counted in the forecast that was made so many steps before
    their_errors: np.ndarray  # of the compared forecast, at the same sites


class Stretch(NamedTuple):
    start: int  # the first cutoff
    bands: np.ndarray  # by FORECAST, LOWER, UPPER and each quantile; then by cutoff and step
    readings: np.ndarray  # from the first cutoff to a horizon past the last
    # The rest are by cutoff.
    censored: np.ndarray
    verdicts: np.ndarray  # VERDICT
    alone: np.ndarray  # the forecast of the first step, had the site shared nothing
    compared: np.ndarray | None = None  # the forecast in use, beside `readings`
    sums: np.ndarray | None = None  # as `bands`, with a sum in place of a step
    completed: Completed | None = None  # of a total
    bounds: np.ndarray | None = None  # as `bands`, by LEAST and GREATEST

    @classmethod
    def latest(
        cls, tick: int, bands: np.ndarray, sums: np.ndarray | None = None, bounds: np.ndarray | None = None
    ) -> Self:
        """One forecast, whose readings have yet to come."""
        unknown = np.full(1 + bands.shape[1], np.nan)
        by_cutoff = np.zeros(1, bool), np.zeros(1, VERDICT), unknown[:1]
        sums, bounds = (None if own is None else own[:, None] for own in (sums, bounds))
        return cls(tick, bands[:, None], unknown, *by_cutoff, sums=sums, bounds=bounds)

    @property
    def cutoffs(self) -> int:
        return self.bands.shape[1]

    @property
    def end(self) -> int:
        """The last cutoff."""
        return self.start + self.cutoffs - 1

    @property
    def trusted(self) -> np.ndarray:
        """The readings at the cutoffs, with NaN for those that are suspect."""
        if self.completed:
            return self.completed.readings
        return np.where(self.verdicts["suspect"], np.nan, self.readings[: self.cutoffs])

    def bounded(self, sum_over: Sequence[int]) -> Self:
        """With its bands and its sums within their bounds."""
        sums = None if self.sums is None else within(self.sums, of_sums(self.bounds, sum_over))
        return self._replace(bands=within(self.bands, self.bounds), sums=sums)

    def bounds_at(self, tick: int) -> np.ndarray | None:
        return None if self.bounds is None else self.bounds[:, tick - self.start]

    def outcomes(self, rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For forecasts of these rows from so many steps before: what came, and the compared forecast's error."""
        if self.completed:
            return self.completed.by_step[rows, steps - 1], self.completed.their_errors[rows, steps - 1]
        readings = self.readings[rows]
        return readings, (np.nan if self.compared is None else self.compared[rows]) - readings


def score(
    scores: Scores, stretches: Mapping[str, Stretch], scored: Mapping[str, np.ndarray], workers: int
) -> dict[str, Excerpt]:
    """Score the readings, and keep the forecasts of the cutoffs that are `scored` for when theirs come.

    Returns the rows that these have pushed out of each site's tail.
    """
    scores.store.add(stretches)
    totals = {name: own for name, own in stretches.items() if own.completed}
    sites = np.array([name for name in stretches if name not in totals], object)
    parts = [{name: stretches[name] for name in names} for names in threads.split(sites, workers)]
    dropped = [*threads.each(lambda part: _score(scores, part, scored), parts), _score(scores, totals, scored)]
    return {name: own for part in dropped for name, own in part.items()}


def _score(scores: Scores, stretches: Mapping[str, Stretch], scored: Mapping[str, np.ndarray]) -> dict[str, Excerpt]:
    """Of sites alone, or of totals alone."""
    if not stretches:
        return {}
    parts, runs = stretches.values(), np.zeros(len(stretches), RUN)
    runs["site"] = [scores.store.index[name] for name in stretches]
    runs["tick"] = [own.start for own in parts]
    runs["count"] = [own.cutoffs for own in parts]
    runs["row"] = runs["out"] = runs["count"].cumsum() - runs["count"]
    issued = Issued(
        bands=np.concatenate([own.bands for own in parts], axis=1),
        alone=np.concatenate([own.alone for own in parts]),
        verdicts=np.concatenate([own.verdicts for own in parts], dtype=VERDICT),
    )
    issued.bands[:, ~np.concatenate([scored[name] for name in stretches])] = np.nan
    readings = np.concatenate([own.trusted if own.completed else own.readings[: own.cutoffs] for own in parts])
    censored = np.concatenate([own.censored for own in parts])
    by_step = [own.completed.by_step for own in parts if own.completed]
    dropped = scores.add_runs(runs, readings, issued, censored, np.concatenate(by_step) if by_step else None)
    return pushed_out(scores, list(stretches), runs, dropped)
