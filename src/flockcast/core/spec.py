"""What a model is, resolved: its features by name, its priors and its sizes.

A spec is saved with its model. Where it is not the one that the same design resolves to today, `upgrade` carries the
model over by these names. Its fingerprint is in every message, so a belief of another model is never adopted.
"""

import hashlib
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple, Self

import msgspec

from flockcast.core import features
from flockcast.core.calibration import Rates
from flockcast.core.design import Design
from flockcast.core.features import sequence
from flockcast.kernels.blend import Trust
from flockcast.members import effects, pretrained
from flockcast.storage import Tree

REVISION = 2  # of what the features mean, where their names stay. In 1, a sample's scale had seen its own label


class Trusts(NamedTuple):
    """In each voice, against the blend of those before it."""

    effects: Trust
    own: Trust
    shared_first: Trust
    shared_later: Trust
    borrowed: Trust
    coming_of_age: float  # the rows after which the first step's head is given half of its share
    ripening: float  # the rows, times the step, after which half of a loan is offered to the blend


class Priors(msgspec.Struct, frozen=True):
    first: float  # the variance of a linear weight at the first step,
    later: float  # and at a later one
    pull: float  # the mean of the weight on the pull towards the long-run mean, at a later step
    drift: float  # of a weight's variance, at each sample
    shared_drift: float  # lower, since a shared head takes several sites' rows for each step of time
    caution: float  # times a shared linear variance: sites move together, so their rows say less than they seem
    trusts: Trusts
    rates: Rates


@cache
def priors(with_network: bool) -> Priors:
    """They are data, which kernels read from the plan."""
    tables = msgspec.toml.decode(files(__package__).joinpath("priors.toml").read_bytes(), type=dict[str, Priors])
    return tables["with_network" if with_network else "without_network"]


class Spec(msgspec.Struct, frozen=True):
    design: Design
    revision: int
    network: str | None  # the name of the pre-trained weights
    inputs: tuple[str, ...]  # of the online LSTM
    first: tuple[str, ...]  # the linear features of the first step,
    later: tuple[str, ...]  # and of each later one
    effects: tuple[str, ...]
    priors: Priors

    @classmethod
    def saved(cls, spec: Tree | Self) -> Self:
        """With today's priors. They shape no array, so a state that was learnt under others goes on as it is."""
        tree = msgspec.to_builtins(spec)
        design = msgspec.convert(tree["design"], Design)
        return msgspec.convert(tree | {"priors": msgspec.to_builtins(priors(design.pretrained))}, cls)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()[:16]


@lru_cache(maxsize=64)
def resolve(design: Design) -> Spec:
    return Spec(
        design=design,
        revision=REVISION,
        network=pretrained.WEIGHTS if design.pretrained else None,
        inputs=sequence.names(design),
        first=features.names(design, first=True),
        later=features.names(design, first=False),
        effects=tuple(term.name for term in effects.describe(*design.causes))
        if effects.is_worthwhile(*design.causes)
        else (),
        priors=priors(design.pretrained),
    )
