"""What a model is, resolved: its features by name, its priors and its sizes.

A spec is saved with its model. Where it is not the one that the same design resolves to today, `upgrade` carries the
model over by these names. Its fingerprint is in every letter, so a belief of another model is never adopted.
"""

import hashlib
from functools import lru_cache

import msgspec

from flockcast.forecasting import effects, features, pretrained
from flockcast.forecasting.design import Design
from flockcast.forecasting.features import sequence
from flockcast.forecasting.quantiles import Rates
from flockcast.kernels.blend import Trust

REVISION = 2  # of what the features mean, where their names stay. In 1, a sample's scale had seen its own label


class Priors(msgspec.Struct, frozen=True):
    first: float = 0.005  # the variance of a linear weight at the first step,
    later: float = 0.004  # and at a later one
    pull: float = 0.0  # the mean of the weight on the pull towards the long-run mean, at a later step
    drift: float = 5e-5  # of a weight's variance, at each sample
    shared_drift: float = 3e-5  # lower, since a shared head takes several sites' rows for each step of time
    caution: float = 0.1  # times a shared linear variance: sites move together, so their rows say less than they seem
    effects: Trust = Trust(young=0.0, old=0.7, youth=100.0, confidence=5.0)  # against the network alone
    own: Trust = Trust(young=0.0, old=0.6, youth=200.0, confidence=10.0)  # the own heads, against those two
    shared: Trust = Trust(young=0.6, old=0.5, youth=300.0, confidence=10.0)  # the shared heads, against all three
    rates: Rates = Rates(size=0.01, hour=0.03, nudge=0.005, confidence=30.0)


# With no network to correct, the heads have all to learn, and the widths all to find.
WITHOUT_NETWORK = Priors(
    later=0.02,
    pull=0.23,
    own=Trust(young=1.0, old=1.0, youth=1.0, confidence=10.0),
    shared=Trust(young=1.0, old=0.5, youth=300.0, confidence=10.0),
    rates=Rates(size=0.04, hour=0.03, nudge=0.005, confidence=5.0),
)
WITH_NETWORK = Priors()


class Spec(msgspec.Struct, frozen=True):
    design: Design
    revision: int
    network: str | None  # the name of the pre-trained weights
    inputs: tuple[str, ...]  # of the online LSTM
    first: tuple[str, ...]  # the linear features of the first step,
    later: tuple[str, ...]  # and of each later one
    effects: tuple[str, ...]
    priors: Priors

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
        priors=WITH_NETWORK if design.pretrained else WITHOUT_NETWORK,
    )
