"""Travelling beliefs for one learner on its own, such as a regressor's."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from flockcast.errors import PeerError
from flockcast.kernels.blend import TALLY, Trust, blend
from flockcast.readings.fleet_clock import NEVER
from flockcast.sharing.beliefs import Beliefs
from flockcast.sharing.messages import AboutBeliefs, Envelope, Mail, Message
from flockcast.sharing.protocol import Place, Protocol
from flockcast.storage import Tree
from flockcast.trainers import Kalman, Samples

DRIFT = 3e-5  # lower than the own belief's: it takes several sites' rows for each step of time
CAUTION = 0.1  # times the prior variance of a linear weight: sites move together, so their rows say less than they seem
TRUST = Trust(young=1.0, old=0.5, youth=300.0, confidence=10.0)  # in the shared belief

_ONLY = np.zeros(1, np.int64)  # the one site


class Travelling(Protocol):
    """It holds the shared belief for `Beliefs`, and blends its predictions with the own one's."""

    saved = ("own", "shared", "trust", "since")
    own: Kalman
    threads = 1

    def __init__(self, own: Kalman, place: Place) -> None:
        self.own, self.place, self.architecture = own, place, own.architecture
        cautious = dataclasses.replace(own.architecture, linear_variance=CAUTION * own.architecture.linear_variance)
        self.shared = Kalman(own.trainer, cautious, own.seed + 1, DRIFT)  # other first weights, other errors
        self.log = own.architecture.no_samples()
        self.trust = np.zeros((len(own.weights), TALLY.itemsize // 8))
        self.since = NEVER  # the round in which the shared belief was adopted
        self.beliefs = Beliefs(self, {place.name: place})

    def move(self, place: Place) -> None:
        self.place = place
        self.beliefs.join({place.name: place})

    def learn(self, samples: Samples) -> np.ndarray:
        own, labelled = self.own.learn(samples), ~np.isnan(samples.labels[:, 0])
        new = labelled & (samples.times > self.beliefs.own_marks(_ONLY)["time"])
        shared = self.shared.learn(samples._replace(labels=np.where(new[:, None], samples.labels, np.nan)))
        if new.any():
            self.beliefs.advance(_ONLY, new.sum(keepdims=True), samples.times[new][-1:])
        if labelled.any():
            self.log = self.log.then(samples.take(labelled)).take(slice(-self.place.sharing.log, None))
        if samples.times[0] < self.since:  # rows that come late must not be forecast from the neighbours' future
            shared = np.where(samples.times[:, None] < self.since, own, shared)
        return blend(self.trust.view(TALLY).ravel(), TRUST, own, shared, samples.labels)

    def open(self, round: int) -> Mail:
        return _mail(self.beliefs.open(round))

    def meet(self, alive: frozenset[str]) -> Mail:
        return _mail(self.beliefs.meet(self.place.name, alive))

    def receive(self, inbox: Mail) -> Mail:
        replies = self.beliefs.receive([Envelope(sender, self.place.name, message) for sender, message in inbox])
        self.beliefs.close()
        return _mail(replies)

    def vet(self, message: Message) -> None:
        if not isinstance(message, AboutBeliefs):
            raise PeerError("it is for another trainer")
        self.beliefs.vet(message)

    def state(self) -> Tree:
        return super().state() | self.beliefs.site_tree(self.place.name) | {"log": list(self.log)}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self.beliefs.restore(self.place.name, state)
        self.log = self.log.then(Samples(*state["log"]))
        self.log.check()

    # What `Beliefs` asks of its holder.

    @property
    def index(self) -> dict[str, int]:
        return {self.place.name: 0}

    @property
    def shared_weights(self) -> list[np.ndarray]:
        return [self.shared.weights[None]]

    @property
    def shared_covariances(self) -> list[np.ndarray]:
        return [self.shared.covariance[None]]

    @property
    def shared_pools(self) -> list[np.ndarray]:
        return []

    def absorb(self, places: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, latest = np.zeros_like(after), after.copy()
        if len(places) and len((missed := self.log.take(self.log.times > after[0])).times):
            self.shared.learn(missed)
            counts[0], latest[0] = len(missed.times), missed.times[-1]
        return counts, latest

    def adopted(self, places: np.ndarray, rounds: np.ndarray, ages: np.ndarray) -> None:
        self.since = int(rounds.max(initial=self.since))

    def in_threads(self, work: Callable[[int], None], parts: Iterable[int]) -> None:
        for part in parts:
            work(part)


def _mail(envelopes: list[Envelope]) -> Mail:
    return [(envelope.receiver, envelope.message) for envelope in envelopes]
