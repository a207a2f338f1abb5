"""Where each site's model is: in memory, in the store, or still in its checkpoint.

A model comes back from the store bit for bit. Only sites with no edges leave memory, since a neighbour's model is
needed at every round, and only under the compiled trainer, which keeps nothing outside its arrays.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from flockcast.model.scores import Scores
from flockcast.serve.engine.checkpoint import Checkpoint, SiteSummary
from flockcast.serve.engine.neighbours import Neighbours
from flockcast.serve.engine.site import Site
from flockcast.serve.engine.spill import SpillFile
from flockcast.storage import Tree, arrays

RECENT = ("recent_rmse", "recent_relative_rmse", "recent_coverage")
IN_USE = 80  # the models that were used last, which never leave. One step of the core needs fewer
PLACED = 64  # restored sites that are given their arrays at once
# Sites that send in turn would all miss if the least recently used model always left. So mostly a recent one does,
# and the rest turn over slowly: bimodal insertion (Qureshi and others, 2007).
TURNOVER = 16


class Room(NamedTuple):
    """In memory, by the number of sites."""

    models: int = sys.maxsize
    news: int = sys.maxsize  # that keep all their alerts and episodes. More sites keep fewer each


class Paging:
    def __init__(self, sites: dict[str, Site], neighbours: Neighbours, scores: Scores, store: SpillFile) -> None:
        self.room = Room()
        self.can_evict = not neighbours.has_edges and neighbours.shard.sites.spec.design.compiled
        self.lives: dict[str, int] = {}  # of the sites that have a model
        self.resident: OrderedDict[str, None] = OrderedDict()  # the least recently used first
        self.unread: dict[str, Callable[[], Checkpoint | None]] = {}  # whose models are still in their checkpoints
        self.unfolded: set[str] = set()  # whose timelines may be in memory without their models
        self._sites, self._neighbours, self._scores, self._store = sites, neighbours, scores, store
        self._shard, self._models = neighbours.shard, neighbours.shard.sites
        self._unplaced: list[str] = []  # restored sites of a graph with edges, which have no arrays yet
        self._evictions = 0

    @property
    def is_crowded(self) -> bool:
        return self.can_evict and len(self._sites) > self.room.models

    @property
    def next_to_read(self) -> str | None:
        """A site that nobody has needed yet, while there is room for it."""
        return None if self.can_evict and len(self.resident) >= self.room.models else next(iter(self.unread), None)

    def is_out(self, name: str) -> bool:
        """Whether the site's model is out of memory for want of room."""
        return self.is_crowded and name not in self.resident

    def standing(self, name: str) -> SiteSummary | None:
        """None for a site that has no model, or whose checkpoint is unread and does not say."""
        if name not in self.resident:
            return self._sites[name].standing
        recent = {key: float(column[0]) for key, column in self.recent([name]).items()}
        return SiteSummary(self._models.patience(self._neighbours.key(name)), **recent)

    def recent(self, names: list[str]) -> dict[str, np.ndarray]:
        """Each recent figure of the first step, by site. It brings no model into memory."""
        standings = [self._sites[name].standing for name in names]
        columns = {key: np.array([getattr(one, key, np.nan) for one in standings], float) for key in RECENT}
        scored = [number for number, name in enumerate(names) if name in self._scores.store.index]
        figures = self._scores.first_step(names[number] for number in scored)
        for key, column in columns.items():
            column[scored] = figures[key]
        return columns

    def start(self, names: Iterable[str]) -> None:
        """Give these sites new models."""
        for name in names:
            self._enter(name)
            self.lives[name] = self._sites[name].life
        self._lay_graph()

    def expect(self, name: str, read: Callable[[], Checkpoint | None]) -> None:
        self.lives[name], self.unread[name] = self._sites[name].life, read
        if self._neighbours.has_edges:
            self._unplaced.append(name)

    def place_some(self) -> bool:
        """Give some restored sites their arrays, and then lay the graph. Returns whether that had all been done."""
        if not self._unplaced:
            return True
        self._models.add(map(self._neighbours.key, self._unplaced[-PLACED:]))
        del self._unplaced[-PLACED:]
        self._lay_graph()
        return False

    def fetch(self, name: str) -> None:
        """Have the site's model in memory, if it has one that is not `unread`."""
        if name in self.resident:
            self.resident.move_to_end(name)
        elif name in self.lives:
            data, start = memoryview(self._store[name, "model"]), 0
            self._enter(name)
            self._scores.store.add([name])
            for cells in self._memory(name):
                cells[:], start = data[start : start + len(cells)], start + len(cells)

    def read(self, name: str) -> Checkpoint | None:
        """Take the model from the site's checkpoint. If that is damaged, the model is new."""
        while not self.place_some():
            pass
        self.make_room()
        saved = self.unread[name]()
        if saved and saved.model:
            self._sites[name].group = saved.model.get("place", {}).get("group")
        self._enter(name)
        if saved and saved.model:
            self._shard.restore(self._neighbours.key(name), saved.model, saved.spec)
        if saved and saved.scores:
            self._scores.restore(name, saved.scores)
        del self.unread[name]
        return saved

    def trees(self, name: str) -> tuple[Tree | None, Tree | None]:
        """Of a model that is in memory, and of its scores."""
        model = self._shard.site_tree(self._neighbours.key(name)) if name in self.lives else None
        return model, self._scores.site_tree(name) if name in self._scores.store.index else None

    def forget(self, name: str) -> None:
        for key in ((name, "model"), (name, "timeline")):
            self._store.pop(key, None)
        self.unread.pop(name, None)
        self.unfolded.discard(name)
        self._neighbours.share()
        if name in self.resident:
            self._leave(name)
        if self.lives.pop(name, None) is not None:
            self._lay_graph()

    def make_room(self) -> None:
        """For one more model. If the disk is full, NotKept is raised and nothing has changed."""
        if not self.can_evict or len(self.resident) < max(self.room.models, IN_USE + 1):
            return
        self._store.check()
        self._neighbours.share()  # a round that is due still finds the site
        self._evictions += 1
        is_oldest = self._evictions % TURNOVER == 0
        name = next(iter(self.resident) if is_oldest else islice(reversed(self.resident), IN_USE, None))
        self._scores.store.add([name])
        self._store[name, "model"] = b"".join(part.data for part in self._memory(name))
        self._sites[name].standing = self.standing(name)
        self.unfolded.add(name)
        self._leave(name)

    def fold(self) -> None:
        """Put away the timelines of the sites that are out of memory. Nothing may still refer to one."""
        if self.is_crowded:
            for name in self.unfolded:
                if name not in self.resident:
                    self._fold(name)
            self.unfolded.clear()

    def _fold(self, name: str) -> None:
        def unfold() -> bytes:
            self.unfolded.add(name)
            return self._store[name, "timeline"]

        if packed := self._sites[name].fold(unfold):
            self._store[name, "timeline"] = packed

    def _lay_graph(self) -> None:
        if self._neighbours.has_edges and not self._unplaced:
            self._neighbours.join(self.lives)

    def _enter(self, name: str) -> None:
        if name in self.resident:
            return
        self.make_room()
        if not self._neighbours.has_edges:
            self._neighbours.add(name, self._sites[name].group)
        self.resident[name], self._sites[name].standing = None, None

    def _memory(self, name: str) -> Iterator[np.ndarray]:
        """The bytes of the site's arrays. They never outlast the process, so they need no names, which are slow."""
        for store in (*self._models.stores, self._scores.store):
            place = store.index[name]
            for array in arrays.leaves(store.arrays):
                yield array[place : place + 1].reshape(-1).view(np.uint8)

    def _leave(self, name: str) -> None:
        del self.resident[name]
        if name in self._scores.store.index:
            self._scores.store.remove(name)
        if not self._neighbours.has_edges:
            self._neighbours.remove(name)
