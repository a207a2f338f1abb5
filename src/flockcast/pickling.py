"""A pickle names each class by its module. New ones name only `flockcast`, so that the package may be rearranged."""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeVar

Class = TypeVar("Class", bound=type)

# It is text, since importing the migrations would make `flockcast --help` wait for NumPy.
_RELEASED = Path(__file__).parent / "storage/migrations/pickled_modules.txt"


def public(cls: Class) -> Class:
    """For a class in `flockcast.__all__`."""
    cls.__module__ = "flockcast"
    return cls


def stand_in_for_released_modules() -> None:
    """`pickle` looks in `sys.modules` once it has imported `flockcast`."""
    for line in _RELEASED.read_text().splitlines():
        if not line.startswith("#"):
            old, new = (f"flockcast.{name}" for name in line.split())
            sys.modules[old] = stand_in = ModuleType(old)
            vars(stand_in)["__getattr__"] = partial(_find_class, new)


def _find_class(module: str, name: str) -> type:
    if not name[:1].isupper():  # such as `__file__`, which `inspect` asks of every module
        raise AttributeError(name)
    return getattr(import_module(module), name)
