"""A replay's sites as Ray actors, a shard to each. All that passes between them is in flockcast's own format."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import NoneType
from typing import TypeVar

import numpy as np

from flockcast import storage
from flockcast.batch.replay.sites import Drained, Replay, Task
from flockcast.model.driver.commons import Census
from flockcast.model.panels import VERDICT
from flockcast.model.rows import Rows
from flockcast.sharing.exchange import Phase
from flockcast.sharing.messages import Envelope
from flockcast.storage import Tree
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
        if method == "census":
            return storage.pack(replay.shard.census(storage.unpack(data, int), replay.shard.sites.commons.groups))
        if method == "teach":
            return storage.pack(self._teach(*storage.unpack(data, tuple[int, Census, dict])))
        tick = storage.unpack(data, int)
        if method == "close":
            replay.shard.close()
            replay.revise(tick)
            return storage.pack(None)
        if method == "drain":
            return storage.pack(_with_verdicts_as(np.dtype(np.int8), replay.drain(tick)))
        of_a_tick: dict[str, Callable[[int], object]] = {"learn": replay.learn, "open": replay.shard.open}
        return storage.pack(of_a_tick[method](tick))

    def _teach(self, round: int, census: Census, trees: Tree) -> Tree:
        """Take the groups as another actor left them, teach those of the census, and hand them on."""
        shard, here = self._replay.shard, self._replay.shard.sites.commons.groups
        shard.restore_groups({group: trees[group] for group in here if group in trees}, shard.sites.spec)
        shard.teach(round, {group: sites for group, sites in census.items() if group in here})
        return shard.groups_tree(group for group in census if group in here)


def _with_verdicts_as(dtype: np.dtype, drained: Drained) -> Drained:
    """The format has no arrays of records, so these travel as their bytes."""
    stretches = {name: own._replace(verdicts=own.verdicts.view(dtype)) for name, own in drained.stretches.items()}
    return drained._replace(stretches=stretches)


class Actors:
    """They stand in for a `Replay`. `homes` gives each site's actor, and `spread` the groups that several have."""

    def __init__(self, call: Call, homes: Mapping[str, int], spread: Collection[str]) -> None:
        self._call, self._homes, self._spread = call, homes, spread
        self._count = max(homes.values()) + 1

    def learn(self, through: int) -> None:
        self._each("learn", through, NoneType)

    def exchange(self, round: int) -> None:
        if self._spread:
            self._teach_in_turn(round)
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

    def copies(self, names: Iterable[str]) -> dict[str, Tree]:
        return self.gather().copies(names)

    def gather(self) -> Replay:
        whole, *others = self._each("to_tree", None, dict)
        for part in others:
            whole["shard"]["sites"] |= part["shard"]["sites"]
            whole["shard"]["groups"] |= part["shard"]["groups"]
            if part["twins"]:
                whole["twins"]["sites"] |= part["twins"]["sites"]
        return Replay.from_tree(whole)

    def _teach_in_turn(self, round: int) -> None:
        """Such a group's common part goes from actor to actor, so it meets its sites in the usual order."""
        counts = self._each("census", round, Census)
        census = {group: sum(own.get(group, 0) for own in counts) for group in self._spread}
        trees: Tree = {}
        idle = storage.pack((round, {}, {}))
        for actor in range(self._count):
            arguments = [storage.pack((round, census, trees)) if each == actor else idle for each in range(self._count)]
            trees |= storage.unpack(self._call("teach", arguments)[actor], dict)
        self._call("teach", [storage.pack((round, {}, trees))] * self._count)

    def _each(self, method: str, argument: int | None, kind: type[Reply]) -> list[Reply]:
        return [storage.unpack(reply, kind) for reply in self._call(method, [storage.pack(argument)] * self._count)]


@contextmanager
def actors(replay: Replay, tasks: Mapping[str, Task], count: int, address: str | None) -> Iterator[Actors]:
    names = sorted(replay.shard.places)
    count = min(count, len(names))
    homes = {name: number * count // len(names) for number, name in enumerate(names)}  # a ring's neighbours together
    shards = [[name for name in names if homes[name] == actor] for actor in range(count)]
    packed = [
        storage.pack((replay.to_tree(own), {name: tasks[name] for name in own if name in tasks})) for own in shards
    ]
    groups = replay.shard.sites.commons.groups
    spread = [group for group, sites in groups.items() if len({homes[name] for name in sites}) > 1]
    with cluster.start(Actor, packed, address) as call:
        yield Actors(call, homes, spread)
