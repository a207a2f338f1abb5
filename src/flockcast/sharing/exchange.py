"""Rounds in lock step: what is sent in one phase arrives at the start of the next, wherever the nodes are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from flockcast.sharing.beliefs import Beliefs
from flockcast.sharing.messages import AboutBeliefs, Envelope, Signal
from flockcast.sharing.post import ask, deliver
from flockcast.trainers import Learner


class Signaller(Protocol):
    """What tells the neighbours of each site's latest errors, and hears of theirs. Only forecasters have one."""

    def open(self, names: Sequence[str] | None) -> list[Envelope]: ...

    def receive(self, envelopes: list[Envelope]) -> None: ...


class Phase(NamedTuple):
    outgoing: list[Envelope]  # for nodes elsewhere
    busy: bool  # whether there were any envelopes at all


class Exchange:
    """The protocols of some nodes. Envelopes between those stay here, and the rest are handed back."""

    def __init__(self, learners: Mapping[str, Learner], beliefs: Beliefs | None = None) -> None:
        self.learners, self.beliefs = learners, beliefs
        self.signals: Signaller | None = None
        self._kept: list[Envelope] = []

    def open(self, round: int, names: Sequence[str] | None = None) -> Phase:
        """For all the nodes, or for `names`."""
        learners = [
            self.learners[name] for name in (self.learners if names is None else names) if name in self.learners
        ]
        envelopes = ask(learners, lambda protocol: protocol.open(round))
        envelopes += self.beliefs.open(round, names) if self.beliefs else []
        return self._sort(envelopes + (self.signals.open(names) if self.signals else []))

    def phase(self, incoming: list[Envelope]) -> Phase:
        about_beliefs, signals, inboxes = [], [], defaultdict(list)
        for envelope in self._kept + incoming:
            if self.beliefs and isinstance(envelope.message, AboutBeliefs):
                about_beliefs.append(envelope)
            elif isinstance(envelope.message, Signal):
                signals.append(envelope)
            else:
                inboxes[envelope.receiver].append(envelope)
        if self.signals and signals:
            self.signals.receive(signals)
        replies = self.beliefs.receive(about_beliefs) if self.beliefs else []
        for name, inbox in inboxes.items():
            replies += deliver([self.learners[name]], inbox)
        return self._sort(replies)

    def close(self) -> None:
        if self.beliefs:
            self.beliefs.close()

    # Where nobody waits for the nodes elsewhere, each of these does all that can be done here, and returns the mail.

    def exchange(self, round: int, names: Sequence[str] | None = None) -> list[Envelope]:
        return self._finish(self.open(round, names))

    def receive(self, envelopes: list[Envelope]) -> list[Envelope]:
        return self._finish(self.phase(envelopes))

    def meet(self, name: str, alive: frozenset[str]) -> list[Envelope]:
        """These are the neighbours that the node can reach now."""
        envelopes = ask([self.learners[name]] if name in self.learners else [], lambda protocol: protocol.meet(alive))
        return self._finish(self._sort(envelopes + (self.beliefs.meet(name, alive) if self.beliefs else [])))

    def expire(self, round: int) -> list[Envelope]:
        """The deadline of this round has come."""
        return self._finish(self._sort(ask(list(self.learners.values()), lambda protocol: protocol.expire(round))))

    def _finish(self, phase: Phase) -> list[Envelope]:
        outgoing = phase.outgoing
        while self._kept:
            outgoing += self.phase([]).outgoing
        self.close()
        return outgoing

    def _sort(self, envelopes: list[Envelope]) -> Phase:
        self._kept = [envelope for envelope in envelopes if envelope.receiver in self.learners]
        return Phase([envelope for envelope in envelopes if envelope.receiver not in self.learners], bool(envelopes))
