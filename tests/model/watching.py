"""One site of the core, with every batch kept as it leaves the stack."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from flockcast.model import members
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.rows import Rows
from flockcast.options.model import Outputs


class Watched:
    """It is the second site of two. With a `registry`, those are its only members."""

    def __init__(self, design, registry=None, log=None, start=0, **outputs):
        with patch.object(members, "REGISTRY", registry or members.REGISTRY):
            self.sites = Sites(resolve(design), Outputs(**outputs), log)
        self.sites.add(["other", "a"])
        self.sites.hook("calibration", self._keep)
        self.design, self.tick = design, start
        self.columns = [column.name for column in self.sites.plan.columns]

    def stage(self, name):
        return self.sites.site("a").of(name)

    def run(self, y, x=None, **fields):
        """Covariates may go on beyond the readings. Returns the batches' arrays, with `bands` and `verdicts`."""
        self._kept, y = [], np.array(y, float)
        x = np.empty((0, len(self.design.columns))) if x is None else x
        issued = self.sites.observe({"a": Rows(self.tick, y, x, **fields)})["a"]
        self.tick += len(y)
        made = {name: np.concatenate([kept[name] for kept in self._kept]) for name in self._kept[0]}
        return SimpleNamespace(**made, bands=issued.bands, verdicts=issued.verdicts)

    def ahead(self, made, column):
        """A member's forecasts, by cutoff and step."""
        return made.forecasts[made.asks, self.columns.index(column)].reshape(-1, self.design.horizon)

    def _keep(self, batch, workspace):
        rows = batch.rows[: batch.size["rows"][0]]
        count = rows["end"][-1]
        kept = {name: getattr(batch, name)[:count].copy() for name in ("queries", "forecasts", "spreads", "known")}
        kept["asks"] = np.arange(count) >= rows["questions"].repeat(rows["end"] - rows["labels"])
        self._kept.append(kept | {"rows": rows.copy(), "fitted": batch.fitted[: len(rows)].copy()})
