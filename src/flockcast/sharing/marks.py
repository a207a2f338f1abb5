"""Which rows a belief has passed, and the rule for adopting one: take the belief that has passed more of others' rows.

A belief has a mark for each node, the longest unchanged first. A node is known here by a key made from its name.

In a large fleet, marks are crowded out. The totals then no longer show whose rows a belief lacks, and one neighbour
could win for ever. So each has a turn, in which its belief is taken unless it is far worse.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.noise import branch
from flockcast.kernels.records import Record
from flockcast.readings.fleet_clock import NEVER

MARKS = 128  # the most that a belief carries, so that a node's work does not grow with the fleet
CROWD = 64  # marks that show a fleet which may be too large for them
TURNS = 16  # exchanges between a neighbour's turns, or the node's degree if that is more
NONE = -1  # in place of a site or an edge

MARK = np.dtype([("node", "i8"), ("time", "i8"), ("passed", "i8"), ("life", "i8")])  # as in `messages.Mark`
LEDGER = np.dtype(
    [
        ("count", "i8"),  # of marks
        ("total", "i8"),  # of the rows that they have passed
        ("floor", "i8"),  # the latest time of any mark that was crowded out
    ]
)
MEMBER = np.dtype(
    [
        ("node", "i8"),
        ("life", "i8"),
        ("interval", "i8"),  # rounds between its exchanges
        ("first", "i8"),  # the range of its edges
        ("end", "i8"),
    ]
)
EDGE = np.dtype(
    [
        ("node", "i8"),  # the neighbour,
        ("site", "i8"),  # its place here, or NONE if it is elsewhere,
        ("offer", "i8"),  # and what `others` gives for its belief
    ]
)


class Marks(NamedTuple):
    """By site."""

    entries: np.ndarray  # MARK
    ledgers: np.ndarray  # LEDGER


def blank(sites: int) -> Marks:
    ledgers = np.zeros(sites, LEDGER)
    ledgers["floor"] = NEVER
    return Marks(np.zeros((sites, MARKS), MARK), ledgers)


@kernel
def others(marks: Marks, site: int, node: int) -> int:
    """The rows of other nodes that the belief at `site` would have passed, once at `node`."""
    ledger = marks.ledgers[site]
    gone = _displaced(marks.entries[site], ledger, node)
    return ledger.total - (0 if gone == NONE else marks.entries[site, gone].passed)


@kernel
def offer(marks: Marks, members: np.ndarray, edges: np.ndarray, sites: np.ndarray) -> None:
    """Start an exchange: the neighbours that are here make their offers to `sites`. Those elsewhere send theirs."""
    for site in sites:
        member = members[site]
        for edge in edges[member.first : member.end]:
            edge.offer = 0 if edge.site == NONE else others(marks, edge.site, member.node)


@kernel
def accepts(marks: Marks, members: np.ndarray, site: int, edge: int, offer: int, round: int) -> bool:
    """Whether the site would give up its belief for one that comes along this edge."""
    member = members[site]
    return _is_enough(offer, others(marks, site, member.node), edge == _turn(marks.ledgers[site], member, round))


@kernel
def choose(marks: Marks, members: np.ndarray, edges: np.ndarray, sites: np.ndarray, round: int) -> np.ndarray:
    """For each site, the edge whose turn it is, or else the best, of those that it accepts. Ties go by lot."""
    chosen = np.full(len(sites), NONE)
    for number, site in enumerate(sites):
        member = members[site]
        present, turn = others(marks, site, member.node), _turn(marks.ledgers[site], member, round)
        best = 0, 0, 0.0
        for edge in range(member.first, member.end):
            rank = int(edge == turn), edges[edge].offer, float(branch(edges[edge].node, round))
            if rank > best and _is_enough(edges[edge].offer, present, edge == turn):
                best = rank
                chosen[number] = edge
    return chosen


@kernel
def own(marks: Marks, members: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Each site's MARK in its belief. Without one, any row up to the floor may have been absorbed."""
    found = np.zeros(len(sites), MARK)
    for number, site in enumerate(sites):
        member, mark, ledger = members[site], found[number], marks.ledgers[site]
        mark.node = member.node
        mark.life = member.life
        mark.time = ledger.floor
        for entry in marks.entries[site, : ledger.count]:
            if entry.node == member.node:
                mark.passed = entry.passed
                mark.time = entry.time if entry.life == member.life else NEVER  # another life's times mean nothing
    return found


@kernel
def move(marks: Marks, sites: np.ndarray, moved: np.ndarray) -> None:
    """Put each of the `moved` marks last in its site's belief."""
    for number, site in enumerate(sites):
        entries, ledger, mark = marks.entries[site], marks.ledgers[site], moved[number]
        gone = _displaced(entries, ledger, mark.node)
        if gone != NONE:
            _drop(entries, ledger, gone, entries[gone].node != mark.node)
        entries[ledger.count] = mark
        ledger.count += 1
        ledger.total += mark.passed


@inline
def _is_enough(offer: int, present: int, in_turn: bool) -> bool:
    return offer > (present // 2 if in_turn else present)


@inline
def _turn(ledger: Record, member: Record, round: int) -> int:
    """The edge whose turn it is, or NONE. Each node starts elsewhere in the cycle."""
    degree = member.end - member.first
    cycle = max(degree, TURNS)
    place = (round // member.interval + member.node % cycle) % cycle
    return member.first + place if place < degree and ledger.count > CROWD else NONE


@helper
def _displaced(entries: np.ndarray, ledger: Record, node: int) -> int:
    for number in range(ledger.count):
        if entries[number].node == node:
            return number
    return 0 if ledger.count == len(entries) else NONE


@inline
def _drop(entries: np.ndarray, ledger: Record, gone: int, crowded_out: bool) -> None:
    if crowded_out:
        ledger.floor = max(ledger.floor, entries[gone].time)
    ledger.total -= entries[gone].passed
    ledger.count -= 1
    for number in range(gone, ledger.count):
        entries[number] = entries[number + 1]
