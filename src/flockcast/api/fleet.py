"""A flock in one process."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Self

import msgspec
import networkx as nx
import pandas as pd
from numpy.typing import ArrayLike

from flockcast.api.forecaster import Forecaster
from flockcast.api.group import Group
from flockcast.api.nodes import Forecasters, NodeError, Regressors
from flockcast.api.regressor import Regressor
from flockcast.api.settings import ForecasterSettings
from flockcast.errors import InputError
from flockcast.model.monitors import episodes
from flockcast.options import checks
from flockcast.options.keywords import naming_keywords
from flockcast.pickling import public
from flockcast.sharing import Place, Sharing
from flockcast.sharing.graph import places, uniform
from flockcast.storage import Storable, Tree
from flockcast.transport.shard import Shard
from flockcast.transport.webhook import Receiver


@public
class Fleet(Mapping[Hashable, Any], Storable):
    """A node for each vertex of a NetworkX graph, each a new model with the settings of `model`.

    Particles make `hops` hops for each sample, drawn from the rows of `transition` (by default, to any neighbour
    alike); `exact` keeps to Algorithm 1 to the letter. Beliefs are exchanged every `interval` rounds, and brought up
    to date from a node's last `log` samples. With `share="signals"`, forecasters also pass on their latest errors and
    level in every round, which reveal much of their readings. `webhook` is a URL to post their episodes to.
    """

    kind = "Fleet"

    @naming_keywords
    def __init__(
        self,
        model: Regressor | Forecaster,
        graph: nx.Graph,
        *,
        transition: ArrayLike | None = None,
        hops: int = 3,
        exact: bool = False,
        interval: int = 8,
        log: int = 64,
        share: str = "models",
        webhook: str | None = None,
        webhook_format: str | None = None,
    ) -> None:
        if not isinstance(model, Regressor | Forecaster):
            raise InputError(f"a fleet is made of a Regressor or a Forecaster, not {model!r:.40}")
        if (signals := checks.share(share) == "signals") and isinstance(model, Regressor):
            raise InputError("only forecasters can share signals, since a regressor's samples have no common time")
        self._members: Regressors | Forecasters = (
            Regressors(model.settings, {}) if isinstance(model, Regressor) else Forecasters(Group(model.settings, ()))
        )
        self._round = 0
        self._join(places(graph, Sharing(hops, bool(exact), interval, log, signals), transition))
        if webhook is not None:
            self.post_to(webhook, webhook_format)
        elif isinstance(model, Forecaster):
            self._group.post_to(model._group.receiver)

    def __getitem__(self, node: Hashable) -> Any:
        return self._members.models[self._places[node].name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    @property
    def episodes(self) -> pd.DataFrame:
        """The latest incidents and warnings of all the nodes, oldest first, with the columns of episodes.csv."""
        table = episodes.frame(self._group.episodes.all(), self._group.calendar)
        nodes = {place.name: node for node, place in self._places.items()}
        return table.assign(site=[nodes[name] for name in table["site"]])

    def post_to(self, webhook: str | None, webhook_format: str | None = None) -> None:
        """Post each episode to this URL from now on, as after `load`. None stops it."""
        self._group.post_to(Receiver(webhook, webhook_format))

    @naming_keywords
    def learn_one(self, rows: Mapping[Hashable, Any]) -> None:
        """One round. Each value is the arguments of that node's `learn_one`; a node may have none this round.

        If any row is refused, nothing has changed.
        """
        if not hasattr(rows, "keys"):
            raise InputError(f"a round must map each node to its row, not be {rows!r:.40}")
        self._check_nodes(rows.keys())
        arguments = {
            place.name: rows[node] if isinstance(rows[node], tuple) else (rows[node],)
            for node, place in self._places.items()
            if node in rows
        }
        try:
            round = self._members.learn(arguments, self._round)
        except NodeError as error:
            node = next(node for node, place in self._places.items() if place.name == error.name)
            raise InputError(f"node {node!r}: {error}") from None
        if round is not None:
            self._members.exchange(round)
            self._round = round + 1

    def add(self, node: Hashable, neighbours: Iterable[Hashable] = ()) -> None:
        """A new node, linked to `neighbours`. It takes on what they have learnt at the next exchange."""
        if node is None or not isinstance(node, Hashable):
            raise InputError(f"{node!r:.40} cannot be a node of a graph; use a name or a number")
        if not isinstance(neighbours, Iterable):
            raise InputError(f"the neighbours must be a list of nodes, not {neighbours!r:.40}")
        neighbours, graph = list(neighbours), self._graph()
        self._check_nodes(neighbours)
        if node in self._places:
            raise InputError(f"there is already a node {node!r} in the graph")
        graph.add_node(node)
        graph.add_edges_from((node, other) for other in neighbours)
        self._join(places(graph, self._sharing()))

    def remove(self, node: Hashable) -> None:
        """Forget a node and its links. Its rows stay in the beliefs that have passed it."""
        self._check_nodes([node])
        graph = self._graph()
        graph.remove_node(node)
        self._join(places(graph, self._sharing()))

    def to_tree(self) -> Tree:
        members = self._members
        if isinstance(members, Regressors):
            nodes = [(node, self[node].to_tree()) for node in self]
            return {"kind": Regressor.kind, "round": self._round, "nodes": nodes}
        return {
            "kind": Forecaster.kind,
            "round": self._round,
            "nodes": list(self._places.items()),
            "group": members.group.to_tree(members.models),
            "shard": members.shard.to_tree() if members.shard else None,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        fleet, nodes = cls.__new__(cls), {_hashable(node): value for node, value in tree["nodes"]}
        if tree["kind"] == Regressor.kind:
            models = [Regressor.from_tree(model) for model in nodes.values()]
            found = [msgspec.convert(model["place"], Place) for model in nodes.values()]
            by_name = {place.name: model for place, model in zip(found, models, strict=True)}
            fleet._members = Regressors(models[0].settings, by_name)
        else:
            found = [msgspec.convert(place, Place) for place in nodes.values()]
            settings = msgspec.convert(tree["group"]["settings"], ForecasterSettings)
            shard = None if tree["shard"] is None else Shard.from_tree(tree["shard"])
            fleet._members = Forecasters(
                Group.from_tree(tree["group"], settings, shard.sites if shard else None), shard
            )
        fleet._round = int(tree["round"])
        fleet._join(dict(zip(nodes, found, strict=True)))
        return fleet

    @property
    def _group(self) -> Group:
        if isinstance(self._members, Regressors):
            raise InputError("only a fleet of forecasters has episodes")
        return self._members.group

    def _join(self, found: dict[Hashable, Place]) -> None:
        self._members.join({place.name: place for place in found.values()})
        self._places = found

    def _check_nodes(self, nodes: Iterable[Hashable]) -> None:
        for node in nodes:
            if node not in self._places:
                raise InputError(f"there is no node {node!r} in the graph")

    def _sharing(self) -> Sharing:
        return next(iter(self._places.values())).sharing

    def _graph(self) -> nx.Graph:
        if any(place.chances != uniform(len(place.neighbours)) for place in self._places.values()):
            raise InputError("a fleet with a transition matrix of its own cannot gain or lose nodes")
        nodes = {place.name: node for node, place in self._places.items()}
        return nx.Graph({node: [nodes[name] for name in place.neighbours] for node, place in self._places.items()})


def _hashable(node: Hashable | list[Hashable]) -> Hashable:
    return tuple(map(_hashable, node)) if isinstance(node, list) else node
