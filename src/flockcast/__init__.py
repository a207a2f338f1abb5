"""Forecasts that learn as the data arrives, on a network of sites with no server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from flockcast import pickling
from flockcast.errors import InputError

if TYPE_CHECKING:
    from flockcast.api.fleet import Fleet
    from flockcast.api.forecaster import Alert, Forecast, Forecaster
    from flockcast.api.regression import Predictions, regress
    from flockcast.api.regressor import Regressor
    from flockcast.api.result import Result, run
    from flockcast.api.saved import Saved, load
    from flockcast.options.trainers import SGD, ExtendedKalmanFilter, ParticleFilter, RaoBlackwellisedFilter

__all__ = [
    "SGD",
    "Alert",
    "ExtendedKalmanFilter",
    "Fleet",
    "Forecast",
    "Forecaster",
    "InputError",
    "ParticleFilter",
    "Predictions",
    "RaoBlackwellisedFilter",
    "Regressor",
    "Result",
    "Saved",
    "load",
    "regress",
    "run",
]

_HOMES = {
    "Alert": "api.forecaster",
    "Fleet": "api.fleet",
    "Forecast": "api.forecaster",
    "Forecaster": "api.forecaster",
    "Predictions": "api.regression",
    "Regressor": "api.regressor",
    "Result": "api.result",
    "Saved": "api.saved",
    "load": "api.saved",
    "regress": "api.regression",
    "run": "api.result",
}

pickling.stand_in_for_released_modules()


def __getattr__(name: str) -> Any:
    """Import on first use, so that `flockcast --help` need not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'flockcast' has no attribute {name!r}")
    return getattr(import_module(f"flockcast.{_HOMES.get(name, 'options.trainers')}"), name)


def __dir__() -> list[str]:
    return __all__
