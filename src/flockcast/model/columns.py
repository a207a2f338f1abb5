"""Named covariates, as columns of numbers."""

import re
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec
import numpy as np

from flockcast.errors import InputError
from flockcast.kernels.noise import normals
from flockcast.options.checks import number
from flockcast.options.layout import Layout
from flockcast.trainers.base import key

CODE = 8  # columns for a category

Values: TypeAlias = Mapping[Any, object]  # of one row's covariates, by name: numbers, text or None


class Covariates(msgspec.Struct, frozen=True):
    known: tuple[str, ...]
    past: tuple[str, ...]
    categories: tuple[str, ...]

    @classmethod
    def of(cls, x: object, known: tuple[str, ...] = (), categories: tuple[str, ...] = ()) -> "Covariates":
        """Those of a first row. Text is a category."""
        x = {str(name): value for name, value in x.items()} if isinstance(x, Mapping) else {}
        texts = {name for name in x if isinstance(x[name], str)}
        return cls(known, tuple(sorted({*x, *categories} - {*known})), tuple(sorted({*texts, *categories})))

    @classmethod
    def of_layout(cls, layout: Layout) -> "Covariates":
        return cls(layout.known, layout.past, layout.categories)

    def width(self, names: tuple[str, ...]) -> int:
        return sum(CODE if name in self.categories else 1 for name in names)

    def row(self, x: Values, names: tuple[str, ...]) -> list[float]:
        """The columns for `names`. An absent one is missing, and any other in `x` is ignored with a warning."""
        if not isinstance(x, Mapping):
            raise InputError(f"covariates must be a mapping from names to values, not {x!r:.40}")
        x = {str(name): value for name, value in x.items()}
        for name in sorted(x.keys() - set(names)):
            cause = "it was not declared with known=(...)" if name in self.past else "the first row did not have it"
            warnings.warn(f"the covariate {name!r} is ignored: {cause}", stacklevel=4)
        columns: list[float] = []
        for name in names:
            columns += _code(name, _text(x.get(name))) if name in self.categories else [number(name, x.get(name))]
        return columns

    def table(self, readings: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """The readings, and beside them `row` for whole columns, each of floats or of text."""
        parts = [
            np.array([_code(name, _text(value)) for value in columns[name]]).reshape(-1, CODE)
            if name in self.categories
            else columns[name]
            for name in (*self.known, *self.past)
        ]
        return np.column_stack([readings, *parts])


def by_step(known: Any, horizon: int) -> Sequence[Values]:
    """Future covariates as a mapping for each step. They may also come as a sequence of values for each name."""
    if hasattr(known, "items"):
        columns = {name: np.atleast_1d(np.asarray(values, object)) for name, values in known.items()}
        return [
            {name: values[step] for name, values in columns.items() if step < len(values)} for step in range(horizon)
        ]
    if not isinstance(known, list | tuple):
        raise InputError("future covariates must be a list with a mapping for each step, or a mapping of lists")
    return known[:horizon]


def _text(value: object) -> str | None:
    """A column of codes with a gap in it is saved as 1.0, 2.0, and those are still the codes 1 and 2."""
    return None if value is None or str(value) in ("nan", "<NA>") else re.sub(r"^(-?\d+)\.0+$", r"\1", str(value))


@lru_cache(maxsize=4096)
def _code(name: str, text: str | None) -> list[float]:
    """Random numbers drawn from the text itself: every site has the same code, and a new category needs no column."""
    return [np.nan] * CODE if text is None else normals(key(name, text), CODE).tolist()
