"""A replay's sites as Ray actors, a shard to each. All that passes between them is in flockcast's own format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import NoneType
from typing import TypeVar

import numpy as np

from flockcast import storage
from flockcast.batch.sites import Drained, Replay, Task
from flockcast.model.blocks import VERDICT
from flockcast.model.rows import Rows
from flockcast.sharing.exchange import Phase
from flockcast.sharing.messages import Envelope
from flockcast.transport import cluster

Reply = TypeVar("Reply")
Call = Callable[[str, list[bytes]], list[bytes]]  # a method of every actor, each with its own argument


class Actor:
    def __init__(self, data: bytes) -> None:
        tree, tasks = storage.unpack(data, tuple[dict, dict])
        self._replay = Replay.from_tree(tree)
        self._replay.feed({name: Task(Rows(*rows), mixed) for name, (rows, mixed) in tasks.items()})

    def call(self, method: str, data: bytes) -> bytes:
        replay = self._replay
        if method == "phase":
            return storage.pack(replay.shard.phase(storage.unpack(data, list[Envelope])))
        if method == "to_tree":
            return storage.pack(replay.to_tree())
        tick = storage.unpack(data, int)
        if method == "close":
            replay.shard.close()
            replay.revise(tick)
            return storage.pack(None)
        if method == "drain":
            return storage.pack(_with_verdicts_as(np.dtype(np.int8), replay.drain(tick)))
        of_a_tick: dict[str, Callable[[int], object]] = {"learn": replay.learn, "open": replay.shard.open}
        return storage.pack(of_a_tick[method](tick))


def _with_verdicts_as(dtype: np.dtype, drained: Drained) -> Drained:
    """The format has no arrays of records, so these travel as their bytes."""
    stretches = {name: own._replace(verdicts=own.verdicts.view(dtype)) for name, own in drained.stretches.items()}
    return drained._replace(stretches=stretches)


class Actors:
    """They stand in for a `Replay`. `homes` gives each site's actor."""

    def __init__(self, call: Call, homes: Mapping[str, int]) -> None:
        self._call, self._homes = call, homes
        self._count = max(homes.values()) + 1

    def learn(self, through: int) -> None:
        self._each("learn", through, NoneType)

    def exchange(self, round: int) -> None:
        phases = self._each("open", round, Phase)
        while any(phase.busy for phase in phases):
            incoming: list[list[Envelope]] = [[] for _ in phases]
            for envelope in (envelope for phase in phases for envelope in phase.outgoing):
                incoming[self._homes[envelope.receiver]].append(envelope)
            phases = [storage.unpack(reply, Phase) for reply in self._call("phase", list(map(storage.pack, incoming)))]
        self._each("close", round, NoneType)

    def drain(self, through: int) -> Drained:
        parts = [_with_verdicts_as(VERDICT, part) for part in self._each("drain", through, Drained)]
        return Drained(
            stretches={name: stretch for part in parts for name, stretch in part.stretches.items()},
            alerts=[alert for part in parts for alert in part.alerts],
            episodes=[episode for part in parts for episode in part.episodes],
            questions=[question for part in parts for question in part.questions],
        )

    def gather(self) -> Replay:
        whole, *others = self._each("to_tree", None, dict)
        for part in others:
            whole["shard"]["sites"] |= part["shard"]["sites"]
            if part["twins"]:
                whole["twins"]["sites"] |= part["twins"]["sites"]
        return Replay.from_tree(whole)

    def _each(self, method: str, argument: int | None, kind: type[Reply]) -> list[Reply]:
        return [storage.unpack(reply, kind) for reply in self._call(method, [storage.pack(argument)] * self._count)]


@contextmanager
def actors(replay: Replay, tasks: Mapping[str, Task], count: int, address: str | None) -> Iterator[Actors]:
    names = list(replay.shard.places)
    count = min(count, len(names))
    homes = {name: number * count // len(names) for number, name in enumerate(names)}  # a ring's neighbours together
    shards = [[name for name in names if homes[name] == actor] for actor in range(count)]
    packed = [
        storage.pack((replay.to_tree(own), {name: tasks[name] for name in own if name in tasks})) for own in shards
    ]
    with cluster.start(Actor, packed, address) as call:
        yield Actors(call, homes)
