"""A job of several blocks, as it is saved: a small manifest, which names the files of each block.

A run writes new files beside the old, and replaces the manifest last. So a kill or a full disk loses nothing.
"""

import gc
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from flockcast import storage
from flockcast.batch.blocks.dealing import Block
from flockcast.batch.blocks.lessons import Recalled
from flockcast.batch.replay import slabs
from flockcast.batch.replay.backtest import Backtest, Basis
from flockcast.batch.replay.catching_up import caught_up
from flockcast.batch.replay.flock import Flock
from flockcast.batch.totals.summed import Summed
from flockcast.batch.totals.total import Top
from flockcast.batch.writing import metrics
from flockcast.batch.writing.metrics import BlockFigures, BySite, Metrics
from flockcast.errors import InputError, first_few
from flockcast.model.scores import Scores
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar
from flockcast.readings.fleet_clock import NEVER, Clock
from flockcast.readings.recent import Recent
from flockcast.storage import Storable, Tree, spool

FOLDER = "blocks"  # beside the manifest
COPY = "manifest"  # in that folder, so that no one file's loss costs all the blocks


class Progress(NamedTuple):
    """How far the fleet has come."""

    clock: Clock = Clock()
    now: int = NEVER  # its last cutoff
    earlier: int = NEVER  # as in `Fleetwide`
    later: int = NEVER
    scored_from: int = NEVER
    caught_up: bool = False


