"""The readings that fall in one step, for --duplicates."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Self

import msgspec

from flockcast.serve.engine.rows import Row


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


# Each gives the same result whatever the order in which the readings came.
WAYS: dict[str, Callable[[Sequence[float]], float]] = {"mean": _mean, "sum": math.fsum, "min": min, "max": max}


class Readings(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """In the order of their times, and each time once. They are packed, since a step may have thousands."""

    moments: bytes = b""  # int64
    values: bytes = b""  # float64: for each moment its reading, and then its covariates
    censored: bool = False  # whether any reading was

    @property
    def count(self) -> int:
        return len(self.moments) // 8

    def plus(self, row: Row) -> Self:
        """A reading for a time that has one takes its place."""
        moment = array("q", [row.moment or 0]).tobytes()
        values = array("d", [math.nan if value is None else value for value in (row.reading, *row.covariates)])
        first = bisect_left(memoryview(self.moments).cast("q"), row.moment or 0)
        end = first + (self.moments[8 * first : 8 * first + 8] == moment)
        return type(self)(
            self.moments[: 8 * first] + moment + self.moments[8 * end :],
            self.values[: 8 * len(values) * first] + values.tobytes() + self.values[8 * len(values) * end :],
            self.censored or row.censored,
        )

    def combined(self, latest: Row, way: str) -> Row:
        """The step's one row. Covariates take their mean."""
        values, width = memoryview(self.values).cast("d"), 1 + len(latest.covariates)
        columns = ([value for value in values[column::width] if not math.isnan(value)] for column in range(1, width))
        return msgspec.structs.replace(
            latest,
            reading=WAYS[way](values[::width]),
            covariates=tuple(_mean(given) if given else None for given in columns),
            moment=None,
            censored=self.censored,
        )
