"""Which block each site is in. It goes by group, first time and name, never by the machine, and it never changes."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from flockcast.batch.replay.flock import Flock
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.readings.tables.table import Scan

SITES = 500  # of a block. Later sites of its groups may double that, so that a small group stays whole
FileName = Annotated[str, msgspec.Meta(pattern=r"^[\w-]*$")]


class Block(msgspec.Struct, frozen=True):
    file: FileName = ""  # none until it has been run
    sites: list[str] = []  # that have joined
    waiting: list[str] = []  # new items, and sites that have no whole step yet
    groups: dict[str, int] = {}  # the number of each one's sites. Without --group, all are in ""
    snapshots: list[FileName] = []  # of its models, the earlier first: see `resuming`

    @classmethod
    def of(cls, flock: Flock) -> "Block":
        waiting = sorted({*flock.recent.windows, *flock.newcomers} - {*flock.names})
        groups = Counter(group_of(name, flock.groups, flock.layout) for name in flock.names)
        return cls(sites=flock.names, waiting=waiting, groups=dict(groups))

    @property
    def files(self) -> list[str]:
        return [self.file, *self.snapshots] if self.file else []

    @property
    def names(self) -> list[str]:
        return self.sites + self.waiting


class _Fresh(NamedTuple):
    is_unread: bool
    first: int  # the tick of its first reading
    draw: int  # from its name, so that a group's first block is a fair sample of its oldest sites
    name: str


def can_be_cut(options: Options) -> bool:
    """Sites that pass messages along edges, or that a foundation model reads together, must be in memory together."""
    return (options.has_groups or options.graph == "none") and not options.foundation


def group_of(name: str, groups: Mapping[str, Mapping[str, str]], layout: Layout) -> str:
    return groups.get(name, {}).get(layout.group[0], "") if layout.group else ""


def dealt(blocks: Sequence[Block], scan: Scan) -> list[Block]:
    """With the scan's new sites among the `waiting`.

    One with no reading stays with its group's latest sites, since it is forecast from them.
    """
    found = [msgspec.structs.replace(own, waiting=list(own.waiting), groups=dict(own.groups)) for own in blocks]
    homes = {group: number for number, block in enumerate(found) for group in block.groups}
    for group, sites in sorted(_fresh(blocks, scan).items()):
        number, left = homes.get(group, -1), sum(not site.is_unread for site in sites)
        for site in sorted(sites):
            if number < 0 or not _has_room(found[number], group, site):
                if number == len(found) - 1 or _size(found[-1]) + min(left, SITES) > SITES:
                    found.append(Block())
                number = len(found) - 1
            found[number].waiting.append(site.name)
            if not site.is_unread:
                found[number].groups[group], left = found[number].groups.get(group, 0) + 1, left - 1
    return found


def leaders(blocks: Sequence[Block]) -> Iterator[dict[str, int]]:
    """For each block: its groups that an earlier block teaches, each with that one's number."""
    firsts: dict[str, int] = {}
    for number, block in enumerate(blocks):
        yield {group: firsts[group] for group in block.groups if firsts.setdefault(group, number) != number}


def _fresh(blocks: Sequence[Block], scan: Scan) -> dict[str, list[_Fresh]]:
    known, found = {name for block in blocks for name in block.names}, dict[str, list[_Fresh]]()
    for name in (name for name in scan.incoming if name not in known):
        rows = scan.incoming[name]
        read = rows.ticks[~np.isnan(rows.values)]
        draw = zlib.crc32(name.encode(errors="surrogatepass"))
        site = _Fresh(not len(read), int(read[0]) if len(read) else 0, draw, name)
        found.setdefault(group_of(name, scan.groups, scan.layout), []).append(site)
    return found


def _has_room(block: Block, group: str, site: _Fresh) -> bool:
    return _size(block) < 2 * SITES and (site.is_unread or block.groups.get(group, 0) < SITES)


def _size(block: Block) -> int:
    return len(block.sites) + len(block.waiting)
