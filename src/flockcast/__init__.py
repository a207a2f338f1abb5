"""Forecasts that learn as the data arrives, on a network of sites with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flockcast.errors import InputError

if TYPE_CHECKING:
    from flockcast.learners.trainers import SGD, ExtendedKalmanFilter, ParticleFilter, RaoBlackwellisedFilter
    from flockcast.models.forecaster import Forecast, Forecaster
    from flockcast.models.regressor import Regressor
    from flockcast.replay.frames import run
    from flockcast.replay.saved import load
    from flockcast.runtimes.fleet import Fleet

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
    "run",
]

_HOMES = {
    "Fleet": "runtimes.fleet",
    "Forecast": "models.forecaster",
    "Forecaster": "models.forecaster",
    "Regressor": "models.regressor",
    "load": "replay.saved",
    "run": "replay.frames",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `flockcast --help` need not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'flockcast' has no attribute {name!r}")
    return getattr(import_module(f"flockcast.{_HOMES.get(name, 'learners.trainers')}"), name)


def __dir__() -> list[str]:
    return __all__
