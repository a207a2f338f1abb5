"""The rows that a job keeps from night to night, so that later ones may finish a step, fill it in or correct it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from flockcast.readings import coverage, steps
from flockcast.readings.fleet_clock import NEVER, Clock
from flockcast.readings.steps import Readings, Rule
from flockcast.storage import Tree

NO_READINGS = Readings(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), {})


class Window(NamedTuple):
    """One site's."""

    readings: Readings = NO_READINGS
    base: int = NEVER  # its steps after this one can be made from them
    closed: int = NEVER  # a row up to here comes too late
    cutoff: int = NEVER

    def since(self, base: int, rule: Rule) -> Self:
        """Less the rows that no step after `base` needs, nor the question whether the last one is covered."""
        base, measured = max(base, self.base), self.readings.ticks[~np.isnan(self.readings.values)]
        first = min(base, int(measured[-1]) - coverage.STEPS) if rule.containing and len(measured) else base
        return self._replace(readings=steps.recalled(self.readings, rule, first), base=base)


@dataclass(frozen=True)
class Recent:
    windows: dict[str, Window] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)

    @classmethod
    def beginning(cls, cutoffs: Mapping[str, int], standing: Mapping[str, float]) -> Self:
        """For sites whose rows were not kept. `standing` has the reading that fills the gap after a cutoff."""
        windows = {name: Window(NO_READINGS, tick, tick, tick) for name, tick in cutoffs.items()}
        for name in standing.keys() & windows.keys():
            last = Readings(np.array([cutoffs[name]]), np.zeros(1, np.int64), np.array([standing[name]], float), {})
            windows[name] = windows[name]._replace(readings=last)
        now = max(cutoffs.values(), default=NEVER)
        return cls(windows, Clock(now, now))

    def without(self, names: Collection[str]) -> Self:
        """The fleet's clock is then found again."""
        windows = {name: own for name, own in self.windows.items() if name not in names}
        sure = min(self.clock.sure, max((own.cutoff for own in windows.values()), default=NEVER))
        return type(self)(windows, Clock(NEVER, sure, self.clock.held_from))

    def cutoffs(self) -> dict[str, int]:
        return {name: own.cutoff for name, own in self.windows.items() if own.cutoff != NEVER}

    def ticks(self) -> np.ndarray:
        """Those that the next file's rows may well be near."""
        ticks = {tick for own in self.windows.values() for tick in (own.closed + 1, own.cutoff) if tick > NEVER + 1}
        return np.array(sorted(ticks), np.int64)

    def since(self, bases: Mapping[str, int], rule: Rule) -> Self:
        windows = {name: own.since(bases.get(name, NEVER), rule) for name, own in self.windows.items()}
        return replace(self, windows=windows)

    def to_tree(self) -> Tree:
        """All the sites' rows are in one table, which is several times quicker than one for each."""
        windows = self.windows.values()
        kinds = {str(name): column.dtype.type for own in windows for name, column in own.readings.others.items()}
        parts = (with_columns(readings, kinds) for readings in (NO_READINGS, *(own.readings for own in windows)))
        return {
            "sites": {name: (len(own.readings.ticks), *own[1:]) for name, own in self.windows.items()},
            "rows": stored(joined(*parts)),
            "clock": self.clock,
        }

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        rows, windows, first = from_stored(tree["rows"]), {}, 0
        for name, (count, *bounds) in msgspec.convert(tree["sites"], dict[str, tuple[int, int, int, int]]).items():
            windows[name] = Window(rows.take(slice(first, first + count)), *bounds)
            first += count
        return cls(windows, msgspec.convert(tree["clock"], Clock))


def stored(readings: Readings) -> Readings:
    """With lists for its columns of text, which the format has no arrays of."""
    texts = {name: own.tolist() for name, own in readings.others.items() if own.dtype == object}
    return readings._replace(others=readings.others | texts)


def from_stored(parts: Sequence[Any]) -> Readings:
    ticks, moments, values, others = parts
    others = {key: np.array(own, object) if isinstance(own, list) else own for key, own in others.items()}
    if any(own.shape != (len(ticks),) for own in (ticks, moments, values, *others.values())):
        raise ValueError("its recent rows have columns of different lengths")
    return Readings(ticks, moments, values, others)


def joined(*parts: Readings) -> Readings:
    """One after the other. They have the same columns."""
    ticks, moments, values, others = zip(*parts, strict=True)
    columns = {name: np.concatenate([own[name] for own in others]) for name in others[0]}
    return Readings(np.concatenate(ticks), np.concatenate(moments), np.concatenate(values), columns)


def with_columns(readings: Readings, kinds: Mapping[str, type]) -> Readings:
    """With just these columns beside the target. One that it lacks is empty."""
    if readings.others.keys() == kinds.keys():
        return readings
    count, had = len(readings.ticks), readings.others
    others: dict = {
        name: had[name] if name in had else np.full(count, None if np.dtype(kind) == object else np.nan, kind)
        for name, kind in kinds.items()
    }
    return readings._replace(others=others)
