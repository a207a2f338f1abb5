"""The common part of a group that has several blocks.

The group's first block teaches it, and logs it after each round. The others take it from that log at the same round,
so none sees a later tick than its own. In a round that the log lacks, as when the first block's sites have all stopped,
each goes on teaching its own copy.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from flockcast.model.common import NEVER_TAUGHT
from flockcast.sharing.messages import NEVER
from flockcast.storage import Tree, spool
from flockcast.transport.shard import Shard


class Lesson(NamedTuple):
    round: int
    tree: Tree


class Lessons:
    """`logs` has the file for each group that the shard follows. Those that it `teaches` go to `log`."""

    def __init__(
        self, shard: Shard, logs: Mapping[str, Path], teaches: Collection[str] = (), log: spool.Writer | None = None
    ) -> None:
        groups = shard.sites.commons.groups
        self._shard, self._log = shard, log
        self._coming = {group: _read(path, group) for group, path in logs.items() if group in groups}
        self._next = {group: next(lessons, None) for group, lessons in self._coming.items()}
        self._logged = {group: NEVER for group in teaches if group in groups}

    def take(self, round: int) -> None:
        """Up to that round."""
        for group, lessons in self._coming.items():
            while (lesson := self._next[group]) and lesson.round <= round:
                if lesson.round > self._last_round(group):
                    self._shard.follow(group, lesson.tree, lesson.round)
                self._next[group] = next(lessons, None)

    def give(self) -> None:
        for group, logged in self._logged.items():
            if self._log and (round := self._last_round(group)) > logged:
                self._log.add(_name(group), Lesson(round, self._shard.sites.commons.tree(group)))
                self._logged[group] = round

    def _last_round(self, group: str) -> int:
        commons = self._shard.sites.commons
        return NEVER if (round := int(commons.flocks["since"][commons.index[group]])) == NEVER_TAUGHT else round


def keep(logs: Mapping[str, Path], settled: int, file: spool.Writer, earlier: Path | None) -> None:
    """Copy those that a block which is saved at that tick needs, to replay its recent rows with no other block.

    Where the logs begin later, `earlier` is the file that the block kept last.
    """
    for group, path in logs.items():
        first = next((lesson.round for lesson in _read(path, group)), math.inf)
        before = (lesson for lesson in (_read(earlier, group) if earlier else ()) if lesson.round < first)
        for lesson in _since(chain(before, _read(path, group)), settled):
            file.add(_name(group), lesson)


def _since(lessons: Iterable[Lesson], tick: int) -> Iterator[Lesson]:
    """From the last one up to that tick."""
    held = None
    for lesson in lessons:
        if held and lesson.round > tick:
            yield held
        held = lesson
    if held:
        yield held


def _read(path: Path, group: str) -> Iterator[Lesson]:
    return spool.each(path, _name(group), Lesson)


def _name(group: str) -> str:
    return f"lesson {group}"
