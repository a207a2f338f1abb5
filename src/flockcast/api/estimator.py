"""What a regressor and a forecaster have in common."""

import inspect
import warnings
from typing import Any

from flockcast.errors import InputError
from flockcast.storage import Storable
from flockcast.trainers import Learner, Swarm


class Estimator(Storable):
    settings: Any  # its arguments, checked

    def __repr__(self) -> str:
        names = [name for name in inspect.signature(type(self)).parameters if name in self.settings.__struct_fields__]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self.settings, name)!r}' for name in names)})"

    def __setattr__(self, name: str, value: object) -> None:
        if name[0] != "_" and name in getattr(self.__dict__.get("settings"), "__struct_fields__", ()):
            warnings.warn(f"setting {name} changes nothing; make a new model with {name}=...", stacklevel=2)
        super().__setattr__(name, value)

    @property
    def effective_sample_size(self) -> float:
        """Of the particles, just before they were last resampled."""
        learner = self._first_learner()
        if isinstance(learner := getattr(learner, "own", learner), Swarm):
            return learner.effective_size
        if not hasattr(self.settings.trainer, "particles"):
            raise InputError("only the trainers pf and rbpf have an effective sample size")
        return float(self.settings.trainer.particles)

    def _first_learner(self) -> Learner | None:
        raise NotImplementedError
