"""The monitors of some sites, with their arrays."""

from flockcast.model import monitors
from flockcast.model.blocks import Block, Issued
from flockcast.model.design import Design
from flockcast.options.model import Outputs
from flockcast.storage import Tree, arrays


class Monitoring:
    """Its arrays have the sites in the same places as `store` has."""

    def __init__(self, design: Design, outputs: Outputs, store: arrays.SiteArrays) -> None:
        self.monitors = monitors.build(design, outputs)
        self.stores = {kind: store.beside(monitor.blank) for kind, monitor in self.monitors.items()}
        self.every_step = any(monitor.every_step for monitor in self.monitors.values())

    def observe(self, block: Block, issued: Issued) -> None:
        for kind, monitor in self.monitors.items():
            monitor.observe(self.stores[kind].arrays, block, issued)

    def site_tree(self, name: str) -> Tree:
        return {kind: arrays.to_tree(store.site(name)) for kind, store in self.stores.items()}

    def restore(self, name: str, trees: Tree) -> None:
        """A monitor that was not saved starts afresh."""
        for kind, monitor in self.monitors.items():
            arrays.put(self.stores[kind].site(name), 0, monitor.blank)
            if kind in trees:
                monitor.restore(self.stores[kind].site(name), trees[kind])
