"""The paper's member: an LSTM that learns online, beside a linear path on features of the site's past.

Each band of steps has a filter on the scaled change over its steps. A site has its own filters, and in a flock
there are common ones too. Any of the four trainers may learn the first step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters, kalman
from flockcast.kernels.filters import Filters
from flockcast.model.bands import bands
from flockcast.model.batch import Batch
from flockcast.model.design import Design
from flockcast.model.members.autoregression import carrying, features, learning, samples, statistics
from flockcast.model.members.autoregression.features import members, sequence
from flockcast.model.members.autoregression.state import SAMPLE, Common, Drifts, Log, Plan, Steps, Workspace
from flockcast.model.members.autoregression.statistics import WINDOW
from flockcast.model.stage import Column, Kind, Names, Own, SavedStage, Stage
from flockcast.options.trainers import ExtendedKalmanFilter
from flockcast.readings.fleet_clock import NEVER
from flockcast.storage import Tree
from flockcast.trainers import Architecture, Kalman

LOGGED = 2  # of the later bands, for each row. Their labels overlap, so the rest would say little more
NAME = "autoregression"
INFORMED = 0.6  # how far a filter starts from the earlier members, where they know of covariates or holidays
PATIENCE = 16  # rows that the own filters wait, beside a network, in case the site proves to be in a crowd


class Priors(NamedTuple):
    own: Column
    shared: Column
    gates: float  # the variance of a gate's weight
    first: float  # the variance of a linear weight at the first step,
    later: float  # and at a later one
    pull: float  # the mean of the weight on the pull towards the long-run mean, at a later step
    drift: float  # of a weight's variance, at each sample of the first step,
    later_drift: float  # and of a later one
    shared_drift: float  # lower, since a shared filter takes several sites' rows for each step of time
    caution: float  # times a shared linear variance: sites move together, so their rows say less than they seem


WITH_NETWORK = Priors(
    own=Column(NAME, share=0.65, newcomer=0.0, confidence=4, warm_up=100),
    shared=Column(
        f"shared {NAME}", share=0.3, young=0.45, newcomer=0.1, half_way=300, confidence=3, warm_up=100, shared=True
    ),
    gates=0.5,
    first=0.003,
    later=0.06,
    pull=0.12,
    drift=3e-5,
    later_drift=1e-5,
    shared_drift=1e-5,
    caution=0.15,
)
WITHOUT_NETWORK = WITH_NETWORK._replace(  # the filters then count from the start
    own=Column(NAME, share=1.0, confidence=20),
    shared=Column(f"shared {NAME}", share=0.4, young=0.8, half_way=300, confidence=8, shared=True),
    first=0.005,
    drift=5e-5,
    later_drift=5e-5,
    shared_drift=3e-5,
    caution=0.1,
)


def member(design: Design, before: Sequence[Column]) -> Stage:
    return Autoregression(design, before)


class Autoregression(Stage):
    plan: Plan
    learnt: Steps

    def __init__(self, design: Design, before: Sequence[Column]) -> None:
        self.design = design
        self.priors = priors = WITH_NETWORK if design.pretrained else WITHOUT_NETWORK
        read = [number for number, column in enumerate(before) if column.kind == Kind.FORECAST and not column.shared]
        read = read if len(read) > 1 else []  # one alone is the members' forecast
        named = [before[number].name for number in read]
        self.names = {
            "inputs": sequence.names(design),
            "first": features.names(design, named, first=True),
            "later": features.names(design, named, first=False),
        }
        self._later = len(bands(design.horizon)) - 1
        stride = max(-(-self._later // LOGGED), 1)
        own, own_drifts = self._filters(design.seed, priors.drift)
        shared, shared_drifts = self._filters(design.seed + 1, priors.shared_drift, priors.caution, stride)
        plan = Plan(
            seasons=np.array(design.seasons, np.int64),
            read=np.array(read, np.int64),
            first_width=len(self.names["first"]),
            later_width=len(self.names["later"]),
            own_drifts=own_drifts,
            shared_drifts=shared_drifts,
            first_prior=own.first.covariance[0],
            later_prior=np.ascontiguousarray(own.later.covariance[0]),
            patience=PATIENCE if design.pretrained else 0,
            bridges=design.pretrained,
        )
        learnt = Steps(*(each._replace(covariance=np.zeros_like(each.covariance)) for each in own))  # until they begin
        kernels, columns = [samples.describe, learning.learn], [priors.own, priors.shared]
        common = Common(*shared, np.full((1, self._later), NEVER))
        past = statistics.blank(design)
        super().__init__(NAME, kernels, columns, plan, past, learnt, self.names, common, learning.absorb)

    def architecture(self, first: bool = True, caution: float = 1.0, stride: int = 1) -> Architecture:
        """Of the first step's filter, or of the later bands'."""
        design, priors, names = self.design, self.priors, self.names["first" if first else "later"]
        size = members.FIRST_SIZE if first else members.LATER_SIZE
        informed = INFORMED / size if design.known_columns or design.holidays else 0.0
        means = {"pull": 0.0 if first else priors.pull, "members": informed}
        return Architecture(
            inputs=len(self.names["inputs"]),
            hidden=design.hidden if first else 0,
            pooling="last",
            carry=False,
            linear_mean=np.array([means.get(name, 0.0) for name in names]),
            linear_variance=np.full(len(names), caution * (priors.first if first else priors.later)),
            gate_variance=priors.gates,
            overlaps=(1,) if first else tuple(np.maximum(bands(design.horizon)["middle"][1:] // stride, 1).tolist()),
        )

    def log(self, length: int) -> Log:
        kept = min(self._later, LOGGED)
        return Log(
            total=np.zeros(1, np.int64),
            ticks=np.zeros((1, length), np.int64),
            sequences=np.zeros((1, length, WINDOW, len(self.names["inputs"])), np.float32),
            first=np.zeros((1, length, len(self.names["first"])), np.int16),
            later=np.zeros((1, length, kept, len(self.names["later"])), np.int16),
            bands=np.zeros((1, length, 1 + kept), np.int16),
            labels=np.zeros((1, length, 1 + kept), np.float32),
        )

    def workspace(self, batch: Batch) -> Workspace:
        count = len(batch.queries)
        return Workspace(
            samples=np.zeros(count, SAMPLE),
            features=np.zeros((count, max(len(self.names["first"]), len(self.names["later"]))), np.float32),
            sequences=np.zeros((count, WINDOW, len(self.names["inputs"])), np.float32),
            first=filters.workspace(self.learnt.first, WINDOW, len(self.names["inputs"]), self.design.hidden),
            later=filters.workspace(self.learnt.later, WINDOW),
        )

    def carry(self, site: Own, saved: SavedStage) -> None:
        learnt = Steps(*site.learnt)
        if any(saved.learnt[step]["covariance"].any() for step in Steps._fields):
            learnt.first.covariance[0], learnt.later.covariance[0] = self.plan.first_prior, self.plan.later_prior
            carrying.carry_filters(learnt, saved.learnt, self.design.hidden, self.names, saved.names)
        carrying.carry_rings(site, saved, self.design)

    def carry_common(self, common: tuple, saved: Tree, names: Names) -> None:
        carrying.carry_filters(Steps(*common[:2]), saved, self.design.hidden, self.names, names)

    def beliefs(self, common: tuple) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(each.weights, each.covariance) for each in Steps(*common[:2]) if each.weights.size]

    def _filters(self, seed: int, drift: float, caution: float = 1.0, stride: int = 1) -> tuple[Steps, Drifts]:
        trainer = self.design.trainer
        later = Kalman(
            ExtendedKalmanFilter(), self.architecture(False, caution, stride), seed, min(drift, self.priors.later_drift)
        )
        if not isinstance(trainer, ExtendedKalmanFilter):  # it has an object for each site instead
            return Steps(_none(_arrays(later)), _arrays(later)), Drifts(_drift(later), _drift(later))
        first = Kalman(trainer, self.architecture(True, caution), seed, drift)
        return Steps(_arrays(first), _arrays(later)), Drifts(_drift(first), _drift(later))


def _arrays(prior: Kalman) -> Filters:
    """The gates all have the same prior, so their order does not matter here."""
    shape, weights = prior.architecture, prior.weights.astype(np.float32)
    _, decoupled = filters.order(shape.size, shape.inputs, shape.hidden)
    covariance = kalman.packed(prior.unpack(prior.covariance).astype(np.float32), decoupled)
    earlier = np.stack([weights] * 2, axis=1)
    return Filters(weights[None], covariance[None], prior.noise.reshape(1, -1, 4), earlier[None])


def _none(some: Filters) -> Filters:
    return Filters(*(array[:, :0] for array in some))


def _drift(prior: Kalman) -> np.ndarray:
    return prior.drift.astype(np.float32)
