"""Monitors follow each site's readings and forecasts, and change no forecast."""

from typing import Any, Protocol

from flockcast.model.design import Design
from flockcast.model.monitors.context import Context
from flockcast.model.monitors.errors import Errors
from flockcast.model.monitors.sums import Sums
from flockcast.model.monitors.tracker import Tracker
from flockcast.model.panels import Issued, Panel
from flockcast.options.model import Outputs
from flockcast.storage import Tree


class Monitor(Protocol):
    """The driver holds its arrays, and saves, copies and winds them back with the site."""

    every_step: bool  # whether it needs every step forecast from every row
    blank: Any  # a named tuple of arrays: one new site

    def observe(self, state: Any, panel: Panel, issued: Issued) -> None:
        """Follow `panel.runs`. `state` is like `blank`, with a place for each site."""

    def restore(self, site: Any, tree: Tree) -> None:
        """Fill one site's arrays from saved ones, which may have had other outputs or a shorter horizon."""


def build(design: Design, outputs: Outputs) -> dict[str, Monitor]:
    """Those that the outputs ask for, by name."""
    monitors: dict[str, Monitor] = {"episodes": Tracker(design, outputs), "errors": Errors(design, outputs.deviations)}
    if outputs.sum_over:
        monitors["sums"] = Sums(outputs)
    if outputs.foundation:
        monitors["context"] = Context(design, outputs.deviations)
    return monitors
