"""The effects of the calendar and of known covariates, as one function of what is known about a time.

    effect = level + added + (shape + rest · (Sunday's shape - shape)) · (1 + gain) + gain · LIFT

Each of `added`, `shape`, `gain` and `rest` is a weighted sum of terms. An extended Kalman filter learns the weights.
`spikes` keeps what comes back on one date, apart from all that.
"""

from flockcast.forecasting.effects.basis import Work, workspace
from flockcast.forecasting.effects.design import Term, describe, is_worthwhile, terms
from flockcast.forecasting.effects.explain import parts
from flockcast.forecasting.effects.state import Learnt, Memory, Terms, blank, prior
from flockcast.forecasting.effects.step import ahead, in_hindsight, record, restart

__all__ = [
    "Learnt",
    "Memory",
    "Term",
    "Terms",
    "Work",
    "ahead",
    "blank",
    "describe",
    "in_hindsight",
    "is_worthwhile",
    "parts",
    "prior",
    "record",
    "restart",
    "terms",
    "workspace",
]
