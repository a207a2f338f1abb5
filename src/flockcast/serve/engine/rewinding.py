"""When a site's snapshots are taken and dropped, and how its rows are played again after one of them has changed."""

from collections.abc import Callable

from flockcast.model.driver.sites import Sites
from flockcast.model.rows import Rows
from flockcast.serve.engine.site import Site
from flockcast.serve.engine.snapshots import Snapshots

WORTH_A_SNAPSHOT = 24  # rows played again, which take as long as a snapshot does

Play = Callable[[Site, Rows], None]  # learns rows that may follow a gap too long to cross


class Rewinder:
    """`key` is a site's name in the models."""

    def __init__(self, models: Sites, snapshots: Snapshots, chunk: int) -> None:
        self._models, self._snapshots, self._chunk = models, snapshots, chunk

    def replay(self, site: Site, key: str, play: Play) -> int:
        """Play up to a chunk of the rows since the snapshot, and return how many. The next call goes on from there."""
        line, count = site.timeline, 0
        assert line.reached is not None
        self._snapshots.drop(site.name, site.next_snapshot)
        site.next_snapshot = None
        tick, closed = site.snapshot if site.replayed_to is None else site.replayed_to, min(line.closed, line.reached)
        with self._snapshots.wound_back(site.name, key, tick):
            self.restart(site)
            while tick != line.reached and count < self._chunk:
                start = min(site.resume_at(tick, self._models.longest_gap), line.reached)
                tick = min(closed if start <= closed else line.reached, start + self._chunk - 1)
                play(site, site.rows(start, tick, self._models.spec.design))
                line.unlearnt.difference_update(range(start, tick + 1))
                count += tick + 1 - start
                if tick == closed and count >= WORTH_A_SNAPSHOT:
                    self.close_at(site, key, tick)
            if tick not in (line.reached, site.snapshot):
                assert tick is not None
                self._snapshots.take(site.name, key, tick)
                site.replayed_to = tick
        line.revised = tick != line.reached
        return count

    def restart(self, site: Site) -> None:
        """Have a replay that has paused begin again."""
        self._snapshots.drop(site.name, site.replayed_to)
        site.replayed_to = None

    def renew(self, site: Site, key: str) -> None:
        """After the site has run some rows."""
        line = site.timeline
        assert line.reached is not None
        if line.closed == line.cutoff:  # its rows must come in order, so it is never wound back
            line.prune(line.reached)
        elif site.wants_snapshot:
            self._snapshots.take(site.name, key, line.reached)
            site.next_snapshot = line.reached
        if site.next_snapshot is not None and site.next_snapshot <= line.closed:
            self._move(site, site.next_snapshot)

    def close_at(self, site: Site, key: str, tick: int) -> None:
        """Take the snapshot at the tick that the model has reached, which no row can change."""
        self._snapshots.take(site.name, key, tick)
        self._move(site, tick)

    def forget(self, site: Site) -> None:
        for tick in (site.snapshot, site.next_snapshot, site.replayed_to):
            self._snapshots.drop(site.name, tick)

    def _move(self, site: Site, tick: int) -> None:
        self._snapshots.drop(site.name, site.snapshot)
        site.snapshot, site.next_snapshot = tick, None
        site.timeline.prune(tick)
