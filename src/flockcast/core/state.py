"""A spec as kernels read it: the `Plan` that all sites have in common, and their `State`, by site.

A site's state has three parts. Its `past` follows from its rows alone, so it can be wound back and played again. What
it has `learnt` cannot be unlearnt. What is `shared` is kept up to date from outside, and is empty where nothing is.
"""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.experimental import structref

from flockcast.core import calibration as quantiles
from flockcast.core import history
from flockcast.core.clock import CLOCK
from flockcast.core.heads import Drifts, Filters, Heads
from flockcast.core.screening import WATCH
from flockcast.core.spec import Spec, Trusts
from flockcast.kernels import kalman
from flockcast.kernels.blend import TALLY
from flockcast.kernels.compiler import kernel
from flockcast.members import effects, pretrained
from flockcast.members.effects import spikes
from flockcast.trainers import Architecture, Kalman
from flockcast.trainers.settings import ExtendedKalmanFilter

PROGRESS = np.dtype(
    [
        ("started", "i8"),  # 1 once it has had a row
        ("tick", "i8"),  # of the last one
        ("heard", "i8"),  # the tick, by the site's own clock, that the pre-trained network has reached
    ]
)
ISSUE = np.dtype(  # what was said at one cutoff about one step, less all that depends on future covariates
    [
        ("scale", "f8"),
        ("direct", "f8"),
        ("remainder", "f8"),
        ("width", "f8"),  # the expected absolute error, and
        ("shape", "f4", (len(quantiles.LEVELS),)),  # each quantile's distance from the forecast, in widths
    ],
    align=True,
)
LOGGED_HEADS = 4  # of the later steps, for each row. Their labels overlap, so the rest would say little more
NEVER_ADOPTED = 2**62


class Plan(NamedTuple):
    horizon: int
    hidden: int
    inputs: int
    first_width: int
    later_width: int
    known: int  # columns
    seasons: np.ndarray
    pretrained: bool
    network: pretrained.Network
    has_effects: bool
    terms: effects.Terms
    own_drifts: Drifts
    shared_drifts: Drifts
    stride: int  # between the later steps that one row logs
    trusts: Trusts
    rates: quantiles.Rates


class Past(NamedTuple):
    progress: np.ndarray  # PROGRESS
    clock: np.ndarray  # CLOCK
    watch: np.ndarray  # WATCH
    rings: history.Rings
    issued: np.ndarray  # ISSUE; see `voices.issue_at`
    direct: pretrained.Memory
    remainder: pretrained.Memory
    effects: effects.Memory


class Tallies(NamedTuple):
    """TALLY, by site and step, for each voice against the blend of those before it."""

    effects: np.ndarray
    own: np.ndarray
    shared: np.ndarray
    borrowed: np.ndarray


class Learnt(NamedTuple):
    filters: Filters
    effects: effects.Learnt
    spikes: np.ndarray
    tallies: Tallies
    calibration: quantiles.Calibration


class Log(NamedTuple):
    """A ring of each site's latest labelled samples, to bring a neighbour's heads up to date."""

    total: np.ndarray  # ever logged
    ticks: np.ndarray
    sequences: np.ndarray
    first: np.ndarray
    first_labels: np.ndarray
    later: np.ndarray
    later_labels: np.ndarray


class Shared(NamedTuple):
    filters: Filters
    effects: np.ndarray  # a pool, as `effects.lending` keeps it
    log: Log
    since: np.ndarray  # the round in which they were adopted. Earlier rows must not be forecast from them
    ages: np.ndarray  # the rows that they had then passed, for each site that they knew


class State(NamedTuple):
    past: Past
    learnt: Learnt
    shared: Shared


@structref.register
class _BoundType(types.StructRef):
    pass


class Bound(structref.StructRefProxy):
    """A plan and a state as one value. Unpacking their arrays at each call would take longer than a row does."""

    plan: Plan
    state: State


structref.define_proxy(Bound, _BoundType, ["plan", "state"])


@kernel
def bind(plan: Plan, state: State) -> Bound:
    return Bound(plan, state)


