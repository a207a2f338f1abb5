"""A core on a disk. Rows go into the journal before the core sees them, and each site has a checkpoint of its own."""

import hashlib
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from flockcast import storage
from flockcast.errors import InputError
from flockcast.serve.engine.checkpoint import Checkpoint, Cover
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.journal import Journal
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Fate

ROWS_EACH, ROWS_IN_ALL = 256, 2_000_000  # in the journal, for each site and at most, before checkpoints are due
WRITES = 4  # checkpoints on their way to the disk at once
REPLAYED = 80_000  # rows that are read back from the journal before they are learnt, so that memory stays flat
TRIM = 256  # entries dropped at once
RETRY = 30.0  # seconds after a checkpoint has failed
log = logging.getLogger(__name__)


class Batch(msgspec.Struct, frozen=True, tag=True):
    rows: Sequence[Row]
    window: int  # kept, since the same rows must meet the same fates when they are read back


class Forget(msgspec.Struct, frozen=True, tag=True):
    site: str


class Files(NamedTuple):
    """Where the checkpoints lie: a node's one file, or else a file for each site, named by a hash of any name."""

    folder: Path
    node: str | None = None

    def of(self, site: str) -> Path:
        if self.node is not None:
            return self.folder / "node.state"
        return self.folder / "sites" / f"{hashlib.sha256(site.encode()).hexdigest()[:32]}.state"

    def existing(self) -> list[Path]:
        return sorted(self.folder.glob("sites/*.state" if self.node is None else "node.state"))

    def write(self, site: str, data: bytes | None) -> None:
        """None removes the file."""
        if data is None:
            self.of(site).unlink(missing_ok=True)
        else:
            self.of(site).parent.mkdir(exist_ok=True)
            storage.write(self.of(site), data)


class Unsaved(NamedTuple):
    """Where a site's rows begin that no checkpoint holds."""

    number: int  # of the entry
    rows_before: int  # of all sites, since the service started


class Write(NamedTuple):
    site: str
    unsaved: Unsaved
    number: int | None  # that the checkpoint holds; None where the file is being removed
    done: Future[None]


