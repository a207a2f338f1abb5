"""The common part of a group that has several blocks.

The group's first block teaches it, and logs it after each round. The others take it from that log at the same round,
so none sees a later tick than its own. In a round that the log lacks, as when the first block's sites have all stopped,
each goes on teaching its own copy.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from flockcast.model.common import NEVER_TAUGHT
from flockcast.readings.fleet_clock import NEVER
from flockcast.storage import Tree, spool
from flockcast.transport.shard import Shard

LESSON, OUTCOME = "lesson", "outcome"  # of a round: as the group's first block had it, and as this block had


class Lesson(NamedTuple):
    round: int
    tree: Tree


class Source(NamedTuple):
    """A file of lessons. The block that writes it may be running beside the one that reads it."""

    path: Path
    is_growing: Callable[[], bool] = spool.never


class _Log(NamedTuple):
    file: spool.Writer
    kind: str
    logged: dict[str, int]  # by group: the last round that it has


class Lessons:
    """`logs` has the file for each group that the shard follows. Those that it `teaches` go to `log`."""

    kind = LESSON  # of the records that it follows

    def __init__(
        self, shard: Shard, logs: Mapping[str, Source], teaches: Collection[str] = (), log: spool.Writer | None = None
    ) -> None:
        groups = shard.sites.commons.groups
        self._shard = shard
        self._coming = {group: _read(source, group, self.kind) for group, source in logs.items() if group in groups}
        self._early: dict[str, Lesson] = {}  # by group: one that has been read before its round
        self._logs = [_Log(log, LESSON, {group: NEVER for group in teaches if group in groups})] if log else []

    def remember(self, after: int, file: spool.Writer) -> None:
        """Also write every group's common part after each later round, for `Recalled`."""
        self._logs.append(_Log(file, OUTCOME, dict.fromkeys(self._shard.sites.commons.groups, after)))

    def take(self, round: int) -> None:
        """Up to that round."""
        for group in self._coming:
            for lesson in self._due(group, round):
                if lesson.round > self._last_round(group):
                    self._follow(group, lesson)

    def give(self) -> None:
        for file, kind, logged in self._logs:
            for group in logged:
                if (round := self._last_round(group)) > logged[group]:
                    file.add(f"{kind} {group}", Lesson(round, self._shard.sites.commons.tree(group)))
                    logged[group] = round

    def _due(self, group: str, round: int) -> Iterator[Lesson]:
        while lesson := self._early.pop(group, None) or next(self._coming[group], None):
            if lesson.round > round:
                self._early[group] = lesson
                return
            yield lesson
            if lesson.round == round:  # to read on would be to wait for the teacher's next round
                return

    def _follow(self, group: str, lesson: Lesson) -> None:
        self._shard.follow(group, lesson.tree, lesson.round)

    def _last_round(self, group: str) -> int:
        commons = self._shard.sites.commons
        return NEVER if (round := int(commons.flocks["since"][commons.index[group]])) == NEVER_TAUGHT else round


class Recalled(Lessons):
    """The common parts as a block's last run had them. So any of its sites can catch up without the others."""

    kind = OUTCOME

    def __init__(self, shard: Shard, path: Path) -> None:
        super().__init__(shard, dict.fromkeys(shard.sites.commons.groups, Source(path)))

    def _follow(self, group: str, lesson: Lesson) -> None:
        self._shard.sites.commons.restore(group, lesson.tree, None)


def keep(logs: Mapping[str, Source], tick: int, file: spool.Writer, before: Path | None) -> None:
    """Copy those that a block which is saved at that tick needs, to replay its recent rows with no other block.

    Where the logs begin later, `before` is the file that the block kept last.
    """
    for group, source in logs.items():
        first = next((lesson.round for lesson in _read(source, group)), math.inf)
        older = (lesson for lesson in (_read(Source(before), group) if before else ()) if lesson.round < first)
        for lesson in _since(chain(older, _read(source, group)), tick):
            file.add(f"{LESSON} {group}", lesson)


def _since(lessons: Iterable[Lesson], tick: int) -> Iterator[Lesson]:
    """From the last one up to that tick."""
    held = None
    for lesson in lessons:
        if held and lesson.round > tick:
            yield held
        held = lesson
    if held:
        yield held


def _read(source: Source, group: str, kind: str = LESSON) -> Iterator[Lesson]:
    return spool.each(source.path, f"{kind} {group}", Lesson, source.is_growing)
