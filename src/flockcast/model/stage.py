"""What a stage declares. Running, saving, upgrading, explaining and the estimate of memory all follow from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import Kernel, inline
from flockcast.kernels.records import Record, finite
from flockcast.model.batch import Batch
from flockcast.model.design import Design
from flockcast.storage import Tree, arrays

Names = Mapping[str, tuple[str, ...]]


class Kind(IntEnum):
    FORECAST = 0  # the weights of these add up to one
    CORRECTION = 1  # it is added to their mean, with a weight between zero and one
    INPUT = 2  # only later members read it


class Column(NamedTuple):
    """One column of forecasts, and its prior weight: the share that it takes from all the columns before it."""

    name: str
    share: float = 0.0  # in the end,
    young: float = np.nan  # and at first, where that differs
    newcomer: float = np.nan  # the same in a flock that is much older than the site
    half_way: float = 100.0  # the labels that take it half-way from the one to the other
    confidence: float = 2.0  # in the share, as a number of telling labels
    warm_up: float = 0.0  # the labels before its weight at the first step may reach a half; see `ceiling`
    kind: Kind = Kind.FORECAST
    shared: bool = False  # whether it draws on other sites
    spread: bool = False  # whether it comes with quantiles


PRIOR = np.dtype(list(zip(Column._fields[1:], (*6 * ["f8"], "i8", "?", "?"), strict=True)), align=True)


def priors(columns: Sequence[Column]) -> np.ndarray:
    """As kernels read them."""
    found = np.array([column[1:] for column in columns], PRIOR)
    found["young"] = np.where(np.isnan(found["young"]), found["share"], found["young"])
    found["newcomer"] = np.where(np.isnan(found["newcomer"]), found["young"], found["newcomer"])
    return found


@inline
def share(prior: Record, labels: float) -> float:
    return prior.share + (prior.young - prior.share) / (1 + labels / prior.half_way)


@inline
def mixed(mean: float, forecast: float, share: float) -> float:
    """A member takes its share from the mean of those before it. The first that does not abstain takes all."""
    return mean + share * (forecast - mean) if finite(mean) else forecast


@inline
def ceiling(prior: Record, labels: float, step: int) -> float:
    """The most weight that it may have. On a short series, a few lucky labels would otherwise win it too much."""
    return (1 + labels**2) / (1 + labels**2 + step * prior.warm_up**2)


class Own(NamedTuple):
    """One stage's arrays of one site."""

    past: tuple
    learnt: tuple
    log: tuple


class SavedStage(NamedTuple):
    """The same as a file holds them, from a model with other members, weights or steps."""

    past: Tree
    learnt: Tree
    names: Names
    design: Design
    tick: int  # of the site's last row,
    clock: int  # and the same as its own clock counts it


class Match(NamedTuple):
    """Where the weights that two filters have in common lie in each."""

    new: np.ndarray
    old: np.ndarray
    size: int  # of the old one

    @classmethod
    def of(cls, new: Sequence[str], old: Sequence[str]) -> "Match":
        places = {name: place for place, name in enumerate(old)}
        kept = [place for place, name in enumerate(new) if name in places]
        return cls(np.array(kept, int), np.array([places[new[place]] for place in kept], int), len(old))


class Future(NamedTuple):
    """The steps after a site's last row."""

    tick: int
    dates: np.ndarray
    known: np.ndarray  # the known covariates, by step,
    means: np.ndarray  # and their usual values


@dataclass
class Stage:
    """Its arrays are named tuples that hold one new site, with the sites along the first axis of each."""

    name: str
    kernels: Sequence[Kernel]  # each takes the whole batch, in this order
    columns: Sequence[Column] = ()  # that it fills, if it is a member
    plan: tuple = ()  # what all sites have in common
    past: tuple = ()  # what follows from a site's rows alone, so that it can be wound back and played again
    learnt: tuple = ()  # what is learnt from each row once
    names: Names = field(default_factory=dict)  # of its weights, by which they are carried to a later model
    common: tuple = ()  # what sites learn together, with common parts in place of sites along the first axis
    absorb: Kernel | None = None  # of its arrays and some `common.VISIT`s: it teaches that from the sites' logs
    needs_flock: bool = False  # whether it abstains where sites share nothing, and so need not be run
    is_optional: bool = False  # whether it abstains, and keeps nothing, until `Sites.attach` gives it arrays

    def log(self, length: int) -> tuple:
        """What a site keeps of so many rows for the common part. With a length of 0, it shares nothing."""
        return ()

    def workspace(self, batch: Batch) -> tuple:
        """Scratch for one thread."""
        return ()

    def check(self, sites: Own) -> None:
        """Raise ValueError if a saved number that kernels use as a place is out of range, at any of these sites."""

    def carry(self, site: Own, saved: SavedStage) -> None:
        """Fill a new site with what still holds of a saved one. By default, that is each array of the same shape."""
        arrays.restore(site.past, saved.past, strict=False)
        arrays.restore(site.learnt, saved.learnt, strict=False)

    def carry_common(self, common: tuple, saved: Tree, names: Names) -> None:
        """The same for a common part, whose weights had these names."""
        if names == self.names:
            arrays.restore(common, saved, strict=False)

    def parts(self, site: Own, question: Future) -> np.ndarray | None:
        """Its forecasts as a sum, by step, of the level, the seasons, the holidays and each known covariate."""
        return None

    def beliefs(self, common: tuple) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        """The weights and covariances of the common part. They travel from node to node."""
        return ()

    def cohorts(self, common: tuple) -> Sequence[np.ndarray]:
        """The arrays of the common part that go by cohort, along their second axis."""
        return ()

    def pools(self, common: tuple) -> Sequence[np.ndarray]:
        """Other arrays that travel with them. Any values must be safe in these, since a peer may send them."""
        return ()


def place(columns: Sequence[Column], name: str) -> int:
    """Of the column of that name, or -1."""
    return next((number for number, column in enumerate(columns) if column.name == name), -1)