@dataclass(eq=False)
class Blocks(Storable):
    """It answers as a `Flock` does for what is known of the whole job, and reads a block only when asked for it."""

    kind = "blocks"

    layout: Layout
    options: Options
    calendar: Calendar
    compare: bool
    saves: int = 0
    progress: Progress = field(default_factory=Progress)
    blocks: list[Block] = field(default_factory=list)
    totals: Block | None = None  # whose `sites` are the totals
    issued: tuple[str, ...] = ()  # the known covariates that come as forecasts
    folder: Path = field(default_factory=Path)
    _last_read: tuple[str, str | None, Flock] | None = field(default=None, init=False)  # with its file, and its site

    @property
    def names(self) -> list[str]:
        """Block by block."""
        return [name for block in self.blocks for name in block.sites]

    @property
    def all_names(self) -> list[str]:
        """With those that have not joined."""
        return [name for block in self.blocks for name in block.names]

    @property
    def members(self) -> list[str]:
        return self.totals.sites if self.totals else []

    @property
    def clock(self) -> int:
        return self.progress.now

    @property
    def scored_from(self) -> int:
        return self.progress.scored_from

    @property
    def caught_up(self) -> bool:
        return self.progress.caught_up

    @property
    def every(self) -> list[Block]:
        return [*self.blocks, *filter(None, [self.totals])]

    @cached_property
    def backtest(self) -> Metrics:
        basis = Basis(self.options.horizon, self.options.quantiles, self.layout.compare)
        nothing = Backtest([], [], basis, {})
        tally = sum((self.record(block, "tally", np.ndarray) for block in self.blocks), nothing.overall())
        return {"overall": nothing.of_tally(tally), "sites": self._by_site(lambda own: self.record(own, "backtest"))}

    def metrics(self) -> Metrics:
        def figures(block: Block) -> BlockFigures:
            return self.record(block, "figures", BlockFigures)

        overall = metrics.overall(map(figures, self.blocks), Scores(self.options.horizon, ()).compact_figures([])[1])
        sites = self._by_site(lambda block: figures(block).by_site())
        return metrics.laid_out(self.layout, self.options, overall, sites, self.backtest)

    def home(self, site: object) -> Block:
        for block in self.every:
            if str(site) in block.names:
                return block
        raise InputError(f"there is no site {site!r:.40}; the sites are {first_few(self.names, 3) or 'none yet'}")

    def new_flock(self) -> Flock:
        return Flock(self.layout, self.options, self.calendar, self.compare)

    def restored(self, block: Block, later: bool = False, site: str | None = None) -> Flock:
        """From its earlier snapshot, or its `later` one. With a `site`, the others are neither read nor kept."""
        with self.reading(block) as path:
            records = Flock.tree_in(_compressed(path, "flock")) | {"recent": _compressed(path, "recent")}
        with self.reading(block, block.snapshots[-1 if later else 0]) as path:
            flock = Flock.from_tree(records | slabs.read(path, site))
        flock.has_earlier = later and len(block.snapshots) > 1
        if flock.fleet and flock.names != block.sites:  # some have joined since
            flock.join(block.sites, saved=True)
        if site is not None:
            flock.forget(name for name in (*flock.names, *flock.newcomers) if name != site)
        return flock

    def present(self, block: Block, site: str | None = None) -> Flock:
        """One of `blocks` as its last run left it, or at least that site of it."""
        if self._last_read and self._last_read[:2] in ((block.file, None), (block.file, site)):
            return self._last_read[2]
        if self._last_read and self._last_read[1] is None:
            self._last_read = None
            gc.collect()  # a flock is in cycles, and a whole block's is large
        flock = self.restored(block, later=True, site=site)
        with self.reading(block) as path:
            flock.replay.lessons = Recalled(flock.replay.shard, path)
            caught_up(flock).replay.lessons = None
        self._last_read = block.file, site, flock
        return flock

    def of_totals(self, tops: Mapping[str, Top] | None = None) -> Flock:
        """The totals' flock as the last run left it, by default with the tops that it had."""
        assert self.totals
        with self.reading(self.totals) as path:
            flock = Flock.from_bytes(spool.body(path, "present"))
        assert isinstance(flock.totals, Summed)
        flock.totals.take_tops(self.record(self.totals, "tops", dict[str, Top]) if tops is None else tops)
        return flock

    def recent(self, block: Block) -> Recent:
        if not block.file:
            return Recent({}, self.progress.clock)
        with self.reading(block) as path:
            return Recent.from_tree(_compressed(path, "recent"))

    def record(self, block: Block, name: str, kind: Any = dict) -> Any:
        with self.reading(block) as path:
            return spool.first(path, name, kind)

    @contextmanager
    def reading(self, block: Block, file: str | None = None) -> Iterator[Path]:
        path = self.folder / (file or block.file)
        try:
            yield path
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{path} is gone: the state has changed since it was opened, so load it again") from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(
                f"cannot load {path}: {error}. It was left as it is. Restore it from a backup, or delete it, and only "
                f"its {len(block.sites):,} sites start afresh ({first_few(block.sites, 3)})"
            ) from None

    def drop_deleted(self) -> list[str]:
        """Forget the blocks whose files have been deleted. Returns a note on each."""
        missing = {name for block in self.every for name in block.files if not (self.folder / name).exists()}
        if missing:  # a later snapshot can be made again from the earlier
            self.progress = self.progress._replace(later=self.progress.earlier)
        gone = [block for block in self.every if missing.intersection([block.file, *block.snapshots[:1]])]
        if gone and len(gone) == len(self.every):
            raise InputError(f"the files of {self.folder} are missing; a saved state needs its whole folder")
        self.blocks = [block for block in self.blocks if block not in gone]
        self.totals = Block() if self.totals in gone else self.totals
        return [
            f"{self.folder / min(missing.intersection(block.files))} is gone, so {len(block.sites):,} sites start "
            f"afresh ({first_few(block.sites, 3)})."
            for block in gone
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.flush_folder(self.folder)
        super().save(path)
        with suppress(OSError):  # the run is committed all the same
            super().save(self.folder / COPY)

    def files(self) -> dict[str, bytes]:
        """All that is needed to ask anything of it, for `from_files`."""
        found = {COPY: self.to_bytes()}
        for block in self.every:
            for name in (block.file, *block.snapshots[-1:]):
                with self.reading(block, name) as path:
                    found[name] = path.read_bytes()
        return found

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        state = cls.from_bytes(files[COPY])
        state.folder = storage.temporary_folder(state)
        for name in files.keys() & {name for block in state.every for name in block.files}:
            (state.folder / name).write_bytes(files[name])
        return state

    def to_tree(self) -> Tree:
        head = self.layout, self.options, self.calendar, self.compare, self.saves, self.progress
        return {"head": (*head, self.blocks, self.totals, self.issued)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        kinds = tuple[Layout, Options, Calendar, bool, int, Progress, list[Block], Block | None, tuple[str, ...]]
        return cls(*msgspec.convert(tree["head"], kinds))

    def _by_site(self, read: Callable[[Block], Mapping[str, Any]]) -> BySite:
        every = self.every
        return BySite([block.sites for block in every], lambda number: read(every[number]))


def write_records(flock: Flock, file: spool.Writer) -> None:
    """With a snapshot, they are all that `Blocks.restored` needs."""
    records = flock.records()
    file.add("recent", storage.compressed(records.pop("recent")))
    file.add("flock", storage.compressed(storage.pack((flock.kind, records))))


def _compressed(path: Path, name: str) -> Any:
    return storage.decompressed(spool.first(path, name, bytes))


def write_snapshot(flock: Flock, folder: Path, durably: bool) -> str:
    """Returns the name of its file."""
    name = new_name()
    with spool.writing(folder / name, durably) as file:
        slabs.write(flock.snapshot(), file)
    return name


def new_name() -> str:
    """For a file of a block, which is never written over."""
    return secrets.token_hex(8)


def load(path: Path) -> "Flock | Blocks | None":
    """What a run has saved at that path, if anything."""
    copy = path.parent / FOLDER / COPY
    try:
        if not path.exists() and not copy.exists():
            return None
        if path.exists() and not Blocks.is_in(path):
            return Flock.load(path)
        blocks = Blocks.load(path if path.exists() else copy)
    except InputError:
        if not copy.exists():
            raise
        blocks = Blocks.load(copy)
    blocks.folder = copy.parent
    return blocks


def tidy(path: Path) -> None:
    """Delete what neither the manifest at that path nor its copy names: older blocks, and what a failed run left."""
    folder, named = path.parent / FOLDER, {COPY}
    with suppress(OSError, InputError):
        for manifest in (own for own in (path, folder / COPY) if own.exists() and Blocks.is_in(own)):
            named |= {name for block in Blocks.load(manifest).every for name in block.files}
        for other in (other for other in folder.iterdir() if other.name not in named):
            shutil.rmtree(other) if other.is_dir() else other.unlink()
