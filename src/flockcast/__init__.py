"""Forecasts that learn as the data arrives, on a network of sites with no server."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from flockcast import moved
from flockcast.errors import InputError

if TYPE_CHECKING:
    from flockcast.api.fleet import Fleet
    from flockcast.api.forecaster import Forecast, Forecaster
    from flockcast.api.regression import regress
    from flockcast.api.regressor import Regressor
    from flockcast.api.result import run
    from flockcast.api.saved import load
    from flockcast.options.trainers import SGD, ExtendedKalmanFilter, ParticleFilter, RaoBlackwellisedFilter

__all__ = [
    "SGD",
    "ExtendedKalmanFilter",
    "Fleet",
    "Forecast",
    "Forecaster",
    "InputError",
    "ParticleFilter",
    "RaoBlackwellisedFilter",
    "Regressor",
    "load",
    "regress",
    "run",
]

_HOMES = {
    "Fleet": "api.fleet",
    "Forecast": "api.forecaster",
    "Forecaster": "api.forecaster",
    "Regressor": "api.regressor",
    "load": "api.saved",
    "regress": "api.regression",
    "run": "api.result",
}

sys.meta_path.insert(0, moved.Finder())


def __getattr__(name: str) -> Any:
    """Import on first use, so that `flockcast --help` need not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'flockcast' has no attribute {name!r}")
    return getattr(import_module(f"flockcast.{_HOMES.get(name, 'options.trainers')}"), name)


def __dir__() -> list[str]:
    return __all__
