"""From a sequence of vectors to a number."""

from collections.abc import Iterable
from typing import Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from flockcast.api.estimator import Estimator
from flockcast.errors import InputError, whole
from flockcast.options import limits
from flockcast.options.trainers import Trainer, resolve
from flockcast.pickling import public
from flockcast.regression.model import PRESENT, Inputs, NetworkSettings, SequenceModel
from flockcast.trainers import Learner
from flockcast.trainers.base import POOLINGS

UNSCALED = 1e15  # the largest input that is taken as it is: more would overflow the particles' float32


@public
class Regressor(SequenceModel, Estimator):
    """An LSTM that learns from one labelled sequence at a time.

    `hidden` is its number of units, and `pooling` ("mean", "max" or "last") how its outputs become one. `scale`
    standardises inputs and label as they stream, and `linear` adds a linear path on the pooled inputs; with both off
    this is the paper's model. `carry` starts each sequence from the last one's pooled state, as in (7) and (8).
    """

    kind = "Regressor"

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
        hidden, seed = whole("hidden", hidden, 0, limits.UNITS), whole("seed", seed, 0, 2**62)
        if pooling not in POOLINGS:
            raise InputError(f"there is no pooling {pooling!r}; choose from {', '.join(POOLINGS)}")
        if not hidden and not linear:
            raise InputError("with hidden=0 and linear=False there is nothing to learn; switch one of them on")
        super().__init__(
            NetworkSettings(resolve(trainer), hidden, pooling, bool(scale), bool(linear), bool(carry), seed)
        )

    @classmethod
    def from_settings(cls, settings: NetworkSettings) -> Self:
        return cls(**msgspec.structs.asdict(settings))

    def predict_one(self, x: ArrayLike) -> float:
        """The prediction for `x`, shaped (length, features). It changes nothing."""
        sequence, model = self._sequence(x, self.shape), self
        if self.shape is None:
            model = self.from_settings(self.settings)
            model.place = self.place
            model.prepare(sequence.shape[1])
        return float(model.learn_at([sequence], np.array([np.nan]), np.array([PRESENT]))[0])

    def learn_one(self, x: ArrayLike, y: float) -> None:
        """Learn one sample. A label that is NaN, infinite or beyond `limits.VALUE` is skipped."""
        self.absorb(self.read(x, y))

    def learn_many(self, xs: Iterable[ArrayLike], ys: Iterable[float]) -> np.ndarray:
        """The same as a loop of `predict_one` and `learn_one`. Returns the predictions."""
        if not (np.iterable(xs) and np.iterable(ys)):
            raise InputError("learn_many takes many sequences and a label for each; for one, call learn_one")
        sequences: Inputs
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
        return self.learn(sequences, labels) if len(labels) else np.empty(0)

    def read(self, x: ArrayLike, y: float) -> tuple[np.ndarray, float]:
        """Check the arguments of `learn_one`, and change nothing."""
        return self._sequence(x, self.shape), _label(y)

    def absorb(self, row: tuple[np.ndarray, float], round: int | None = None) -> None:
        """Learn what `read` returned. In a fleet, its time is no earlier than the `round`."""
        self.time = self.time if round is None else max(self.time, round - 1)
        self.learn([row[0]], np.array([row[1]]))

    def _first_learner(self) -> Learner | None:
        return self.learner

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


def _label(y: float | None) -> float:
    try:
        return np.nan if y is None else float(y)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"y must be one number, not {y!r:.40}") from None
