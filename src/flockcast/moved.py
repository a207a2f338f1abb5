"""Import paths of earlier releases. Programs and pickles that name one get the module that has taken its place."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# A module that is not named here went with its package.
MOVED = {
    "forecasting": "core",
    "forecasting.effects": "members.effects",
    "forecasting.explaining": "driver.explaining",
    "forecasting.features": "members.autoregression.features",
    "forecasting.pretrained": "members.pretrained",
    "forecasting.quantiles": "core.calibration",
    "forecasting.sites": "driver.sites",
    "forecasting.spec": "driver.ensemble",
    "forecasting.suspects": "core.screening",
    "gateway": "serve.gateway",
    "gateway.desk": "serve.gateway.queue",
    "gateway.guard": "serve.http.guard",
    "gateway.mqtt": "serve.mqtt",
    "gateway.routes": "serve.http.application",
    "gateway.web": "serve.http.web",
    "learners": "trainers",
    "learners.trainers": "trainers.settings",
    "live": "serve.flock",
    "live.courier": "serve.flock.sender",
    "live.node": "serve.node.node",
    "live.pipes": "serve.node.pipes",
    "live.serve": "serve.node.main",
    "models": "api",
    "models.covariates": "core.columns",
    "models.settings": "core.settings",
    "network": "sharing",
    "replay": "batch",
    "replay.frames": "api.result",
    "replay.options": "options",
    "replay.saved": "api.saved",
    "replay.spreading": "core.sum_calibration",
    "replay.views": "api.views",
    "reported": "report.scored",
    "runtimes": "transport",
    "runtimes.fleet": "api.fleet",
    "runtimes.members": "api.nodes",
    "scores": "core.scores",
    "service": "serve.engine",
    "service.anchors": "serve.engine.snapshots",
    "service.shelf": "serve.engine.spill",
    "sharing.signals.heeding": "sharing.signals.correcting",
}


class Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        home = _home(name)
        return ModuleSpec(name, self, loader_state=home) if home and find_spec(home) else None

    def exec_module(self, module: ModuleType) -> None:
        """Stand in for the new module. A package gets a stand-in of its own, so that old submodules hide nothing."""
        assert module.__spec__
        home = import_module(module.__spec__.loader_state)
        if hasattr(home, "__path__"):
            vars(module).update({name: getattr(home, name) for name in getattr(home, "__all__", ())}, __path__=[])
        else:
            sys.modules[module.__name__] = home


def _home(name: str) -> str | None:
    package, *parts = name.split(".")
    for length in range(len(parts) if package == "flockcast" else 0, 0, -1):
        if new := MOVED.get(".".join(parts[:length])):
            return ".".join([package, new, *parts[length:]])
    return None
