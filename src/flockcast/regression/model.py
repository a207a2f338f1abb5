"""One LSTM with its scaler and its trainer, from a sequence of vectors to a number. It trusts its arguments."""

from typing import Self

import msgspec
import numpy as np

from flockcast import trainers
from flockcast.kernels import scaling
from flockcast.options import limits
from flockcast.options.trainers import Trainer
from flockcast.regression.scaler import Scaler, from_moments
from flockcast.sharing import Place, Protocol, share
from flockcast.storage import Stateful, Tree
from flockcast.trainers import Architecture, Learner, Samples
from flockcast.trainers.base import POOLINGS

LINEAR_VARIANCE = 0.1
BLOCK = 256  # rows that are padded to one length and learnt in one call
BLOCK_VALUES = 65_536  # rows of one length need no padding, so a block may have as many as hold this
PADDED_VALUES = 4_000_000  # the most in any block
PRESENT = 2**62  # the time of a question: later than anything learnt

Inputs = list[np.ndarray] | np.ndarray


class NetworkSettings(msgspec.Struct, frozen=True):
    trainer: Trainer
    hidden: int
    pooling: str
    scale: bool = True
    linear: bool = True
    carry: bool = False
    seed: int = 0


class SequenceModel(Stateful):
    saved = "scaler", "time"

    def __init__(self, settings: NetworkSettings) -> None:
        self.settings = settings
        self.shape: int | None = None  # the number of features, which the first row shows
        self.learner: Learner | None = None  # until then
        self.place: Place | None = None  # in a fleet's graph
        self.scaler = Scaler(0)
        self.time = -1

    @classmethod
    def from_settings(cls, settings: NetworkSettings) -> Self:
        return cls(settings)

    def learn(self, sequences: Inputs, labels: np.ndarray) -> np.ndarray:
        """Returns the prediction of each sequence from before it was learnt."""
        if self.shape is None:
            self.prepare(sequences[0].shape[1])
        labelled = np.abs(labels) <= limits.VALUE
        labels = np.where(labelled, labels, np.nan)
        times = self.time + labelled.cumsum()
        self.time = int(times[-1])
        times[~labelled] = PRESENT
        return self.learn_at(sequences, labels, times)

    def learn_at(self, sequences: Inputs, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
        """`learn` for a prepared model, where each sequence has its round. A question's is `PRESENT`."""
        rows = max(BLOCK, BLOCK_VALUES // sequences[0].size) if isinstance(sequences, np.ndarray) else BLOCK
        rows = max(min(rows, PADDED_VALUES // (max(map(len, sequences)) * sequences[0].shape[1])), 1)
        blocks = (slice(start, start + rows) for start in range(0, len(labels), rows))
        return np.concatenate([self._run(sequences[block], labels[block], times[block]) for block in blocks])

    def prepare(self, shape: int) -> None:
        settings = self.settings
        width = self._linear_width(shape)
        prior = np.zeros(width), np.full(width, LINEAR_VARIANCE)
        architecture = Architecture(shape, settings.hidden, settings.pooling, settings.carry, *prior)
        name = self.place.name if self.place else ""
        self.learner = trainers.build(settings.trainer, architecture, settings.seed, name)
        self.shape = shape
        self.scaler = Scaler(shape)
        if self.place:
            self.join(self.place)

    def join(self, place: Place) -> None:
        """Take a place in a graph. What was learnt stays."""
        self.place = place
        if self.learner and (place.neighbours or self._is_shared()):
            self.learner = share(self.learner, place)

    def to_tree(self) -> Tree:
        tree = {"settings": self.settings, "place": self.place, "shape": self.shape, "shared": self._is_shared()}
        return tree | {"front": self.state(), "lanes": [self.learner.state()] if self.learner else []}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        model = cls.from_settings(msgspec.convert(tree["settings"], NetworkSettings))
        model.place = place = msgspec.convert(tree["place"], Place | None)
        if tree["shape"] is not None:
            model.prepare(msgspec.convert(tree["shape"], int))
        model.restore(tree["front"])
        if model.learner:
            (state,) = tree["lanes"]
            model.learner = share(model.learner, place) if tree["shared"] else model.learner
            model.learner.restore(state)
        return model

    def restore(self, state: Tree) -> None:
        if "moments" in state:
            moments = np.zeros((1, 3)) if self.shape is None else state["moments"]
            state = state | {"scaler": from_moments(moments)}
        super().restore(state)

    def _is_shared(self) -> bool:
        return isinstance(self.learner, Protocol)

    def _run(self, sequences: Inputs, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
        assert self.learner
        padded, lengths = _padded(sequences)
        labels, learner = labels[:, None].copy(), self.learner
        scaled = self.scaler(padded, lengths, labels) if self.settings.scale else None
        linear = self._linear_features(padded, lengths)
        if scaled:
            padded *= np.maximum(scaled.gain, self._least_gain(padded.shape[2]))[:, None, None]
        predictions = learner.learn(Samples(padded, lengths, linear, labels, times))[:, 0]
        return scaled.centre + scaled.spread * predictions if scaled else predictions

    def _least_gain(self, shape: int) -> float:
        return 0.0

    def _linear_width(self, shape: int) -> int:
        return (shape + self.settings.scale) * self.settings.linear

    def _linear_features(self, padded: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return scaling.pooled(
            padded, lengths, POOLINGS.index(self.settings.pooling), self._linear_width(padded.shape[2])
        )


def _padded(sequences: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the sequences in one array, and their lengths."""
    if isinstance(sequences, np.ndarray) or len(sequences) == 1:
        return np.array(sequences, order="C"), np.full(len(sequences), len(sequences[0]))
    lengths = np.array([len(x) for x in sequences])
    padded = np.zeros((len(sequences), lengths.max(), sequences[0].shape[1]))
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(sequences)
    return padded, lengths
