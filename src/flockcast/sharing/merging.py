"""What particles and averaging have in common: the neighbours' models go into the node's only one."""

from copy import deepcopy

import msgspec
import numpy as np

from flockcast.readings.fleet_clock import NEVER
from flockcast.sharing.messages import Mail, Time
from flockcast.sharing.protocol import Place, Protocol
from flockcast.storage import Tree
from flockcast.trainers import Learner, Samples


class Merger(Protocol):
    """Rows that come late must not be forecast from the neighbours' future, so a silent node keeps its old model."""

    def __init__(self, own: Learner, place: Place) -> None:
        self.own, self.place, self.architecture = own, place, own.architecture
        self._round = NEVER  # the latest one opened
        self._labelled = NEVER  # the time of the last label
        self._behind: Learner | None = None

    def learn(self, samples: Samples) -> np.ndarray:
        predictions = self._learn(samples)
        if self._behind and (late := samples.times < self._round).any():
            predictions[late] = self._behind.learn(samples.take(late))
        if len(times := samples.times[~np.isnan(samples.labels[:, 0])]):
            self._labelled = int(times[-1])
            if self._labelled >= self._round:
                self._behind = None
        return predictions

    def open(self, round: int) -> Mail:
        self._round = max(self._round, round)
        if self._labelled < self._round and not self._behind:
            self._behind = deepcopy(self.own)
        return self._open(round)

    def state(self) -> Tree:
        behind = self._behind.state() if self._behind else None
        return {"own": self.own.state(), "behind": behind, "times": (self._round, self._labelled)}

    def restore(self, state: Tree) -> None:
        self.own.restore(state["own"])
        self._round, self._labelled = msgspec.convert(state["times"], tuple[Time, Time])
        if state["behind"] is not None:
            self._behind = deepcopy(self.own)
            self._behind.restore(state["behind"])

    def _learn(self, samples: Samples) -> np.ndarray:
        return self.own.learn(samples)

    def _open(self, round: int) -> Mail:
        raise NotImplementedError
