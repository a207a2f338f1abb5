"""Travelling beliefs: Kalman filters that go from node to node, and absorb each node's latest rows.

A node keeps its own belief, fed only its rows, and a shared one. It adopts a neighbour's shared belief when that
has passed more rows, and replays into it the logged samples later than its mark. The marks travel with the weights,
so no row is counted twice, whatever is lost, repeated or reordered.
"""

import msgspec
import numpy as np

from flockcast.errors import PeerError
from flockcast.kernels.blend import TALLY, blend
from flockcast.learners import Kalman, Samples
from flockcast.network.messages import NEVER, Advert, Belief, Mail, Mark, Message, Request
from flockcast.network.protocol import Place, Protocol, vet_array
from flockcast.state import Tree

MARKS = 128  # the most that a belief carries, so that a node's work does not grow with the fleet
DRIFT = 1e-5  # lower than the own belief's: it takes several sites' rows for each step of time


class Beliefs(Protocol):
    saved = ("own", "shared", "trust", "floor", "since", "due")
    own: Kalman

    def __init__(self, own: Kalman, place: Place) -> None:
        self.own, self.place, self.architecture = own, place, own.architecture
        self.shared = Kalman(own.trainer, own.architecture, own.seed + 1, DRIFT)  # other first weights, other errors
        self.marks: dict[str, Mark] = {}
        self.floor = NEVER
        self.log = own.architecture.no_samples()
        self.trust = np.zeros((len(own.weights), TALLY))
        self.since = NEVER  # the round in which the shared belief was adopted
        self.due = NEVER  # the next round in which to advertise
        self._round = NEVER
        self._wanted = 0  # the best advert answered since this node last advertised
        self._alive: frozenset[str] = frozenset()

    @property
    def interval(self) -> int:
        return self.place.sharing.interval

    def learn(self, samples: Samples) -> np.ndarray:
        own, rows = self.own.learn(samples), ~np.isnan(samples.labels[:, 0])
        shared = self._pass(samples, rows)
        if rows.any():
            self.log = self.log.then(samples.take(rows)).take(slice(-self.place.sharing.log, None))
        if samples.times[0] < self.since:  # rows that come late must not be forecast from the neighbours' future
            shared = np.where(samples.times[:, None] < self.since, own, shared)
        return blend(self.trust, self.own.noise, own, shared, samples.labels)

    def open(self, round: int) -> Mail:
        self._round, due = round, -(-round // self.interval) * self.interval if self.due == NEVER else self.due
        self.due = due if round < due else (round // self.interval + 1) * self.interval
        if round < due:
            return []
        self._wanted = 0
        return self._advertise(self.place.neighbours)

    def meet(self, alive: frozenset[str]) -> Mail:
        returned, self._alive = alive - self._alive, alive
        return self._advertise(tuple(sorted(returned)))

    def receive(self, inbox: Mail) -> Mail:
        outbox: Mail = []
        if asking := [sender for sender, message in inbox if isinstance(message, Request)]:
            belief = Belief(self.shared.weights.copy(), self.shared.covariance.copy(), dict(self.marks), self.floor)
            outbox += [(sender, belief) for sender in asking]
        for _, message in inbox:
            if isinstance(message, Belief) and self._others(message.marks) > self._others(self.marks):
                self._adopt(message)
        if adverts := {sender: message.others for sender, message in inbox if isinstance(message, Advert)}:
            best = max(adverts, key=adverts.__getitem__)
            if adverts[best] > max(self._others(self.marks), self._wanted):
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
        return super().state() | {"marks": self.marks, "log": list(self.log)}

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self.marks = msgspec.convert(state["marks"], dict[str, Mark])
        self.log = self.log.then(Samples(*state["log"]))
        self.log.check()

    def _mark(self) -> Mark:
        """This node's, in the shared belief. Without one, any row up to the floor may have been absorbed."""
        mark = self.marks.get(self.place.name, Mark(self.floor, 0, self.place.life))
        return mark if mark.life == self.place.life else Mark(NEVER, mark.passed, self.place.life)

    def _pass(self, samples: Samples, rows: np.ndarray, passed: int = 0) -> np.ndarray:
        """Show samples to the shared belief. It learns those of `rows` that are later than its mark."""
        mark = self._mark()
        new = rows & (samples.times > mark.time)
        predictions = self.shared.learn(samples._replace(labels=np.where(new[:, None], samples.labels, np.nan)))
        if len(times := samples.times[new]) or passed:
            if (oldest := _crowded_out(self.marks, self.place.name)) is not None:
                self.floor = max(self.floor, self.marks.pop(oldest).time)
            latest = int(times[-1]) if len(times) else mark.time
            self.marks[self.place.name] = Mark(latest, max(mark.passed + len(times), passed), mark.life)
        return predictions

    def _adopt(self, belief: Belief) -> None:
        passed = self._mark().passed  # rows too old for the log are passed all the same, or hubs would starve the rest
        np.copyto(self.shared.weights, belief.weights)
        np.copyto(self.shared.covariance, belief.covariance)
        self.marks, self.floor, self.since = dict(belief.marks), belief.floor, self._round
        missed = self.log.take(slice(self.log.times.searchsorted(self._mark().time, "right"), None))
        self._pass(missed, np.ones(len(missed.times), bool), passed)

    def _advertise(self, neighbours: tuple[str, ...]) -> Mail:
        return [(neighbour, Advert(self._others(self.marks, neighbour))) for neighbour in neighbours]

    def _others(self, marks: dict[str, Mark], name: str | None = None) -> int:
        """The rows that a belief would have passed once at a node, less that node's, which any belief there has."""
        name = self.place.name if name is None else name
        gone = marks.get(_crowded_out(marks, name) or name)
        return sum([mark.passed for mark in marks.values()]) - (gone.passed if gone else 0)


def _crowded_out(marks: dict[str, Mark], name: str) -> str | None:
    """The mark that must go to make room for `name`."""
    return None if name in marks or len(marks) < MARKS else min(marks, key=lambda other: (marks[other].time, other))
