"""A flock in one process."""

from collections.abc import Hashable, Iterator, Mapping
from copy import deepcopy
from typing import Any, Self

import networkx as nx

from flockcast.errors import InputError
from flockcast.models.base import Model
from flockcast.models.forecaster import Forecaster
from flockcast.models.regressor import Regressor
from flockcast.runtimes.lockstep import Shard
from flockcast.sharing import Sharing
from flockcast.sharing.graph import places
from flockcast.storage import Storable, Tree


class Fleet(Mapping[Hashable, Any], Storable):
    """A node for each vertex of a NetworkX graph, each a new model with the settings of `model`.

    Particles make `hops` hops for each sample, drawn from the rows of `transition` (by default, to any neighbour
    alike); `exact` keeps to Algorithm 1 to the letter. Beliefs are exchanged every `interval` rounds, and brought up
    to date from a node's last `log` samples.
    """

    kind = "Fleet"

    def __init__(
        self,
        model: Regressor | Forecaster,
        graph: nx.Graph,
        *,
        transition: Any = None,
        hops: int = 3,
        exact: bool = False,
        interval: int = 8,
        log: int = 64,
    ) -> None:
        if not isinstance(model, Model):
            raise InputError(f"a fleet is made of a Regressor or a Forecaster, not {model!r:.40}")
        self._models: dict[Hashable, Model] = {}
        self._round = 0
        for node, place in places(graph, Sharing(hops, bool(exact), interval, log), transition).items():
            self._models[node] = model.from_settings(model.settings)
            self._models[node].join(place)

    def __getitem__(self, node: Hashable) -> Any:
        return self._models[node]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def learn_one(self, rows: Mapping[Hashable, Any]) -> None:
        """One round. Each value is the arguments of that node's `learn_one`; a node may have none this round.

        If any row is refused, nothing has changed.
        """
        if not hasattr(rows, "keys"):
            raise InputError(f"a round must map each node to its row, not be {rows!r:.40}")
        for node in rows:
            if node not in self._models:
                raise InputError(f"there is no node {node!r} in the graph")
        arguments = {
            node: rows[node] if isinstance(rows[node], tuple) else (rows[node],) for node in self if node in rows
        }
        if any(model.shape is None for model in self._models.values()):
            self._learn_first(deepcopy(self._models), arguments)  # a rehearsal: the first rows must agree
            times = self._learn_first(self._models, arguments)
        else:
            checked = {node: _read(self._models[node], node, given) for node, given in arguments.items()}
            times = [self._models[node].absorb(row, self._round) for node, row in checked.items()]
        if not rows and next(iter(self._models.values())).timed:
            return  # no time has passed
        round = max((time for time in times if time is not None), default=self._round)
        Shard({str(node): model for node, model in self._models.items()}).exchange(round)
        self._round = round + 1

    def to_tree(self) -> Tree:
        kind = next(iter(self._models.values())).kind
        return {
            "kind": kind,
            "round": self._round,
            "nodes": [(node, model.to_tree()) for node, model in self._models.items()],
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        fleet, kind = cls.__new__(cls), Regressor if tree["kind"] == Regressor.kind else Forecaster
        fleet._models = {_hashable(node): kind.from_tree(model) for node, model in tree["nodes"]}
        fleet._round = int(tree["round"])
        return fleet

    def _learn_first(self, models: dict[Hashable, Model], rows: dict[Hashable, tuple[Any, ...]]) -> list[int | None]:
        """The first row fixes the shape for all: even a node with no row must be able to hold its neighbours'."""
        times = []
        for node, given in rows.items():
            leader, unshaped = models[node], models[node].shape is None
            times.append(leader.absorb(_read(leader, node, given), self._round))
            for model in models.values() if unshaped else ():
                model.follow(leader)
        return times


def _read(model: Model, node: Hashable, arguments: tuple[Any, ...]) -> Any:
    try:
        return model.read(*arguments)
    except (InputError, TypeError) as error:
        raise InputError(f"node {node!r}: {error}") from None


def _hashable(node: Any) -> Hashable:
    return tuple(map(_hashable, node)) if isinstance(node, list) else node
