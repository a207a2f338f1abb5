"""The totals of a job of several blocks. They are in a flock with no sites, which adds up the blocks' shares."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np

from flockcast.batch.replay import newcomers
from flockcast.batch.totals import shares
from flockcast.batch.totals.total import TOTAL, Top, Totals
from flockcast.model.design import Design
from flockcast.options.model import Outputs
from flockcast.storage import Tree


class Summed(Totals):
    """Say which ticks to `expect`, `gather` each block's shares, and then give it their `tops`."""

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self._ticks = range(0)  # the cutoffs that are gathered
        self._gathered: dict[str, np.ndarray] = {}

    def expect(self, last: int) -> None:
        self._ticks, self._gathered = range(self.tick + 1, last + 1), {}

    def gather(self, through: int, found: Mapping[str, np.ndarray]) -> None:
        """Shares as floats, from one call of a block's `advance`. All but its last overlap the next by a horizon."""
        for total, floats in found.items():
            if total not in self._gathered:
                self._gathered[total] = shares.blank(len(self._ticks) + self.horizon, self.horizon)
            first = through + 1 + self.horizon - len(floats) - self._ticks.start
            floats = (floats if through + 1 == self._ticks.stop else floats[: -self.horizon])[max(-first, 0) :]
            shares.as_floats(self._gathered[total])[max(first, 0) :][: len(floats)] += floats

    def take_tops(self, tops: Mapping[str, Top]) -> None:
        self.tops = dict(tops)
        self.members = {total: [] for total in sorted(tops, key=lambda total: (total != TOTAL, total))}

    def advance(self, through: int, *_: object) -> dict[str, np.ndarray]:
        span = slice(self.tick + 1 - self._ticks.start, through + 1 + self.horizon - self._ticks.start)
        self.tick = through
        return {total: self._gathered[total][span] for total in self.members if total in self._gathered}

    def last_share(self, total: str, outputs: Outputs) -> np.ndarray:
        return shares.from_floats(self.tops[total].share, self.horizon)

    def left_out(self, total: str) -> dict[str, int]:
        return self.tops[total].left_out if total in self.tops else {}

    def count_members(self, names: Sequence[str], groups: Mapping[str, Mapping[str, str]]) -> None:
        """They come with the tops."""

    def to_tree(self) -> Tree:
        return super().to_tree() | {"summed": list(self.members)}

    @classmethod
    def from_tree(cls, tree: Tree, design: Design) -> Self:
        totals = super().from_tree(tree, design)
        totals.members = {total: [] for total in msgspec.convert(tree["summed"], list[str])}
        return totals


def totals_from_tree(tree: Tree, design: Design) -> Totals:
    return (Summed if "summed" in tree else Totals).from_tree(tree, design)


def joined(ours: Mapping[str, Top], theirs: Mapping[str, Top]) -> dict[str, Top]:
    return {**ours, **theirs} | {total: _joined(ours[total], theirs[total]) for total in ours.keys() & theirs.keys()}


def _joined(one: Top, other: Top) -> Top:
    return Top(
        share=one.share + other.share,
        left_out=one.left_out | other.left_out,
        items=_either(one.items, other.items, newcomers.added),
        item_sums=_either(one.item_sums, other.item_sums, newcomers.added),
        parts={part: _either(one.parts.get(part), other.parts.get(part), np.add) for part in one.parts | other.parts},
        paths=_either(one.paths, other.paths, np.add),
    )


def _either(one: np.ndarray | None, other: np.ndarray | None, add: Callable[..., np.ndarray]) -> Any:
    return other if one is None else one if other is None else add(one, other)
