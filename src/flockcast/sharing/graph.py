"""From a graph to each node's place in it."""

from collections.abc import Hashable, Sequence

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.options.layout import plain_spaces
from flockcast.options.model import Edges, Options
from flockcast.sharing.protocol import Place, Sharing


def places(graph: nx.Graph, sharing: Sharing, transition: ArrayLike | None = None) -> dict[Hashable, Place]:
    """`transition` has a row and a column for each vertex, in the graph's order. None is the paper's uniform walk."""
    if not isinstance(graph, nx.Graph) or not len(graph):
        raise InputError("the graph must be a NetworkX graph with at least one node")
    limits.check("the number of nodes", len(graph), limits.SITES)
    if len({str(node) for node in graph}) < len(graph):
        raise InputError("two nodes of the graph have the same name when written as text")
    graph = nx.Graph(graph)  # a link carries messages both ways
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    index = {node: number for number, node in enumerate(graph)}
    matrix = None if transition is None else _checked(transition, graph)

    found = {}
    for component in nx.connected_components(graph):
        members = sorted(component, key=str)
        if matrix is None:
            visits = np.array([max(graph.degree(node), 1) for node in members], float)
        else:
            rows = [index[node] for node in members]
            visits = _stationary(matrix[np.ix_(rows, rows)])
        for node, share in zip(members, visits / visits.sum(), strict=True):
            neighbours = sorted(graph[node], key=str)
            if matrix is None:
                chances = uniform(len(neighbours))
            else:
                chances = tuple(float(matrix[index[node], index[other]]) for other in (*neighbours, node))
            exponent = float(1 / (sharing.hops * share))  # (17): 2|E| / (a · degree) for the uniform walk
            found[node] = Place(str(node), tuple(map(str, neighbours)), chances, exponent, sharing)
    return {node: found[node] for node in graph}


def site_places(options: Options, names: Sequence[str], strict: bool = True, group: str = "") -> dict[str, Place]:
    """Of sites in one process, where a complete graph may be a group."""
    if not options.has_groups:
        return node_places(options, names, strict)
    sharing = Sharing.of(options)
    return {name: Place(name, (), uniform(0), 1.0, sharing, group=group) for name in names}


def node_places(options: Options, names: Sequence[str], strict: bool = True) -> dict[str, Place]:
    """On the graph that the options give. Unless `strict`, an edge may name a site that has not joined yet."""
    if isinstance(options.graph, str):
        if options.graph == "complete":
            limits.check("the number of sites in a complete graph", len(names), limits.COMPLETE)
        graph = {"ring": nx.cycle_graph, "complete": nx.complete_graph, "none": nx.empty_graph}[options.graph](names)
    else:
        graph = nx.empty_graph(names)
        if strict and (absent := absent_ends(options, names)):
            raise InputError(f"--graph has an edge to {min(absent)!r}, which is not a site; remove or correct it")
        graph.add_edges_from(edge for edge in _edges(options, names) if edge[0] in graph and edge[1] in graph)
    return {place.name: place for place in places(graph, Sharing.of(options)).values()} if names else {}


def absent_ends(options: Options, names: Sequence[str]) -> set[str]:
    """The ends of listed edges that are not among `names`."""
    return {end for edge in _edges(options, names) for end in edge} - set(names)


def uniform(degree: int) -> tuple[float, ...]:
    """The paper's walk: to any neighbour alike. A particle stays only where there is none."""
    return (*(1 / degree for _ in range(degree)), float(not degree))


def _edges(options: Options, names: Sequence[str]) -> Edges:
    """The listed ones. An end also matches the name that a table's reader makes of it, with plain spaces."""
    if isinstance(options.graph, str):
        return []
    sites = set(names)
    unmatched = {end for edge in options.graph for end in edge} - sites
    respaced = {end: plain for end in unmatched if (plain := plain_spaces(end)) in sites}
    return [(respaced.get(a, a), respaced.get(b, b)) for a, b in options.graph]


def _checked(transition: ArrayLike, graph: nx.Graph) -> np.ndarray:
    nodes = list(graph)
    try:
        matrix = np.array(transition, float)
    except (TypeError, ValueError):
        raise InputError("the transition matrix must be a square array of numbers") from None
    if matrix.shape != (len(nodes), len(nodes)):
        raise InputError(f"the transition matrix has shape {matrix.shape}, but the graph has {len(nodes)} nodes")
    for node, row in zip(nodes, matrix, strict=True):
        if not (row >= 0).all():
            raise InputError(f"the transition matrix has a negative or missing entry in the row of node {node!r}")
        if abs(row.sum() - 1) > 1e-6:
            raise InputError(f"each row of the transition matrix must sum to 1, but node {node!r} has {row.sum():g}")
        for other in (nodes[column] for column in row.nonzero()[0]):
            if other != node and other not in graph[node]:
                raise InputError(f"the transition matrix goes from {node!r} to {other!r}, but they share no edge")
    return matrix


def _stationary(matrix: np.ndarray) -> np.ndarray:
    if not nx.is_strongly_connected(nx.DiGraph(matrix > 0)):
        raise InputError("the transition matrix must let a particle reach every node of its component")
    return np.linalg.solve(np.eye(len(matrix)) - matrix.T + 1, np.ones(len(matrix)))
