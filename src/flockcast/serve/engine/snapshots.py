"""Copies of a site as it stood at a tick, to wind it back to when a later row changes.

The site's own weights go back too, so after a late or corrected row it is just as if its rows had come in order. What
it has from its neighbours cannot go back, and so sits out while the rows are played again.
"""

from collections.abc import Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import NamedTuple

from flockcast import storage
from flockcast.model.driver import saving
from flockcast.model.driver.sites import Sites
from flockcast.model.members import signals
from flockcast.model.scores import Scores, Sheets
from flockcast.model.spec import Spec
from flockcast.storage import Tree, arrays
from flockcast.storage.migrations import format_2


class Rewindable(NamedTuple):
    """All that follows from a site's own rows."""

    past: dict[str, tuple]
    learnt: dict[str, tuple]
    logs: dict[str, tuple]
    scores: Sheets


class Snapshots:
    """`name` is a site's in the scores, and `key` in the models. A tick of None is before its first row."""

    def __init__(self, models: Sites, scores: Scores, store: MutableMapping[Hashable, bytes]) -> None:
        self._models, self._scores, self.store = models, scores, store
        # Particles and descent keep weights of their own, which may have travelled. Those learn each row once.
        self.unlearns = models.spec.design.compiled

    def take(self, name: str, key: str, tick: int) -> None:
        self.store[name, tick] = _pack(self._models, key, self._scores, name)

    def carried_over(self, snapshot: bytes, spec: Spec) -> bytes:
        """One that was taken under another spec, as today's model would have it."""
        saved, design = storage.unpack(snapshot, Tree), self._models.spec.design
        models, scores = Sites(self._models.spec, self._models.outputs), Scores(design.horizon, design.seasons)
        shared = format_2.NOTHING_SHARED if "log" in saved else {}
        models.restore("", saved | {"arrays": saved | {"shared": shared}, "learner": {}}, spec)
        scores.restore("", saved["scores"])
        return _pack(models, "", scores, "")

    def drop(self, name: str, tick: int | None) -> None:
        if tick is not None:
            del self.store[name, tick]

    @contextmanager
    def wound_back(self, name: str, key: str, tick: int | None) -> Iterator[None]:
        """Play the site's later rows inside this."""
        models, site = self._models, self._models.site(key)
        saved = {} if tick is None else storage.unpack(self.store[name, tick], Tree)
        self._scores.store.add([name])
        own = Rewindable(*site, self._scores.store.site(name))
        blank = Rewindable(*models.blank, self._scores.store.blank)
        for part in Rewindable._fields if self.unlearns else ["past"]:
            arrays.put(getattr(own, part), 0, getattr(blank, part))
            # A site that has begun to share since has longer logs.
            if part != "logs" or (saved and saved[part]["intake"]["ticks"].size == own.logs["intake"][1].size):
                arrays.restore(getattr(own, part), saved.get(part, {}))
        models.monitoring.restore(key, saved.get("monitors", {}))
        saving.check(models.plan, site)

        attached = models.attach(signals.NAME, None)
        try:
            with models.commons.withheld(key):
                yield
        finally:
            models.attach(signals.NAME, attached)


def _pack(models: Sites, key: str, scores: Scores, name: str) -> bytes:
    scores.store.add([name])
    tree = arrays.to_tree(Rewindable(*models.site(key), scores.store.site(name)))
    return storage.pack(tree | {"monitors": models.monitoring.site_tree(key)})
