"""Copies of a site as it stood at a tick, to wind it back to when a later row changes.

The site's own weights go back too, so after a late or corrected row it is just as if its rows had come in order. What
it has from its neighbours cannot go back, and so sits out while the rows are played again.
"""

from collections.abc import Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import NamedTuple

from flockcast import storage
from flockcast.core import state, vetting
from flockcast.core.scores import Scores, Sheets
from flockcast.core.sites import Sites
from flockcast.core.spec import Spec
from flockcast.storage import Tree, arrays


class Own(NamedTuple):
    """All that follows from a site's own rows."""

    past: state.Past
    learnt: state.Learnt
    log: state.Log
    scores: Sheets


class Snapshots:
    """`name` is a site's in the scores, and `key` in the models. A tick of None is before its first row."""

    def __init__(self, models: Sites, scores: Scores, store: MutableMapping[Hashable, bytes]) -> None:
        self._models, self._scores, self.store = models, scores, store
        # Particles and descent keep weights of their own, which may have travelled. Those learn each row once.
        self.unlearns = models.spec.design.compiled
        self._blank = state.build(models.spec, models.log)[1]

    def take(self, name: str, key: str, tick: int) -> None:
        tree = arrays.to_tree(self._own(name, self._site(key)))
        self.store[name, tick] = storage.pack(tree | {"monitors": self._models._monitor_trees(key)})

    def carried_over(self, snapshot: bytes, spec: Spec) -> bytes | None:
        """One that was taken under another spec, as today's model would have it. None where there is no way back."""
        return None

    def drop(self, name: str, tick: int | None) -> None:
        if tick is not None:
            del self.store[name, tick]

    @contextmanager
    def wound_back(self, name: str, key: str, tick: int | None) -> Iterator[None]:
        """Play the site's later rows inside this."""
        site, hints = self._site(key), self._models.stages.hints
        kept = site.learnt.tallies.shared, site.learnt.tallies.borrowed, site.shared.since
        copies, stages = [array.copy() for array in kept], list(hints)
        saved = None if tick is None else storage.unpack(self.store[name, tick], Tree)
        self._restore(self._own(name, site), saved)
        self._models._restore_monitors(key, (saved or {}).get("monitors", {}))
        vetting.check_places(site, self._models.plan.seasons)
        site.shared.since[:] = state.NEVER_ADOPTED
        hints.clear()
        try:
            yield
        finally:
            for array, copy in zip(kept, copies, strict=True):
                array[:] = copy
            hints += stages

    def _restore(self, own: Own, saved: Tree | None) -> None:
        blank = Own(self._blank.past, self._blank.learnt, self._blank.shared.log, self._scores.store.blank)
        for part in Own._fields if self.unlearns else ["past"]:
            if saved is None:
                arrays.put(getattr(own, part), 0, getattr(blank, part))
            else:  # a site that has begun to share since has a longer log
                arrays.restore(getattr(own, part), saved[part], strict=part != "log")

    def _site(self, key: str) -> state.State:
        place = self._models.index[key]
        return arrays.each(lambda array: array[place : place + 1], self._models.state)

    def _own(self, name: str, site: state.State) -> Own:
        self._scores.store.add([name])
        return Own(site.past, site.learnt, site.shared.log, self._scores.store.site(name))
