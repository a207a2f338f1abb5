"""Rounds in lock step: what is sent in one phase arrives at the start of the next, wherever the nodes are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

from flockcast.models.base import Model
from flockcast.sharing.messages import Final
from flockcast.sharing.post import Letter, ask, deliver


class Shard:
    """Some of the nodes. Letters between them stay here; the rest are handed back."""

    def __init__(self, models: Mapping[str, Model]) -> None:
        self.models = models
        self._kept: list[Letter] = []
        self._unread: dict[str, list[Letter]] = {}

    def open(self, round: int) -> tuple[list[Letter], bool]:
        return self._sort(
            [letter for model in self.models.values() for letter in ask(model.lanes, lambda lane: lane.open(round))]
        )

    def phase(self, incoming: list[Letter]) -> tuple[list[Letter], bool]:
        inboxes, replies = defaultdict(list), []
        for letter in self._kept + incoming:
            inboxes[letter.receiver].append(letter)
        for name, inbox in inboxes.items():
            self.catch_up(name)
            if all(isinstance(letter.message, Final) for letter in inbox):
                self._unread[name] = inbox
            else:
                replies += deliver(self.models[name].lanes, inbox)
        return self._sort(replies)

    def catch_up(self, name: str) -> None:
        """Call this before using a node. Letters that need no reply wait until then, so that its weights come into
        the cache once, and one thread's long replay of a log overlaps another's Python."""
        if inbox := self._unread.pop(name, None):
            deliver(self.models[name].lanes, inbox)

    def exchange(self, round: int) -> None:
        """A whole round, where this is the only shard."""
        _, busy = self.open(round)
        while busy:
            _, busy = self.phase([])
        for name in list(self._unread):
            self.catch_up(name)

    def _sort(self, letters: list[Letter]) -> tuple[list[Letter], bool]:
        """The letters for other shards, and whether there were any letters at all."""
        self._kept = [letter for letter in letters if letter.receiver in self.models]
        return [letter for letter in letters if letter.receiver not in self.models], bool(letters)


class Engine(Protocol):
    def __call__(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every shard, each with its own arguments, and wait for them all."""


def exchange(engine: Engine, homes: Mapping[str, int], shards: int, round: int) -> None:
    """Open a round, and deliver letters until there are none. `homes` gives each node's shard."""
    results = engine("open", [(round,)] * shards)
    while any(busy for _, busy in results):
        incoming: list[list[Letter]] = [[] for _ in range(shards)]
        for letters, _ in results:
            for letter in letters:
                incoming[homes[letter.receiver]].append(letter)
        results = engine("phase", [(letters,) for letters in incoming])


@contextmanager
def threads(shards: Sequence[Shard]) -> Iterator[Engine]:
    """A thread for each shard. The kernels release the GIL."""
    with ThreadPoolExecutor(len(shards)) as pool:

        def call(method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
            others = [
                pool.submit(getattr(shard, method), *given)
                for shard, given in zip(shards[1:], arguments[1:], strict=True)
            ]
            return [getattr(shards[0], method)(*arguments[0]), *(future.result() for future in others)]

        yield call