def architecture(spec: Spec, first: bool, caution: float = 1.0, stride: int = 1) -> Architecture:
    """Of the first step's head, or of the later ones'."""
    design, priors, names = spec.design, spec.priors, spec.first if first else spec.later
    return Architecture(
        inputs=len(spec.inputs),
        hidden=design.hidden if first else 0,
        pooling="last",
        carry=False,
        linear_mean=np.array([priors.pull if name == "pull" and not first else 0.0 for name in names]),
        linear_variance=np.full(len(names), caution * (priors.first if first else priors.later)),
        overlaps=(1,) if first else tuple(max(step // stride, 1) for step in range(2, design.horizon + 1)),
    )


def build(spec: Spec, log: int | None) -> tuple[Plan, State]:
    """The plan, and the state of one new site. It logs `log` samples for its neighbours, or shares nothing."""
    design, priors = spec.design, spec.priors
    horizon, seasons = design.horizon, np.array(design.seasons, np.int64)
    stride = max(-(-(horizon - 1) // LOGGED_HEADS), 1)
    own, own_drifts = _filters(spec, design.seed, priors.drift)
    shared, shared_drifts = _filters(spec, design.seed + 1, priors.shared_drift, priors.caution, stride)
    terms = effects.terms(*design.causes) if spec.effects else effects.terms(None, (), {}, False)
    plan = Plan(
        horizon=horizon,
        hidden=design.hidden,
        inputs=len(spec.inputs),
        first_width=len(spec.first),
        later_width=len(spec.later),
        known=len(design.known_columns),
        seasons=seasons,
        pretrained=design.pretrained,
        network=pretrained.load(spec.network or pretrained.WEIGHTS),
        has_effects=bool(spec.effects),
        terms=terms,
        own_drifts=own_drifts,
        shared_drifts=shared_drifts,
        stride=stride,
        trusts=priors.trusts,
        rates=priors.rates,
    )
    unused = pretrained.blank(1, 1, ())
    past = Past(
        progress=np.zeros(1, PROGRESS),
        clock=np.zeros(1, CLOCK),
        watch=np.zeros(1, WATCH),
        rings=history.blank(design),
        issued=np.zeros((1, horizon * (horizon + 1) // 2), ISSUE),
        direct=pretrained.blank(1, horizon, seasons) if design.pretrained else unused,
        remainder=pretrained.blank(1, horizon, seasons) if design.pretrained and spec.effects else unused,
        effects=effects.blank(1, horizon, terms),
    )
    tallies = Tallies(*(np.zeros((1, horizon), TALLY) for _ in Tallies._fields))
    learnt = Learnt(
        own,
        effects.prior(1, terms),
        spikes.blank(1, design.calendar if spec.effects else None),
        tallies,
        quantiles.blank(range(1, horizon + 1)),
    )
    if log is None:
        shared = Filters(*map(_no_heads, shared))
    pool = effects.no_pools(1, 0 if log is None else len(spec.effects))
    return plan, State(past, learnt, Shared(shared, pool, _log(plan, log or 0), np.full(1, NEVER_ADOPTED), np.zeros(1)))


def _filters(spec: Spec, seed: int, drift: float, caution: float = 1.0, stride: int = 1) -> tuple[Filters, Drifts]:
    trainer, usual = spec.design.trainer, ExtendedKalmanFilter()
    later = Kalman(usual, architecture(spec, False, caution, stride), seed, drift)
    if not isinstance(trainer, ExtendedKalmanFilter):  # it has an object for each site instead
        return Filters(_no_heads(_heads(later)), _heads(later)), Drifts(_drift(later), _drift(later))
    first = Kalman(trainer, architecture(spec, True, caution), seed, drift)
    return Filters(_heads(first), _heads(later)), Drifts(_drift(first), _drift(later))


def _heads(prior: Kalman) -> Heads:
    weights = prior.weights.astype(np.float32)
    covariance = kalman.packed(prior.unpack(prior.covariance).astype(np.float32))
    return Heads(weights[None], covariance[None], prior.noise.reshape(1, -1, 4), np.stack([weights] * 2, axis=1)[None])


def _no_heads(heads: Heads) -> Heads:
    return Heads(*(array[:, :0] for array in heads))


def _drift(prior: Kalman) -> np.ndarray:
    return prior.drift.astype(np.float32)


def _log(plan: Plan, length: int) -> Log:
    heads = min(plan.horizon - 1, LOGGED_HEADS)
    return Log(
        total=np.zeros(1, np.int64),
        ticks=np.zeros((1, length), np.int64),
        sequences=np.zeros((1, length, history.WINDOW, plan.inputs), np.float32),
        first=np.zeros((1, length, plan.first_width), np.float32),
        first_labels=np.zeros((1, length)),
        later=np.zeros((1, length, heads, plan.later_width), np.float32),
        later_labels=np.zeros((1, length, heads)),
    )
