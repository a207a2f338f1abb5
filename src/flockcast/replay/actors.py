"""Shards of sites as Ray actors. All that passes between them is in flockcast's own format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_type_hints

from flockcast import storage
from flockcast.replay.site import Site, Sites
from flockcast.runtimes import cluster
from flockcast.runtimes.lockstep import Engine


class Actor:
    def __init__(self, data: bytes) -> None:
        sites = {}
        for name, (tree, start, rows) in storage.unpack(data, dict).items():
            sites[name] = site = Site.from_tree(tree)
            site.start, site.rows = start, rows
        self.shard = Sites(sites)

    def call(self, method: str, data: bytes) -> bytes:
        if method == "sites":
            return storage.pack({name: site.to_tree() for name, site in self.shard.sites().items()})
        *kinds, _ = get_type_hints(getattr(Sites, method)).values()
        return storage.pack(getattr(self.shard, method)(*storage.unpack(data, tuple[*kinds])))  # type: ignore[valid-type]


@contextmanager
def actors(shards: Sequence[Sites], address: str | None) -> Iterator[Engine]:
    packed = [
        storage.pack({name: (site.to_tree(), site.start, site.rows) for name, site in shard.sites().items()})
        for shard in shards
    ]
    with cluster.start(Actor, packed, address) as call:

        def engine(method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
            replies = call(method, [storage.pack(given) for given in arguments])
            if method == "sites":
                return [
                    {name: Site.from_tree(tree) for name, tree in storage.unpack(reply, dict).items()}
                    for reply in replies
                ]
            return [storage.unpack(reply, get_type_hints(getattr(Sites, method))["return"]) for reply in replies]

        yield engine
