"""The effects of the calendar and of known covariates, as one function of what is known about a time.

    effect = level + added + (shape + rest · (Sunday's shape - shape)) · (1 + gain) + gain · LIFT

Each of `added`, `shape`, `gain` and `rest` is a weighted sum of terms. An extended Kalman filter learns the weights.
`spikes` keeps what comes back on one date, apart from all that. `lending` passes weights from site to site.
"""

from flockcast.members.effects.basis import Work, workspace
from flockcast.members.effects.design import Term, describe, is_worthwhile, terms
from flockcast.members.effects.explain import parts
from flockcast.members.effects.lending import borrow, lend, no_pools
from flockcast.members.effects.state import Learnt, Memory, Terms, blank, prior
from flockcast.members.effects.step import ByStep, ahead, in_hindsight, record, restart

__all__ = [
    "ByStep",
    "Learnt",
    "Memory",
    "Term",
    "Terms",
    "Work",
    "ahead",
    "blank",
    "borrow",
    "describe",
    "in_hindsight",
    "is_worthwhile",
    "lend",
    "no_pools",
    "parts",
    "prior",
    "record",
    "restart",
    "terms",
    "workspace",
]
