"""Algorithm 1: particles walk the graph, and are weighed by the label of each node that they visit."""

from collections import deque
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from flockcast.errors import PeerError
from flockcast.kernels.surprise import observation_variance
from flockcast.kernels.swarm import LARGEST_ERROR, destinations
from flockcast.readings.fleet_clock import NEVER
from flockcast.sharing.merging import Merger
from flockcast.sharing.messages import Mail, Message, Particles
from flockcast.sharing.protocol import Place, vet_array
from flockcast.storage import Tree
from flockcast.trainers import Samples, Swarm

LARGEST_EXPONENT = 1.0  # (17) grows with the fleet, but a few hops reach few nodes, and would overrate them
BACKLOG = 4  # rounds that a live node may be behind its own rows


class Evidence(NamedTuple):
    sample: Samples
    variance: float


class Walk(Merger):
    own: Swarm

    def __init__(self, own: Swarm, place: Place) -> None:
        super().__init__(own, place)
        self._waiting: Evidence | None = None  # for the next round to open
        self._rounds: deque[tuple[int, Evidence | None]] = deque()  # open ones; the first is under way
        self._hop = 0
        self._finished = NEVER
        self._arrivals: dict[str, deque[Particles]] = {}
        self._absent: frozenset[str] = frozenset()

    @property
    def is_under_way(self) -> bool:
        return bool(self._rounds)

    def _learn(self, samples: Samples) -> np.ndarray:
        """Keep the last labelled sample for the next round. One that no round came for is learnt alone."""
        predictions = np.empty(samples.labels.shape)
        for row, label in enumerate(samples.labels[:, 0]):
            sample = samples.take(slice(row, row + 1))
            if np.isfinite(label):
                self._learn_alone(self._waiting)
                self._waiting = None
            predictions[row] = self.own.learn(sample.unlabelled())[0]
            if abs(error := label - predictions[row, 0]) < LARGEST_ERROR:
                self._waiting = Evidence(sample, observation_variance(self.own.noise, error, 0.0))
        return predictions

    def _open(self, round: int) -> Mail:
        self._finished = min(self._finished, round - 1)  # a fleet may be given one time's rows in several calls
        self._rounds.append((round, self._waiting))
        self._waiting = None
        if len(self._rounds) > BACKLOG:
            return self.expire(self._rounds[0][0])
        return self._advance()

    def receive(self, inbox: Mail) -> Mail:
        for sender, message in inbox:
            if isinstance(message, Particles) and message.round > self._finished:
                self._post(sender, message)
        return self._advance()

    def meet(self, alive: frozenset[str]) -> Mail:
        self._absent = frozenset(self.place.neighbours) - alive
        return self._advance()

    def expire(self, round: int) -> Mail:
        while self._rounds and self._rounds[0][0] <= round:
            self._learn_alone(self._finish())
        return self._advance()

    def vet(self, message: Message) -> None:
        if not isinstance(message, Particles):
            raise PeerError("it is for another trainer")
        count = message.log_weights.size
        if count > 100 * self.own.particles.shape[1]:
            raise PeerError("it holds too many particles")
        vet_array("log-weights", np.empty(count), message.log_weights)
        vet_array("particles", np.empty((len(self.own.particles), count), np.float32), message.particles)

    def state(self) -> Tree:
        """A walk cannot be resumed halfway, so the labels that still wait for one are saved as learnt alone."""
        return self._state_after(self._waiting)

    def paused(self) -> Tree:
        """As `state`, but a label whose round has not opened still waits for it once it is restored."""
        return self._state_after(None) | {"waiting": self._waiting}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        if waiting := state.get("waiting"):
            fields, variance = waiting
            sample = self.architecture.no_samples().then(Samples(*fields))  # which refuses other widths
            sample.check()
            self._waiting = Evidence(sample, float(variance))

    def _state_after(self, waiting: Evidence | None) -> Tree:
        twin = Walk(deepcopy(self.own), self.place)
        for evidence in (*(evidence for _, evidence in self._rounds), waiting):
            twin._learn_alone(evidence)
        return super().state() | {"own": twin.own.state()}

    def _advance(self) -> Mail:
        """Take every hop for which the particles have come."""
        outbox: Mail = []
        while self._rounds:
            round, evidence = self._rounds[0]
            if self._hop == 0:
                held, log_weights = self.own.particles, np.zeros(self.own.particles.shape[1])
            else:
                if (arrived := self._collect(round)) is None:
                    break
                held = np.concatenate([batch.particles for batch in arrived], axis=1)
                log_weights = np.concatenate([batch.log_weights for batch in arrived])
                pooled = self._visit(held, log_weights, evidence)
                if self._hop == self.place.sharing.hops:
                    self._finish()
                    if len(log_weights):
                        self.own.renew(held, pooled, log_weights)  # (18)
                    else:
                        self._learn_alone(evidence)
                    continue
            self._hop += 1
            outbox += self._scatter(round, held, log_weights)
        return outbox

    def _scatter(self, round: int, held: np.ndarray, log_weights: np.ndarray) -> Mail:
        """Every neighbour gets a message, even with no particles in it, so that none has to guess when to go on."""
        goals = destinations(self.own.key, self.own.step, self._hop, np.array(self.place.chances), len(log_weights))
        batches = [
            Particles(round, self._hop, held.compress(goals == goal, axis=1), log_weights[goals == goal])
            for goal in range(len(self.place.chances))
        ]
        self._post(self.place.name, batches.pop())
        return list(zip(self.place.neighbours, batches, strict=True))

    def _post(self, sender: str, batch: Particles) -> None:
        self._arrivals.setdefault(sender, deque(maxlen=2 * BACKLOG)).append(batch)

    def _collect(self, round: int) -> list[Particles] | None:
        """This hop's particles, once each neighbour has sent its own, has moved on without, or is absent."""
        now, ready = (round, self._hop), []
        for sender in sorted((self.place.name, *self.place.neighbours)):
            queue = self._arrivals.get(sender, deque())
            while queue and (queue[0].round, queue[0].hop) < now:
                queue.popleft()
            if not queue and sender not in self._absent:
                return None
            if queue and (queue[0].round, queue[0].hop) == now:
                ready.append(queue)
        return [queue.popleft() for queue in ready]

    def _visit(self, held: np.ndarray, log_weights: np.ndarray, evidence: Evidence | None) -> np.ndarray | None:
        if evidence is None or not len(log_weights):
            return None
        exponent = self.place.exponent if self.place.sharing.exact else min(self.place.exponent, LARGEST_EXPONENT)
        pooled, log_likelihood = self.own.weigh(held, *evidence, exponent)
        log_weights += log_likelihood  # (17)
        return pooled

    def _finish(self) -> Evidence | None:
        (self._finished, evidence), self._hop = self._rounds.popleft(), 0
        self._arrivals.pop(self.place.name, None)  # those of a walk cut short would block an earlier round's
        return evidence

    def _learn_alone(self, evidence: Evidence | None) -> None:
        if evidence:
            self.own.renew(self.own.particles, *self.own.weigh(self.own.particles, *evidence, 1.0))
