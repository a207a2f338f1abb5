"""Checks of single values. Each returns its value in one spelling, or raises an InputError that names the cure."""

import math
import os
from collections.abc import Iterable
from numbers import Real
from typing import Any

from flockcast.errors import InputError, whole
from flockcast.options import limits, trainers

SENSITIVITIES = ("low", "normal", "high")

Limit = float | str | None  # a number, or the name of the column that has it


def seasons(given: Iterable[int] | int | None) -> tuple[int, ...] | None:
    if given is None:
        return None
    periods = tuple(sorted({whole("a season", season, 2, limits.SEASON) for season in _several(given)}))
    limits.check("the number of seasons", len(periods), limits.SEASONS)
    return periods


def quantiles(levels: Iterable[float] | float) -> tuple[float, ...]:
    checked = tuple(probability("a quantile", level) for level in _several(levels))
    limits.check("the number of quantiles", len(checked), limits.QUANTILES)
    return checked


def sums(lengths: Iterable[int] | int) -> tuple[int, ...]:
    checked = tuple(sorted({whole("the length of a sum", length, 1, limits.HORIZON) for length in _several(lengths)}))
    limits.check("the number of sums", len(checked), limits.SUMS)
    return checked


def probability(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 1e-9 < float(value) < 1 - 1e-9):
        raise InputError(f"{name} must lie between 0 and 1, such as 0.9, not {value!r:.40}")
    return float(value)


def number(name: str, value: Any) -> float:
    """A missing value is NaN. Text is refused, even if it spells a number."""
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        return math.nan if value is None or str(value) == "<NA>" else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a number, not {value!r:.40}") from None


def trainer(given: str | trainers.Trainer) -> str | trainers.Trainer:
    """A name stays a name, which is how a node's TOML file has it."""
    trainers.resolve(given)
    return given


def sensitivity(name: object) -> str:
    if not isinstance(name, str) or name not in SENSITIVITIES:
        raise InputError(f"the sensitivity must be low, normal or high, not {name!r:.40}")
    return name


def share(kind: object) -> str:
    if not isinstance(kind, str) or kind not in ("models", "signals"):
        raise InputError(f"share must be 'models' or 'signals', not {kind!r:.40}")
    return kind


def bound(value: object) -> Limit:
    return _number_or_column("a bound", value, largest=math.inf)


def limit(value: object) -> Limit:
    return _number_or_column("a limit to alert at", value, largest=limits.VALUE)


def foundation(name: object) -> str | None:
    if name is not None and not isinstance(name, str | os.PathLike):
        raise InputError(f"foundation must be a model's name or folder, such as amazon/chronos-2, not {name!r:.40}")
    return None if name in (None, "none") else str(name)


def _number_or_column(name: str, value: object, largest: float) -> Limit:
    """Text that is no number names a column."""
    if value is None or (isinstance(value, str) and value == "none"):
        return None
    try:
        found = float(value) if isinstance(value, str) else number(name, value)
    except ValueError:
        if isinstance(value, str) and value.strip():
            return value
        found = math.nan
    if not abs(found) <= largest:
        raise InputError(f"{name} must be a number or the name of a column, not {value!r:.40}")
    return found


def _several(values: object) -> Iterable[Any]:
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
