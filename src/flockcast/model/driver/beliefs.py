"""The sites' shared beliefs, as `sharing.beliefs` asks for them."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from flockcast.model.driver import threads
from flockcast.model.driver.ensemble import Pipeline
from flockcast.model.driver.sites import Sites
from flockcast.model.stages import queries as intake

PARTS = 8  # of the sites, for each thread


class SharedBeliefs:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites

    @property
    def threads(self) -> int:
        return self._sites.threads

    @property
    def index(self) -> Mapping[str, int]:
        return self._sites.index

    @property
    def shared_weights(self) -> list[np.ndarray]:
        return [weights for weights, _ in self._filters()]

    @property
    def shared_covariances(self) -> list[np.ndarray]:
        return [covariances for _, covariances in self._filters()]

    @property
    def shared_effects(self) -> list[np.ndarray]:
        stages, shared = self._sites.plan.stages, self._sites.state.shared
        return [pool for name, stage in stages.items() for pool in stage.pools(shared[name])]

    def adopted(self, places: np.ndarray, rounds: np.ndarray, ages: np.ndarray) -> None:
        """These sites' shared beliefs have come from elsewhere, and know of rows up to those rounds."""
        shared = intake.Shared(*self._sites.state.shared["intake"])
        since = shared.since[places]
        shared.ages[places] = ages
        shared.since[places] = np.where(since == intake.NEVER_ADOPTED, rounds, np.maximum(since, rounds))

    def absorb(self, places: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Teach each site's shared beliefs its logged rows later than `after`. Returns how many, and the latest."""
        visits = np.zeros(len(places), intake.VISIT)
        visits["site"], visits["after"] = places, after
        parts = iter(threads.split(visits, PARTS * self.threads if self.threads > 1 else 1))

        def work(pipeline: Pipeline) -> None:
            for part in parts:  # whichever thread is free takes the next
                pipeline.absorb(part)

        threads.each(work, self._sites.pipelines())
        return visits["count"], visits["latest"]

    def in_threads(self, work: Callable[[int], None], parts: Iterable[int]) -> None:
        threads.each(work, parts)

    def _filters(self) -> list[tuple[np.ndarray, np.ndarray]]:
        stages, shared = self._sites.plan.stages, self._sites.state.shared
        return [pair for name, stage in stages.items() for pair in stage.beliefs(shared[name])]
