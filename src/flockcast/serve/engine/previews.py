"""Forecasts from a row that the site may not learn yet. A copy of the site learns it, so no wrong time is ever kept."""

from collections.abc import Hashable, MutableMapping

from flockcast import storage
from flockcast.model.driver.monitored import take_episodes
from flockcast.model.driver.sites import Sites
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.site import Site
from flockcast.storage import Tree


class Previews:
    """A long gap before the row is crossed `chunk` ticks at a time, and the copy waits in `store` between them."""

    def __init__(self, models: Sites, store: MutableMapping[Hashable, bytes], chunk: int) -> None:
        self._models, self._store, self._chunk = models, store, chunk
        self._copy = Sites(models.spec, models.outputs, models.log)
        self._paused_at: dict[str, int] = {}

    def drop(self, name: str) -> None:
        """When the site's rows have changed."""
        if self._paused_at.pop(name, None) is not None:
            del self._store[name, "preview"]

    def is_ready(self, site: Site) -> bool:
        """Whether `finish` will be quick."""
        row, last = site.timeline.tentative, self._paused_at.get(site.name, site.timeline.reached)
        if row is None or last is None or site.timeline.reached is None:
            return True
        return row.tick - last <= self._chunk or row.tick - site.timeline.reached > self._models.longest_gap

    def advance(self, site: Site, key: str) -> bool:
        """For a site that has learnt all that it may. Returns whether it was ready."""
        if self.is_ready(site):
            return True
        row, last = site.timeline.tentative, self._paused_at.get(site.name, site.timeline.reached)
        assert row and last is not None
        self._paused_at[site.name] = self._run(site, key, row, last + self._chunk)
        self._store[site.name, "preview"] = storage.pack(self._copy.site_tree(key))
        return False

    def finish(self, site: Site, key: str) -> Sites:
        """The copy, with the row learnt. It holds until the next call."""
        row = site.timeline.tentative
        assert row
        self._run(site, key, row, row.tick)
        return self._copy

    def _run(self, site: Site, key: str, row: Row, end: int) -> int:
        copy, line, design = self._copy, site.timeline, self._models.spec.design
        last = self._paused_at.get(site.name, line.reached)
        for other in list(copy.index):
            copy.remove(other)
        copy.add([key])
        copy.commons.copy_for(key, self._models.commons)
        if site.name in self._paused_at:
            copy.restore(key, storage.unpack(self._store[site.name, "preview"], Tree), copy.spec)
        elif key in self._models.index:
            copy.restore(key, self._models.site_tree(key), copy.spec)
        if last is None or row.tick - last > copy.longest_gap:
            copy.rewind(key)
            last = row.tick - 1

        def at(tick: int) -> Row | None:
            given = row if tick == row.tick else line.held.get(tick) if tick < row.tick and not line.recent else None
            return given.over(line.at(tick)) if given else line.at(tick)

        copy.observe({key: site.rows(last + 1, end, design, at)})
        copy.take_alerts()
        take_episodes(copy)
        return end
