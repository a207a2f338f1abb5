"""The monitors of some sites, with their arrays."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from flockcast.model import monitors
from flockcast.model.design import Design
from flockcast.model.driver import threads
from flockcast.model.monitors import Monitor
from flockcast.model.monitors.tracker import Tracker
from flockcast.model.panels import Issued, Panel
from flockcast.options.model import Outputs
from flockcast.storage import Tree, arrays


class Monitoring:
    """Its arrays have the sites in the same places as `store` has."""

    def __init__(self, design: Design, outputs: Outputs, store: arrays.SiteArrays) -> None:
        self._build = partial(monitors.build, design, outputs)
        self.monitors = self._build()
        self._teams = [self.monitors]  # one for each thread, since a monitor has scratch of its own
        self.stores = {kind: store.beside(monitor.blank) for kind, monitor in self.monitors.items()}
        self.every_step = any(monitor.every_step for monitor in self.monitors.values())

    def observe(self, panel: Panel, issued: Issued) -> None:
        self._observe(self.monitors, panel, issued)

    def observe_in_threads(self, panel: Panel, issued: Issued, count: int) -> None:
        parts = [panel._replace(runs=runs) for runs in threads.split(panel.runs, count)]
        self._teams += [self._build() for _ in parts[len(self._teams) :]]
        threads.each(lambda number: self._observe(self._teams[number], parts[number], issued), range(len(parts)))
        for team in self._teams[1:]:
            _tracker(self.monitors).news += _tracker(team).take_news()

    def take_news(self) -> list[np.ndarray]:
        return _tracker(self.monitors).take_news()

    def site_tree(self, name: str) -> Tree:
        return {kind: arrays.to_tree(store.site(name)) for kind, store in self.stores.items()}

    def restore(self, name: str, trees: Tree) -> None:
        """A monitor that was not saved starts afresh."""
        for kind, monitor in self.monitors.items():
            arrays.put(self.stores[kind].site(name), 0, monitor.blank)
            if kind in trees:
                monitor.restore(self.stores[kind].site(name), trees[kind])

    def _observe(self, team: Mapping[str, Monitor], panel: Panel, issued: Issued) -> None:
        for kind, monitor in team.items():
            monitor.observe(self.stores[kind].arrays, panel, issued)


def _tracker(team: Mapping[str, Monitor]) -> Tracker:
    tracker = team["episodes"]
    assert isinstance(tracker, Tracker)
    return tracker
