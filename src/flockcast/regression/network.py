"""One LSTM of an ensemble, at one site.

A filter's weights keep moving with its latest examples, so a running mean of them usually predicts better (Polyak
averaging). A network predicts with the weights as they are and with such means, each by how well it has done lately.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import scaling
from flockcast.options.model import Options
from flockcast.options.regression import Regression
from flockcast.options.trainers import resolve
from flockcast.regression.model import PRESENT, NetworkSettings, SequenceModel
from flockcast.regression.scaler import Scaler
from flockcast.sharing import Place, Travelling, Walk
from flockcast.storage import Stateful, Tree
from flockcast.trainers import GradientDescent, Kalman, Learner
from flockcast.trainers.base import POOLINGS

PERIOD = 32  # rounds between updates of the means and of their weights in the prediction
SCALING = 8  # rounds between the times at which neighbours compare their scales
WARM_UP = 128  # examples that are learnt before any mean is kept
SPAN, LONGEST_SPAN = 0.2, 4096  # a mean is over about this share of the rounds so far, and at most this many
SHARPNESS = 32  # a predictor's weight goes as its squared error ** -SHARPNESS
HANDICAPS = np.array([1.1, 1.0, 1.0])  # on those errors: weights that move may be caught at a bad moment
FAR = 0.4  # of their norm: weights that are further than this from their mean are not averaged in
DAMPING = 1.0  # of inputs that are many or slow; see `kernels.scaling`. More than a lone regressor's, to overfit less
NO_FOLD = -1  # of an example that every network learns
# A network's prediction of a held-out sequence counts once it has learnt this share of the most that any has.
QUORUM = 0.25


class Course(NamedTuple):
    """Examples in order, at most one a round."""

    sequences: list[np.ndarray]
    labels: np.ndarray
    rounds: np.ndarray
    learnt: np.ndarray  # whether this network is to learn each; it only predicts the others
    unseen: np.ndarray  # whether it has never learnt an example of the same sequence


class _Model(SequenceModel):
    """Its linear path sees both the last row and the mean of the rows, so few examples do as a linear model would."""

    def _least_gain(self, shape: int) -> float:
        """A few inputs cannot saturate a gate however long the sequence, and damping would hide their curves."""
        return shape**-1.25

    def _linear_width(self, shape: int) -> int:
        return 2 * shape + 1

    def _linear_features(self, padded: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        last_and_constant = scaling.pooled(padded, lengths, POOLINGS.index("last"), padded.shape[2] + 1)
        mean = scaling.pooled(padded, lengths, POOLINGS.index("mean"), padded.shape[2])
        return np.concatenate([last_and_constant, mean], axis=2)


class Network(Stateful):
    saved = ("count", "errors", "weights", "averaging", "missed")

    def __init__(self, options: Options, regression: Regression, width: int, number: int, place: Place) -> None:
        seed = 2 * (options.seed % 2**40 * regression.networks + number)  # a shared belief takes the next
        self._model = _Model(NetworkSettings(resolve(options.trainer), options.hidden, regression.pooling, seed=seed))
        self._model.place = place
        self._model.prepare(width)
        self._model.scaler.damp(DAMPING)
        if isinstance(learner := self.learner, Travelling):  # the sites' examples are independent, so need no caution
            learner.shared.covariance[:] = learner.own.covariance
        self._means = [
            _Model(NetworkSettings(resolve("sgd"), options.hidden, regression.pooling)) for _ in ("own", "shared")
        ]
        for mean in self._means:  # they never learn, so they take the trainer that holds nothing but weights
            mean.prepare(width)
        self.count = 0  # of the examples learnt
        self.averaging = 0  # how many of the means are in use
        self.missed = np.zeros(2)  # the share of its span for which each mean has not moved
        self.errors = np.zeros(3)  # fading sums of squares on unseen examples: of the model, and then of each mean
        self.weights = np.array([1.0, 0.0, 0.0])

    @property
    def learner(self) -> Learner:
        """Inside its protocol, if it has neighbours."""
        assert self._model.learner
        return self._model.learner

    @property
    def scaler(self) -> Scaler:
        return self._model.scaler

    def move(self, place: Place) -> None:
        self._model.join(place)

    def predict(self, sequences: list[np.ndarray]) -> np.ndarray:
        nothing = np.zeros(len(sequences), bool)
        return self.learn(
            Course(sequences, np.full(len(nothing), np.nan), np.zeros(len(nothing), int), nothing, nothing)
        )

    def learn(self, course: Course) -> np.ndarray:
        """Returns the prediction of each example from before it was learnt."""
        sequences, unlabelled = course.sequences, np.full(len(course.labels), np.nan)
        predictions = np.zeros((len(sequences), len(self.weights)))
        predictions[:, 0] = self._model.learn_at(
            sequences, np.where(course.learnt, course.labels, np.nan), np.where(course.learnt, course.rounds, PRESENT)
        )
        for column, mean in enumerate(self._means[: self.averaging], 1):
            predictions[:, column] = mean.learn_at(sequences, unlabelled, np.full(len(sequences), PRESENT))
        self.count += int(course.learnt.sum())
        if self.averaging:  # one after another, so that no digit depends on where a course ends
            squares = (predictions - course.labels[:, None])[course.unseen] ** 2
            self.errors = np.vstack([self.errors, squares]).cumsum(axis=0)[-1]
        return (predictions * self.weights).sum(axis=1)

    def average(self, round: int) -> None:
        """After each round that is a multiple of PERIOD."""
        if self.count < WARM_UP or not (current := self._current_weights()):
            return
        share = min(PERIOD / min(SPAN * round, LONGEST_SPAN), 1.0)
        if len(current) != self.averaging:
            self.averaging, self.errors, share = len(current), np.zeros(3), 1.0
        for number, weights in enumerate(current):
            self._follow(number, weights, share)
        if (errors := (self.errors * HANDICAPS)[: 1 + self.averaging]).all():
            merits = (errors.min() / errors) ** SHARPNESS
            self.weights[: len(merits)] = merits / merits.sum()
        self.errors *= 1 - share

    def state(self) -> Tree:
        models = [model.to_tree() for model in (self._model, *self._means)]
        if isinstance(self.learner, Walk):
            models[0]["lanes"] = [self.learner.paused()]
        return super().state() | {"models": models}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        model, *means = (_Model.from_tree(tree) for tree in state["models"])
        ours = [(one.settings, one.shape) for one in (self._model, *self._means)]
        if [(one.settings, one.shape) for one in (model, *means)] != ours or self.averaging not in range(3):
            raise ValueError("it holds another model")
        assert self._model.place
        model.join(self._model.place)
        self._model, self._means = model, means

    def _follow(self, number: int, weights: np.ndarray, share: float) -> None:
        """Move a mean towards `weights`. Beliefs that travel apart settle on other weights, whose mean is no model
        at all. So those that are far are passed over, until a whole span has been; then the mean starts afresh."""
        mean = self._means[number]
        held = mean.learner
        assert isinstance(held, GradientDescent)
        if np.linalg.norm(weights - held.weights) > FAR * np.linalg.norm(weights):
            self.missed[number] += share
            if self.missed[number] < 1:
                return
            share = 1.0
        self.missed[number] = 0.0
        held.weights += share * (weights - held.weights)
        mean.scaler.restore(self.scaler.state())

    def _current_weights(self) -> list[np.ndarray]:
        """Particles have none to average: they are a mean already."""
        learner = self.learner
        beliefs = (
            [learner.own, learner.shared] if isinstance(learner, Travelling) else [getattr(learner, "own", learner)]
        )
        return [belief.weights.ravel() for belief in beliefs if isinstance(belief, Kalman | GradientDescent)]


def held_out(predictions: np.ndarray, counts: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each example has a network that learns none of its sequence; and its prediction, or else the mean."""
    each = np.arange(len(folds))
    is_unseen = (folds != NO_FOLD) & (counts[folds, each] > QUORUM * counts.max(axis=0))
    return is_unseen, np.where(is_unseen, predictions[folds, each], combined(predictions, counts))


def combined(predictions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An ensemble's mean, from arrays by network and example. Each weighs as the examples that it has learnt."""
    counts = np.where(counts.any(axis=0), counts, 1)
    return (predictions * counts).cumsum(axis=0)[-1] / counts.sum(axis=0)