class Service:
    def __init__(self, files: Files, core: Core, window: int, life: int = 0) -> None:
        """`life` is that of a node's site, if it has no checkpoint."""
        self.core, self.files, self.window = core, files, window
        self._journal = Journal(files.folder)
        self._rows = 0
        self._unsaved: dict[str, Unsaved] = {}  # the oldest first
        self._saved: dict[str, int | None] = {}  # since the journal was last trimmed
        self._writes: deque[Write] = deque()
        self._writer = ThreadPoolExecutor(1)
        self._retry_at = 0.0
        self._recover(life)

    def submit(self, rows: Sequence[Row]) -> list[Fate]:
        """With one flush of the disk. If that fails, NotKept is raised and nothing has changed."""
        batch = Batch(rows, self.window)
        return self._admit(self._journal.append(storage.pack(batch)), batch)

    def forget(self, site: str) -> None:
        number = self._journal.append(storage.pack(Forget(site)))
        self.core.forget(site)
        self._unsaved.pop(site, None)
        self._write(site, Unsaved(number, self._rows), None)

    def touch(self, site: str) -> None:
        """Have the site in the next checkpoints, though it has no new row."""
        self._unsaved.setdefault(site, Unsaved(self._journal.last + 1, self._rows))

    @property
    def is_saving(self) -> bool:
        return bool(self._writes)

    def save_some(self) -> None:
        """Start a checkpoint if one is due, and trim the journal. It waits for no checkpoint."""
        self._collect()
        allowed = min(ROWS_EACH * len(self.core.sites), ROWS_IN_ALL)
        if self._unsaved and len(self._writes) < WRITES and time.monotonic() >= self._retry_at:
            site, unsaved = next(iter(self._unsaved.items()))
            if self._rows - unsaved.rows_before >= allowed:
                self._save(site)
        self._trim()

    def save_all(self) -> bool:
        """Whether every site is now in its checkpoint."""
        self._collect(down_to=0)
        for site in list(self._unsaved):
            self._save(site)
            self._collect(down_to=WRITES)
        self._collect(down_to=0)
        return not self._unsaved

    def close(self) -> None:
        try:
            if self._rows or self.core.behind:  # since its checkpoint, any site may have run, or heard a neighbour
                for site in self.core.sites:
                    self.touch(site)
            while self.core.behind:
                self.core.step()
            if self.save_all():
                self._journal.clear()
        except (OSError, sqlite3.Error) as error:
            log.error("the journal keeps its rows: %s", error)
        finally:
            self._writer.shutdown()
            self._journal.close()

    def _admit(self, number: int, batch: Batch) -> list[Fate]:
        unsaved = Unsaved(number, self._rows)
        for row in batch.rows:
            self._unsaved.setdefault(row.site, unsaved)
        self._rows += len(batch.rows)
        return self.core.admit(batch.rows, batch.window)

    def _save(self, site: str) -> None:
        saved = self.core.checkpoint(site, self._journal.last) if site in self.core.sites else None
        self._write(site, self._unsaved.pop(site), saved)

    def _write(self, site: str, unsaved: Unsaved, saved: Checkpoint | None) -> None:
        done = self._writer.submit(self.files.write, site, saved.to_bytes() if saved else None)
        self._writes.append(Write(site, unsaved, saved.number if saved else None, done))

    def _collect(self, down_to: int | None = None) -> None:
        """Take note of the writes that have ended, after waiting until only `down_to` are left."""
        while self._writes and (self._writes[0].done.done() or (down_to is not None and len(self._writes) > down_to)):
            site, unsaved, number, done = self._writes.popleft()
            try:
                done.result()
                self._saved[site] = number
            except OSError as error:
                if time.monotonic() >= self._retry_at:
                    log.error("no checkpoint was made, so the journal keeps its rows: %s", error)
                self._retry_at = time.monotonic() + RETRY
                self._unsaved[site] = min(unsaved, self._unsaved.get(site, unsaved))
                self._unsaved = dict(sorted(self._unsaved.items(), key=lambda pair: pair[1]))

    def _trim(self) -> None:
        journal = self._journal
        needed = [write.unsaved.number for write in self._writes]
        needed += [next(iter(self._unsaved.values())).number] if self._unsaved else []
        through = min(min(needed, default=journal.last) - 1, journal.last - 1, journal.first + TRIM)
        if through >= journal.first and time.monotonic() >= self._retry_at:
            try:
                journal.trim(through, self._saved)
                self._saved = {}
            except sqlite3.Error as error:
                log.error("the journal keeps its rows: %s", error)
                self._retry_at = time.monotonic() + RETRY

    def _recover(self, life: int) -> None:
        """Nothing is written until every file has been found sound."""
        forgotten = {entry.site: number for number, entry in self._entries() if isinstance(entry, Forget)}
        held = self._load(forgotten)
        required = self._journal.saved()
        if self.files.node is not None and self._journal.last:
            required[self.files.node] = self._journal.first - 1
        for site, number in required.items():
            if max(held.get(site, 0), forgotten.get(site, 0)) < number:
                raise self._journal.unusable(
                    f"it does not follow on from {self.files.of(site)}, which is missing or old"
                )
        if self.files.node is not None and not held:
            self.core.add(self.files.node, life)

        caught_up = 0
        for number, entry in self._entries():
            if isinstance(entry, Forget):
                self._unsaved.setdefault(entry.site, Unsaved(number, self._rows))
                continue
            rows = [row for row in entry.rows if number > max(held.get(row.site, 0), forgotten.get(row.site, 0))]
            self._admit(number, Batch(rows, entry.window))
            while self._rows - caught_up > REPLAYED and self.core.behind:
                self.core.step()
            caught_up = caught_up if self.core.behind else self._rows
        self._saved = dict(held)
        self._journal.open(max(held.values(), default=0))

    def _load(self, forgotten: dict[str, int]) -> dict[str, int]:
        """Restore the checkpoints, one in memory at a time. Returns the number that each holds."""
        paths, held, lives = [], {}, dict[str, int]()
        for path in self.files.existing():
            saved = Cover.read(path)
            if not saved.fits(self.core.spec) or self.files.node not in (None, saved.name):
                settings = "service.toml" if self.files.node is None else "node.toml"
                raise InputError(f"{path} does not hold the model of {settings}; undo the edit, or move it away")
            if saved.number >= forgotten.get(saved.name, 0):
                paths.append(path)
                held[saved.name] = saved.number
                lives |= {saved.name: saved.life} if saved.model else {}
        self.core.expect(lives)
        for path in paths:
            try:
                self.core.restore(Checkpoint.load(path))
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(f"cannot load {path}: {error}. The file was left as it is") from None
        return held

    def _entries(self) -> Iterator[tuple[int, Batch | Forget]]:
        for number, data in self._journal.entries():
            try:
                yield number, _entry(data, self.files.node or "")
            except (ValueError, TypeError) as error:
                raise self._journal.unusable(error) from None


def _entry(data: bytes, node: str) -> Batch | Forget:
    if storage.version_of(data) > 1:
        entry: Batch | Forget = storage.unpack(data, Batch | Forget)
        return entry
    tick, values = storage.unpack(data, tuple[int, list[float]])
    reading, *covariates = (value if abs(value) < float("inf") else None for value in values)
    return Batch([Row(node, tick, reading, tuple(covariates), True)], window=0)
