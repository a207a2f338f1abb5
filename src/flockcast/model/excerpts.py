"""The readings around incidents, kept for the report once they have left their site's last ticks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from flockcast.model.alerts import Alert
from flockcast.model.monitors.episodes import Episode
from flockcast.model.scores import DRAWN, TAIL, Scores
from flockcast.storage import Tree

MARGIN = 36  # ticks that are kept on each side of an incident

Incident = Alert | Episode


class Excerpt(NamedTuple):
    """Of one site, oldest first. The ticks have gaps between incidents."""

    ticks: np.ndarray
    rows: np.ndarray  # DRAWN


NOTHING = Excerpt(np.empty(0, np.int64), np.empty(0, DRAWN))


class Excerpts(dict[str, Excerpt]):
    """By site."""

    def keep(
        self, dropped: Mapping[str, Excerpt], incidents: Iterable[Incident], patience: Callable[[str], int]
    ) -> None:
        """Of the rows that the scores have `dropped`, those around `incidents`. A silence began `patience` earlier."""
        spans = defaultdict(list)
        for incident in incidents:
            if incident.site in dropped:
                marked = _ticks(incident)
                wait = patience(incident.site) if incident.kind == "silent" else 0
                spans[incident.site].append((min(marked) - wait - MARGIN, max(marked) + MARGIN))
        for name, own in spans.items():
            (ticks, rows), (first, last) = dropped[name], np.array(own).T
            near = np.flatnonzero(((first[:, None] <= ticks) & (ticks <= last[:, None])).any(axis=0))
            if len(near):
                old = self.get(name, NOTHING)
                earlier = old.ticks.searchsorted(ticks[near[0]])  # rows may be run again
                joined = np.concatenate([old.rows[:earlier].view(np.float64), rows[near].view(np.float64)])
                self[name] = Excerpt(np.append(old.ticks[:earlier], ticks[near]), joined.view(DRAWN))

    def narrow(self, incidents: Iterable[Incident]) -> None:
        """Drop each run of ticks that none of `incidents` is in, or follows. A site's last may lead up to one."""
        marks: dict[str, list[int]] = defaultdict(list)
        for incident in incidents:
            marks[incident.site] += _ticks(incident)
        for name, (ticks, rows) in list(self.items()):
            runs = ticks - np.arange(len(ticks))  # the same throughout each
            before = ticks.searchsorted(marks[name], "right") - 1
            wanted = (runs == runs[before[before >= 0], None]).any(axis=0)
            if not wanted.any():
                del self[name]
            elif not wanted.all():
                self[name] = Excerpt(ticks[wanted], rows[wanted])

    def to_tree(self) -> Tree:
        return {name: (ticks, rows.view(np.float64)) for name, (ticks, rows) in self.items()}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls({name: Excerpt(ticks, values.view(DRAWN)) for name, (ticks, values) in tree.items()})


def tail(scores: Scores, name: str, tick: int) -> Excerpt:
    """The last rows of a site that has learnt up to `tick`."""
    rows = scores.tail(name)
    return Excerpt(np.arange(tick + 1 - len(rows), tick + 1), rows)


def pushed_out(scores: Scores, names: Sequence[str], runs: np.ndarray, dropped: np.ndarray) -> dict[str, Excerpt]:
    """What `Scores.add_runs` has just returned for these runs, by site."""
    found = {}
    for name, (tick, count, out) in zip(names, runs[["tick", "count", "out"]].tolist(), strict=True):
        if (real := min(count, scores.rows(name) - TAIL)) > 0:  # a young site's tail had room
            found[name] = Excerpt(np.arange(count - real, count) + tick - TAIL, dropped[out : out + count][-real:])
    return found


def _ticks(incident: Incident) -> tuple[int, ...]:
    return (incident.tick,) if isinstance(incident, Alert) else (incident.time, incident.raised)
