"""From a sequence of vectors to a number."""

from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from flockcast import trainers
from flockcast.api.estimator import Estimator
from flockcast.api.scaler import Scaler, from_moments
from flockcast.errors import InputError, whole
from flockcast.kernels import scaling
from flockcast.options import limits
from flockcast.options.trainers import Trainer, resolve
from flockcast.sharing import Place, Protocol, share
from flockcast.storage import Stateful, Tree
from flockcast.trainers import Architecture, Learner, Samples
from flockcast.trainers.base import POOLINGS

LINEAR_VARIANCE = 0.1
UNSCALED = 1e15  # the largest input that is taken as it is: more would overflow the particles' float32
BLOCK = 256  # rows that are padded to one length and learnt in one call
BLOCK_VALUES = 65_536  # rows of one length need no padding, so a block may have as many as hold this
PADDED_VALUES = 4_000_000  # the most in any block
PRESENT = 2**62  # the time of a question: later than anything learnt

Sequences = list[np.ndarray] | np.ndarray


class Settings(msgspec.Struct, frozen=True):
    trainer: Trainer
    hidden: int
    pooling: str
    scale: bool
    linear: bool
    carry: bool
    seed: int


class Regressor(Stateful, Estimator):
    """An LSTM that learns from one labelled sequence at a time.

    `hidden` is its number of units, and `pooling` ("mean", "max" or "last") how its outputs become one. `scale`
    standardises inputs and label as they stream, and `linear` adds a linear path on the pooled inputs; with both off
    this is the paper's model. `carry` starts each sequence from the last one's pooled state, as in (7) and (8).
    """

    kind = "Regressor"
    saved = "scaler", "time"

    def __init__(
        self,
        trainer: str | Trainer = "ekf",
        hidden: int = 8,
        pooling: str = "mean",
        *,
        scale: bool = True,
        linear: bool = True,
        carry: bool = False,
        seed: int = 0,
    ) -> None:
        hidden, seed = whole("hidden", hidden, 0, 1_000), whole("seed", seed, 0, 2**62)
        if pooling not in POOLINGS:
            raise InputError(f"there is no pooling {pooling!r}; choose from {', '.join(POOLINGS)}")
        if not hidden and not linear:
            raise InputError("with hidden=0 and linear=False there is nothing to learn; switch one of them on")
        self.settings = Settings(resolve(trainer), hidden, pooling, bool(scale), bool(linear), bool(carry), seed)
        self.shape: int | None = None  # the number of features, which the first row shows
        self.lanes: list[Learner] = []  # its one learner, from then on
        self.place: Place | None = None  # in a fleet's graph
        self.scaler = Scaler(0)
        self.time = -1

    def predict_one(self, x: ArrayLike) -> float:
        """The prediction for `x`, shaped (length, features). It changes nothing."""
        sequence, model = self._sequence(x, self.shape), self
        if self.shape is None:
            model = self.from_settings(self.settings)
            model.place = self.place
            model.prepare(sequence.shape[1])
        return float(model._run([sequence], np.array([np.nan]), np.array([PRESENT]))[0])

    def learn_one(self, x: ArrayLike, y: float) -> None:
        """Learn one sample. A label that is NaN, infinite or beyond `limits.VALUE` is skipped."""
        self.absorb(self.read(x, y))

    def learn_many(self, xs: Iterable[ArrayLike], ys: Iterable[float]) -> np.ndarray:
        """The same as a loop of `predict_one` and `learn_one`. Returns the predictions."""
        if not (np.iterable(xs) and np.iterable(ys)):
            raise InputError("learn_many takes many sequences and a label for each; for one, call learn_one")
        sequences: Sequences
        if isinstance(xs, np.ndarray) and xs.ndim == 3 and xs.size:  # all of one length, so they are checked at once
            sequences = self._sequence(xs.reshape(-1, xs.shape[2]), self.shape).reshape(xs.shape)
        else:
            sequences = []
            for x in xs:
                sequences.append(self._sequence(x, sequences[0].shape[1] if sequences else self.shape))
        numeric = isinstance(ys, np.ndarray) and ys.ndim == 1 and ys.dtype.kind in "fiu"
        labels = np.array(ys if numeric else [_label(y) for y in ys], float)
        if len(labels) != len(sequences):
            raise InputError(f"there are {len(sequences)} sequences but {len(labels)} labels")
        return self._learn(sequences, labels) if len(labels) else np.empty(0)

    def read(self, x: ArrayLike, y: float) -> tuple[np.ndarray, float]:
        """Check the arguments of `learn_one`, and change nothing."""
        return self._sequence(x, self.shape), _label(y)

    def absorb(self, row: tuple[np.ndarray, float], round: int | None = None) -> None:
        """Learn what `read` returned. In a fleet, its time is no earlier than the `round`."""
        self.time = self.time if round is None else max(self.time, round - 1)
        self._learn([row[0]], np.array([row[1]]))

    def prepare(self, shape: int) -> None:
        settings = self.settings
        width = self._linear_width(shape)
        prior = np.zeros(width), np.full(width, LINEAR_VARIANCE)
        architecture = Architecture(shape, settings.hidden, settings.pooling, settings.carry, *prior)
        name = self.place.name if self.place else ""
        self.lanes = [trainers.build(settings.trainer, architecture, settings.seed, name)]
        self.shape = shape
        self.scaler = Scaler(shape)
        if self.place:
            self.join(self.place)

    def join(self, place: Place) -> None:
        """Take a place in a graph. What was learnt stays."""
        self.place = place
        if place.neighbours or self._is_shared():
            self.lanes = [share(lane, place) for lane in self.lanes]

    def to_tree(self) -> Tree:
        tree = {"settings": self.settings, "place": self.place, "shape": self.shape, "shared": self._is_shared()}
        return tree | {"front": self.state(), "lanes": [lane.state() for lane in self.lanes]}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        model = cls.from_settings(msgspec.convert(tree["settings"], Settings))
        model.place = place = msgspec.convert(tree["place"], Place | None)
        if tree["shape"] is not None:
            model.prepare(msgspec.convert(tree["shape"], int))
        if tree["shared"]:
            model.lanes = [share(lane, place) for lane in model.lanes]
        model.restore(tree["front"])
        for lane, state in zip(model.lanes, tree["lanes"], strict=True):
            lane.restore(state)
        return model

    def restore(self, state: Tree) -> None:
        if "moments" in state:
            moments = np.zeros((1, 3)) if self.shape is None else state["moments"]
            state = state | {"scaler": from_moments(moments)}
        super().restore(state)

    def _first_learner(self) -> Learner | None:
        return self.lanes[0] if self.lanes else None

    def _is_shared(self) -> bool:
        return isinstance(self._first_learner(), Protocol)

    def _learn(self, sequences: Sequences, labels: np.ndarray) -> np.ndarray:
        if self.shape is None:
            self.prepare(sequences[0].shape[1])
        labelled = np.abs(labels) <= limits.VALUE
        labels = np.where(labelled, labels, np.nan)
        times = self.time + labelled.cumsum()
        self.time = int(times[-1])
        times[~labelled] = PRESENT
        return self.learn_at(sequences, labels, times)

    def learn_at(self, sequences: Sequences, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
        """`learn_many` for a prepared model and checked rows, each with its round. A question's is `PRESENT`."""
        rows = max(BLOCK, BLOCK_VALUES // sequences[0].size) if isinstance(sequences, np.ndarray) else BLOCK
        rows = max(min(rows, PADDED_VALUES // (max(map(len, sequences)) * sequences[0].shape[1])), 1)
        blocks = (slice(start, start + rows) for start in range(0, len(labels), rows))
        return np.concatenate([self._run(sequences[block], labels[block], times[block]) for block in blocks])

    def _run(self, sequences: Sequences, labels: np.ndarray, times: np.ndarray) -> np.ndarray:
        padded, lengths = _padded(sequences)
        labels, learner = labels[:, None].copy(), self.lanes[0]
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

    def _sequence(self, x: ArrayLike, width: int | None) -> np.ndarray:
        try:
            sequence = np.asarray(x, float)
        except (TypeError, ValueError, OverflowError):
            raise InputError("x must be an array of numbers, shaped (length, features)") from None
        if sequence.ndim and not sequence.size:
            raise InputError(f"x is an empty sequence, of shape {sequence.shape}; it needs a step and a feature")
        if sequence.ndim != 2:
            raise InputError(f"x must have the shape (length, features), not {sequence.shape}; for one row, pass [x]")
        if width is not None and sequence.shape[1] != width:
            raise InputError(f"x has the shape {sequence.shape}, but this model has {width} features")
        if not self.settings.scale and not (np.abs(sequence) < UNSCALED).all():
            raise InputError("x holds a value that is missing, infinite or huge; scale=True would handle it")
        return sequence


def _padded(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """A copy of the sequences in one array, and their lengths."""
    if isinstance(sequences, np.ndarray) or len(sequences) == 1:
        return np.array(sequences, order="C"), np.full(len(sequences), len(sequences[0]))
    lengths = np.array([len(x) for x in sequences])
    padded = np.zeros((len(sequences), lengths.max(), sequences[0].shape[1]))
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = np.concatenate(sequences)
    return padded, lengths


def _label(y: float | None) -> float:
    try:
        return np.nan if y is None else float(y)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"y must be one number, not {y!r:.40}") from None
