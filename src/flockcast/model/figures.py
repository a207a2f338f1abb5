"""The figures of metrics.json, from the sums that `scores` gathers."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import starmap

import msgspec
import numpy as np

Figures = Mapping[str, dict[str, float | None]]  # by step, and by name


def from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    count, recent = sums["count"], sums["recent_count"]
    return {
        "rmse": np.sqrt(sums["squares"] / count),
        "mae": sums["absolutes"] / count,
        "coverage": sums["covered"] / count,
        "width": sums["widths"] / count,
        "last_value_rmse": np.sqrt(sums["last_squares"] / count),
        "last_value_mae": sums["last_absolutes"] / count,
        "seasonal_naive_rmse": np.sqrt(sums["seasonal_squares"] / count),
        "relative_rmse": np.sqrt(sums["squares"] / sums["last_squares"]),
        "seasonal_naive_relative_rmse": np.sqrt(sums["seasonal_squares"] / sums["last_squares"]),
        "recent_rmse": np.sqrt(sums["recent_squares"] / recent),
        "recent_relative_rmse": np.sqrt(sums["recent_squares"] / sums["recent_last_squares"]),
        "recent_coverage": sums["recent_covered"] / recent,
    }


def over_sites(name: str, values: np.ndarray) -> np.ndarray:
    """Over the sites that have the figure. That of a ratio is geometric."""
    known = np.isfinite(values)
    with np.errstate(all="ignore"):
        if "relative" in name:
            return np.exp(np.log(np.where(known, values, 1.0)).sum(axis=0) / known.sum(axis=0))
        return np.where(known, values, 0.0).sum(axis=0) / known.sum(axis=0)


def as_records(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.asarray(np.rec.fromarrays(list(columns.values()), names=list(columns)))  # type: ignore[call-overload]


class ByStep(Figures):
    """A step's figures are made when they are read: as Python's objects they take ten times the memory.

    One that cannot be had, such as a ratio to no error at all, is None.
    """

    def __init__(self, records: np.ndarray, relative_to_alone: float, suspects: int) -> None:
        self.records = records  # by step, with a field for each figure
        self.relative_to_alone, self.suspects = relative_to_alone, suspects

    @property
    def _of_first(self) -> dict[str, float | None]:
        return {"relative_to_alone": _plain(self.relative_to_alone), "suspect": self.suspects}

    def __getitem__(self, step: str) -> dict[str, float | None]:
        if not (step.isdecimal() and 1 <= int(step) <= len(self)):
            raise KeyError(step)
        values = map(_plain, self.records.item(int(step) - 1))
        return dict(zip(self.records.dtype.names or (), values, strict=True)) | (self._of_first if step == "1" else {})

    def for_json(self) -> dict[str, object]:
        """All at once, which is quicker. What is not finite stays, since JSON writes it as null."""
        rows = starmap(_struct(self.records.dtype.names), self.records.tolist())
        return dict(zip(self, rows, strict=True)) | {"1": self["1"]}

    def __iter__(self) -> Iterator[str]:
        return map(str, range(1, len(self) + 1))

    def __len__(self) -> int:
        return len(self.records)


@cache
def _struct(names: tuple[str, ...]) -> type:
    """It is made, and encoded, in half the time of a dict."""
    return msgspec.defstruct("Figures", names, gc=False)


def _plain(value: float) -> float | None:
    return value if abs(value) < np.inf else None
