"""The autoregression's arrays."""

from typing import NamedTuple

import numpy as np

from flockcast.kernels import filters
from flockcast.kernels.filters import Filters

SAMPLE = np.dtype(  # of one query
    [
        ("origin", "f8"),  # a filter predicts the change from here,
        ("scale", "f8"),  # over this
        ("prior", "f8"),  # the earlier members' forecast
        ("label", "f8"),  # what came, as a filter's prediction; NaN unless it is to be learnt from
        ("own", "f8"),  # the site's own filter's prediction
        ("warm", "?"),  # whether the features mean anything
    ],
    align=True,
)


class Steps(NamedTuple):
    """The first step's filter has an LSTM beside its linear path. Those of the later bands are linear, and so exact."""

    first: Filters
    later: Filters


class Drifts(NamedTuple):
    first: np.ndarray
    later: np.ndarray


class Plan(NamedTuple):
    seasons: np.ndarray
    read: np.ndarray  # the earlier columns that are features
    first_width: int
    later_width: int
    own_drifts: Drifts
    shared_drifts: Drifts
    first_prior: np.ndarray  # the own filters' covariances, until they begin to learn
    later_prior: np.ndarray
    patience: int  # the age at which the own filters begin to learn
    bridges: bool  # whether the earlier members can be left to forecast through a gap


class Log(NamedTuple):
    """A ring of each site's latest labelled samples, for the common filters."""

    total: np.ndarray  # ever logged
    ticks: np.ndarray
    sequences: np.ndarray
    first: np.ndarray
    later: np.ndarray  # of some bands
    bands: np.ndarray  # which those are
    labels: np.ndarray  # of the first step, and of those


class Common(NamedTuple):
    first: Filters
    later: Filters
    aged: np.ndarray  # by later band: the tick at which its older weights were last kept


class Workspace(NamedTuple):
    samples: np.ndarray  # SAMPLE, by query
    features: np.ndarray  # by query
    sequences: np.ndarray  # by query; only a first step has one
    first: filters.Workspace
    later: filters.Workspace
