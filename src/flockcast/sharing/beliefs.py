"""Travelling beliefs: Kalman filters that go from node to node, and absorb each node's latest rows.

A node keeps its own belief, fed only its rows, and a shared one. It adopts a neighbour's shared belief when that
has passed more rows, and replays into it the logged samples later than its mark. The marks travel with the weights,
so no row is counted twice, whatever is lost, repeated or reordered.
"""

import dataclasses

import msgspec
import numpy as np

from flockcast.errors import PeerError
from flockcast.kernels.blend import TALLY, blend
from flockcast.learners import Kalman, Samples
from flockcast.sharing.marks import MARKS, Marks
from flockcast.sharing.messages import NEVER, Advert, Belief, Mail, Mark, Message, Request, Time
from flockcast.sharing.protocol import Place, Protocol, vet_array
from flockcast.storage import Tree

DRIFT = 3e-5  # lower than the own belief's: it takes several sites' rows for each step of time
CAUTION = 0.1  # times the prior variance of a linear weight: sites move together, so their rows say less than they seem


class Beliefs(Protocol):
    saved = ("own", "shared", "trust", "since", "round")
    own: Kalman

    def __init__(self, own: Kalman, place: Place) -> None:
        self.own, self.place, self.architecture = own, place, own.architecture
        cautious = dataclasses.replace(own.architecture, linear_variance=CAUTION * own.architecture.linear_variance)
        self.shared = Kalman(own.trainer, cautious, own.seed + 1, DRIFT)  # other first weights, other errors
        self.marks = Marks({}, NEVER)
        self.log = own.architecture.no_samples()
        self.trust = np.zeros((len(own.weights), TALLY))
        self.since = NEVER  # the round in which the shared belief was adopted
        self.round = NEVER  # the last one opened
        self._wanted = 0  # the best advert answered since this node last advertised
        self._alive: frozenset[str] = frozenset()

    @property
    def interval(self) -> int:
        return self.place.sharing.interval

    def learn(self, samples: Samples) -> np.ndarray:
        own, (rows,) = self.own.learn(samples), (~np.isnan(samples.labels[:, 0])).nonzero()
        shared = self._pass(samples, samples.times[rows])
        if len(rows):
            self.log = self.log.then(samples.take(rows)).take(slice(-self.place.sharing.log, None))
        if samples.times[0] < self.since:  # rows that come late must not be forecast from the neighbours' future
            shared = np.where(samples.times[:, None] < self.since, own, shared)
        return blend(self.trust, self.own.noise, own, shared, samples.labels)

    def open(self, round: int) -> Mail:
        """Advertise at each multiple of the interval or, where a gap has swallowed that, in the first round after."""
        last, self.round = round - 1 if self.round == NEVER else self.round, round
        if round // self.interval == last // self.interval:
            return []
        self._wanted = 0
        return self._advertise(self.place.neighbours)

    def meet(self, alive: frozenset[str]) -> Mail:
        returned, self._alive = alive - self._alive, alive
        return self._advertise(tuple(sorted(returned)))

    def receive(self, inbox: Mail) -> Mail:
        outbox: Mail = []
        if asking := [sender for sender, message in inbox if isinstance(message, Request)]:
            shared, marks = self.shared, self.marks
            belief = Belief(shared.weights.copy(), shared.covariance.copy(), dict(marks.by_node), marks.floor)
            outbox += [(sender, belief) for sender in asking]
        for _, message in inbox:
            if isinstance(message, Belief):
                self._consider(message)
        if adverts := {sender: message.others for sender, message in inbox if isinstance(message, Advert)}:
            best = max(adverts, key=adverts.__getitem__)
            if adverts[best] > max(self.marks.besides(self.place.name), self._wanted):
                self._wanted = adverts[best]
                outbox.append((best, Request()))
        return outbox

    def vet(self, message: Message) -> None:
        if isinstance(message, Advert | Request):
            return
        if not isinstance(message, Belief):
            raise PeerError("it is for another trainer")
        if len(message.marks) > MARKS or sum(mark.passed for mark in message.marks.values()) > 2**60:
            raise PeerError("its marks are too many or too large")
        vet_array("weights", self.shared.weights, message.weights)
        vet_array("covariances", self.shared.covariance, message.covariance)
        try:
            np.linalg.cholesky(self.shared.unpack(message.covariance))
        except np.linalg.LinAlgError:
            raise PeerError("its covariance is not positive definite") from None

    def state(self) -> Tree:
        return super().state() | {"marks": (self.marks.by_node, self.marks.floor), "log": list(self.log)}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self.marks = Marks(*msgspec.convert(state["marks"], tuple[dict[str, Mark], Time]))
        self.log = self.log.then(Samples(*state["log"]))
        self.log.check()

    def _pass(self, samples: Samples, times: np.ndarray, passed: int = 0) -> np.ndarray:
        """Show samples to the shared belief. It learns the labelled ones, at `times`, that are later than its mark."""
        mark = self.marks.of(self.place.name, self.place.life)
        if len(times) and times[0] <= mark.time:
            samples = samples._replace(labels=np.where(samples.times[:, None] > mark.time, samples.labels, np.nan))
            times = times[times > mark.time]
        if len(times) or passed:
            latest = int(times[-1]) if len(times) else mark.time
            self.marks.move(self.place.name, Mark(latest, max(mark.passed + len(times), passed), mark.life))
        return self.shared.learn(samples)

    def _consider(self, belief: Belief) -> None:
        name, life, marks = self.place.name, self.place.life, Marks(belief.marks, belief.floor)
        if marks.besides(name) <= self.marks.besides(name):
            return
        passed = self.marks.of(name, life).passed  # rows too old for the log count as passed, or hubs starve the rest
        np.copyto(self.shared.weights, belief.weights)
        np.copyto(self.shared.covariance, belief.covariance)
        self.marks, self.since = marks, max(self.since, self.round)
        missed = self.log.take(slice(self.log.times.searchsorted(marks.of(name, life).time, "right"), None))
        self._pass(missed, missed.times, passed)

    def _advertise(self, neighbours: tuple[str, ...]) -> Mail:
        return [(neighbour, Advert(self.marks.besides(neighbour))) for neighbour in neighbours]
