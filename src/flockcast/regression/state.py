"""All that one run of `regress` leaves for the next."""

from typing import Self

import msgspec
import numpy as np

from flockcast.options.layout import Layout
from flockcast.options.trainers import ExtendedKalmanFilter
from flockcast.regression import predictions, rows
from flockcast.regression.intervals import Intervals
from flockcast.regression.layer import Layer, RegressionDesign
from flockcast.regression.model import NetworkSettings, SequenceModel
from flockcast.sharing.graph import site_places
from flockcast.storage import Storable, Tree


class RegressionSite:
    """What a site has besides its networks."""

    def __init__(self, level: float) -> None:
        self.intervals = Intervals(level)
        self.folds: dict[str, int] = {}  # by sequence, once it has had a label: the network that does not learn it
        # Format 3 kept no labels, but for each sequence the last moment whose example had been learnt.
        self.learnt_through: dict[str, float] = {}
        # The baselines. With no LSTM and no drift, the filter is recursive least squares.
        self.linear = SequenceModel(NetworkSettings(ExtendedKalmanFilter(state_noise=0.0), hidden=0, pooling="mean"))
        self.label_sum = 0.0

    def to_tree(self) -> Tree:
        models = {"intervals": self.intervals.state(), "linear": self.linear.to_tree()}
        return models | {"folds": self.folds, "learnt_through": self.learnt_through, "label_sum": self.label_sum}

    @classmethod
    def from_tree(cls, tree: Tree, level: float) -> Self:
        site = cls(level)
        site.intervals.restore(tree["intervals"])
        site.folds, site.learnt_through = dict(tree["folds"]), dict(tree["learnt_through"])
        site.linear, site.label_sum = SequenceModel.from_tree(tree["linear"]), float(tree["label_sum"])
        return site


class RegressionState(Storable):
    kind = "Regression"

    def __init__(self, layout: Layout, design: RegressionDesign) -> None:
        self.layout, self.design = layout, design
        self.layers = [Layer(design, number) for number in range(design.regression.networks)]
        self.sites: dict[str, RegressionSite] = {}  # in the order of their names, as in the layers
        self.rows = rows.empty(rows.columns(design.width))
        self.predictions = rows.empty(predictions.KEPT)
        self.files: dict[str, np.ndarray] = {}  # see `rows.counted_on`
        self.is_upgraded = False  # from format 3, so that predictions.csv may have more than `predictions`
        self.saves = 0
        self.in_round: set[str] = set()  # the sites that have had their example of the latest round

    def join(self, names: list[str], strict: bool) -> None:
        """Add these sites. If `strict`, every edge must be between sites."""
        options, names = self.design.options, sorted({*names, *self.sites})
        places = site_places(options, names, strict)
        self.sites = {name: self.sites.get(name) or RegressionSite(options.level) for name in names}
        for layer in self.layers:
            layer.join({name: places[name] for name in names})

    def revise(self, layout: Layout, design: RegressionDesign) -> None:
        """Take options that change no network: the level, the edges, and how files are spelt."""
        if design.options.level != self.design.options.level:
            for site in self.sites.values():
                site.intervals.level = design.options.level
                site.intervals.fit()
        self.layout, self.design = layout, design

    def to_tree(self) -> Tree:
        return {
            "layout": self.layout,
            "design": self.design,
            "layers": [layer.to_tree() for layer in self.layers],
            "sites": {name: site.to_tree() for name, site in self.sites.items()},
            "rows": rows.to_tree(self.rows),
            "predictions": rows.to_tree(self.predictions),
            "files": self.files,
            "is_upgraded": self.is_upgraded,
            "saves": self.saves,
            "in_round": sorted(self.in_round),
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        state = cls(msgspec.convert(tree["layout"], Layout), msgspec.convert(tree["design"], RegressionDesign))
        state.layers = [Layer.from_tree(layer) for layer in tree["layers"]]
        state.sites = {
            name: RegressionSite.from_tree(site, state.design.options.level) for name, site in tree["sites"].items()
        }
        state.in_round, state.saves = set(tree["in_round"]), int(tree["saves"])
        state.rows = rows.from_tree(tree["rows"], rows.columns(state.design.width))
        state.predictions = rows.from_tree(tree["predictions"], predictions.KEPT)
        state.files, state.is_upgraded = dict(tree["files"]), bool(tree["is_upgraded"])
        return state
