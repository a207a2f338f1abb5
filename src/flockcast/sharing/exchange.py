"""Rounds in lock step: what is sent in one phase arrives at the start of the next, wherever the nodes are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from flockcast.learners import Learner
from flockcast.sharing.beliefs import Beliefs
from flockcast.sharing.messages import AboutBeliefs, Letter, Signal
from flockcast.sharing.post import ask, deliver

if TYPE_CHECKING:  # regressors have no use for the forecaster's code
    from flockcast.sharing.signals.protocol import Signals


class Phase(NamedTuple):
    outgoing: list[Letter]  # for nodes elsewhere
    busy: bool  # whether there were any letters at all


class Exchange:
    """The protocols of some nodes. Letters between those stay here, and the rest are handed back."""

    def __init__(self, learners: Mapping[str, Learner], beliefs: Beliefs | None = None) -> None:
        self.learners, self.beliefs = learners, beliefs
        self.signals: Signals | None = None
        self._kept: list[Letter] = []

    def open(self, round: int, names: Sequence[str] | None = None) -> Phase:
        """For all the nodes, or for `names`."""
        learners = [
            self.learners[name] for name in (self.learners if names is None else names) if name in self.learners
        ]
        letters = ask(learners, lambda protocol: protocol.open(round))
        letters += self.beliefs.open(round, names) if self.beliefs else []
        return self._sort(letters + (self.signals.open(names) if self.signals else []))

    def phase(self, incoming: list[Letter]) -> Phase:
        about_beliefs, signals, inboxes = [], [], defaultdict(list)
        for letter in self._kept + incoming:
            if self.beliefs and isinstance(letter.message, AboutBeliefs):
                about_beliefs.append(letter)
            elif isinstance(letter.message, Signal):
                signals.append(letter)
            else:
                inboxes[letter.receiver].append(letter)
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

    def exchange(self, round: int, names: Sequence[str] | None = None) -> list[Letter]:
        return self._finish(self.open(round, names))

    def receive(self, letters: list[Letter]) -> list[Letter]:
        return self._finish(self.phase(letters))

    def meet(self, name: str, alive: frozenset[str]) -> list[Letter]:
        """These are the neighbours that the node can reach now."""
        letters = ask([self.learners[name]] if name in self.learners else [], lambda protocol: protocol.meet(alive))
        return self._finish(self._sort(letters + (self.beliefs.meet(name, alive) if self.beliefs else [])))

    def expire(self, round: int) -> list[Letter]:
        """The deadline of this round has come."""
        return self._finish(self._sort(ask(list(self.learners.values()), lambda protocol: protocol.expire(round))))

    def _finish(self, phase: Phase) -> list[Letter]:
        outgoing = phase.outgoing
        while self._kept:
            outgoing += self.phase([]).outgoing
        self.close()
        return outgoing

    def _sort(self, letters: list[Letter]) -> Phase:
        self._kept = [letter for letter in letters if letter.receiver in self.learners]
        return Phase([letter for letter in letters if letter.receiver not in self.learners], bool(letters))
