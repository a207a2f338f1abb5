"""A layer is the n-th network of every site's ensemble. These share with each other, and with no other layer."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple, Self

import msgspec
import numpy as np

from flockcast.options.model import Options
from flockcast.options.regression import Regression
from flockcast.regression.network import NO_FOLD, PERIOD, SCALING, Course, Network
from flockcast.sharing import Place, Protocol, Travelling
from flockcast.sharing.exchange import Exchange
from flockcast.storage import Tree


class Examples(NamedTuple):
    """Each is a stretch of `rows`, so that windows which overlap cost no memory."""

    rows: np.ndarray  # by row and input
    start: np.ndarray
    end: np.ndarray
    site: np.ndarray  # its place among the layer's sites
    sequence: np.ndarray  # a number that tells it from others
    label: np.ndarray
    round: np.ndarray  # never falling. A site has at most one example in each
    fold: np.ndarray  # the layer that must not learn it, or NO_FOLD where no two examples are of one sequence

    def take(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.rows, *(field[chosen] for field in self[1:]))

    def sequences(self) -> list[np.ndarray]:
        return [self.rows[start:end] for start, end in zip(self.start.tolist(), self.end.tolist(), strict=True)]


class RegressionDesign(msgspec.Struct, frozen=True):
    options: Options
    regression: Regression
    width: int  # of a row, in which a category takes several columns


class Layer:
    def __init__(self, design: RegressionDesign, number: int) -> None:
        self.design, self.number = design, number
        self.places: dict[str, Place] = {}
        self.networks: dict[str, Network] = {}
        self.round = 0  # the latest, which is still open to other sites' examples

    def join(self, places: Mapping[str, Place]) -> None:
        """Make these the sites, in this order. What was learnt stays."""
        design, before = self.design, self.networks
        self.places = dict(places)
        self.networks = {
            name: before.get(name) or Network(design.options, design.regression, design.width, self.number, place)
            for name, place in places.items()
        }
        for name, network in self.networks.items():
            network.move(places[name])
        learners = {name: network.learner for name, network in self.networks.items()}
        self.exchange = Exchange({name: one for name, one in learners.items() if isinstance(one, Protocol)})

    def learn(self, examples: Examples) -> np.ndarray:
        """Two rows: the prediction of each example, and how many its network had learnt before it."""
        results, networks = np.empty((2, len(examples.label))), list(self.networks.values())
        steps = (examples.round - 1) // self._stride()
        edges = [0, *(np.flatnonzero(np.diff(steps)) + 1).tolist(), len(steps)]
        for first, end in pairwise(edges):
            if examples.round[first] > self.round > 0:
                self._close(self.round)
            for site in np.unique(examples.site[first:end]):
                own = first + np.flatnonzero(examples.site[first:end] == site)
                course, network = self._course(examples.take(own)), networks[site]
                results[1, own] = network.count + course.learnt.cumsum() - course.learnt
                results[0, own] = network.learn(course)
            self.round = int(examples.round[end - 1])
        return results

    def predict(self, examples: Examples) -> np.ndarray:
        """As `learn`, for examples with no label."""
        results, networks = np.empty((2, len(examples.label))), list(self.networks.values())
        for site in np.unique(examples.site):
            own = examples.site == site
            results[0, own] = networks[site].predict(examples.take(own).sequences())
            results[1, own] = networks[site].count
        return results

    def to_tree(self) -> Tree:
        networks = {name: network.state() for name, network in self.networks.items()}
        return {
            "design": self.design,
            "number": self.number,
            "round": self.round,
            "places": self.places,
            "networks": networks,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        layer = cls(msgspec.convert(tree["design"], RegressionDesign), int(tree["number"]))
        layer.round = int(tree["round"])
        layer.join(msgspec.convert(tree["places"], dict[str, Place]))
        for name, network in layer.networks.items():
            network.restore(tree["networks"][name])
        layer.join(layer.places)  # again, since restoring has replaced the learners
        return layer

    def _course(self, examples: Examples) -> Course:
        held_out = examples.fold == self.number
        unseen = held_out | (examples.fold == NO_FOLD)
        return Course(examples.sequences(), examples.label, examples.round, ~held_out, unseen)

    def _stride(self) -> int:
        """Nothing happens between rounds but after the multiples of this, so that many are learnt at once."""
        learners = self.exchange.learners.values()
        if not all(isinstance(learner, Travelling) for learner in learners):
            return 1
        return int(np.gcd(SCALING, self.design.options.interval)) if learners else PERIOD

    def _close(self, round: int) -> None:
        if round % self._stride() == 0:
            self.exchange.exchange(round)
        if round % SCALING == 0 and self.exchange.learners:
            moments = {name: network.scaler.moments() for name, network in self.networks.items()}
            for name, network in self.networks.items():
                network.scaler.approach([moments[other] for other in self.places[name].neighbours])
        if round % PERIOD == 0:
            for network in self.networks.values():
                network.average(round)
