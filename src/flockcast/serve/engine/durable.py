"""A core on a disk. Rows go into the journal before the core sees them, and each site has a checkpoint of its own."""

import logging
import math
import sqlite3
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from flockcast import storage
from flockcast.errors import InputError
from flockcast.serve.engine.checkpoint import Checkpoint
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.entries import Forget, RowsEntry, entries
from flockcast.serve.engine.files import Files
from flockcast.serve.engine.groups import GroupsFile
from flockcast.serve.engine.journal import Journal, NotKept
from flockcast.serve.engine.restoring import Restorer
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Outcome
from flockcast.serve.engine.times import clock_tick
from flockcast.storage import codec

ROWS_EACH, ROWS_IN_ALL = 256, 2_000_000  # in the journal, for each site and at most, before checkpoints are due
WRITES, WRITE_BYTES = 32, 30_000_000  # of checkpoints on their way to the disk
WRITERS = 8  # threads, since flushes that wait together cost as one
LEARNT_AT_STOP = 3.0  # seconds, after which the rows that are left wait in the checkpoints
SAVED_AT_STOP = 20.0  # seconds, after which the sites that are left stay in the journal, as after a crash
REPLAYED = 2 * ROWS_IN_ALL  # rows that are read back from the journal before they are learnt, so that memory is bounded
TRIM = 256  # entries dropped at once
RETRY = 30.0  # seconds after a checkpoint has failed
log = logging.getLogger(__name__)


class Unsaved(NamedTuple):
    """Where a site's rows begin that no checkpoint holds."""

    number: int  # of the entry
    rows_before: int  # of all sites, since the service started


class Write(NamedTuple):
    site: str
    unsaved: Unsaved
    number: int | None  # that the checkpoint holds; None where the file is being removed
    size: int
    done: Future[None]


class Service:
    def __init__(
        self,
        files: Files,
        core: Core,
        window: int,
        life: int = 0,
        duplicates: str | None = None,
        fill: str | None = None,
    ) -> None:
        """`life` is that of a node's site, if it has no checkpoint."""
        self.core, self.files, self.window, self.duplicates, self.fill = core, files, window, duplicates, fill
        self._journal = Journal(files.folder)
        self._groups = GroupsFile(files.folder, core.neighbours)
        self.restorer = Restorer(files, core, self._groups, self.touch)
        self._rows = 0
        self._unsaved: dict[str, Unsaved] = {}  # the oldest first
        self._urgent: dict[str, None] = {}
        self._saved: dict[str, int | None] = {}  # since the journal was last trimmed
        self._writes: deque[Write] = deque()
        self._writers = [ThreadPoolExecutor(1) for _ in range(WRITERS)]  # a site always has the same one
        self._retry_at = 0.0
        self._recover(life)

    def submit(self, rows: Sequence[Row]) -> list[Outcome]:
        """With one flush of the disk. If that fails, NotKept is raised and nothing has changed."""
        now = clock_tick(self.core.spec.design.calendar) if self.window else None
        batch = RowsEntry(rows, self.window, now, self.duplicates, self.fill)
        return self._admit(self._journal.append(storage.pack(batch)), batch)

    def forget(self, site: str) -> None:
        number = self._journal.append(storage.pack(Forget(site)))
        self.core.forget(site)
        self._unsaved.pop(site, None)
        self._urgent.pop(site, None)
        self._write(site, Unsaved(number, self._rows), None)

    def touch(self, site: str) -> None:
        """Have the site in the next checkpoints, though it has no new row."""
        self._unsaved.setdefault(site, Unsaved(self._journal.last + 1, self._rows))

    def save_soon(self, site: str) -> None:
        """For a change that the journal does not hold."""
        self.touch(site)
        self._urgent[site] = None

    @property
    def is_saving(self) -> bool:
        return bool(self._writes)

    def save_some(self) -> None:
        """Start a checkpoint if one is due, and trim the journal. It waits for no checkpoint."""
        self._collect()
        self._groups.save_if_due()
        allowed = min(ROWS_EACH * len(self.core.sites), ROWS_IN_ALL)
        if self._unsaved and not self._is_writing_enough() and time.monotonic() >= self._retry_at:
            site = next(iter(self._urgent or self._unsaved))
            if self._urgent or self._rows - self._unsaved[site].rows_before >= allowed:
                self._save(site)
        self._trim()

    def save_all(self, seconds: float = math.inf) -> bool:
        """Whether every site is now in its checkpoint. Those that have waited the longest go first."""
        deadline = time.monotonic() + seconds
        self._collect(down_to=0)
        self._groups.save()
        for site in list(self._unsaved):
            if time.monotonic() > deadline:
                log.info("the rows of %d sites stay in the journal, to be learnt at the next start", len(self._unsaved))
                break
            self._save(site)
            while self._is_writing_enough():
                self._collect(down_to=len(self._writes) - 1)
        self._collect(down_to=0)
        return not self._unsaved

    def close(self) -> None:
        try:
            if self._rows or self.core.behind:  # since its checkpoint, any site may have run, or heard a neighbour
                deadline = time.monotonic() + LEARNT_AT_STOP
                while self.core.behind and time.monotonic() < deadline:
                    self.core.step()
                for site in self.core.sites.keys() - self.core.paging.unread.keys():
                    self.touch(site)
            if self.save_all(SAVED_AT_STOP) and not self._journal.is_being_copied:
                self._journal.clear(self._saved if self.files.node is None else {self.files.node: None})
        except (OSError, sqlite3.Error, NotKept) as error:
            log.error("the journal keeps its rows: %s", error)
        finally:
            for writer in self._writers:
                writer.shutdown()
            self._journal.close()

    def _admit(self, number: int, batch: RowsEntry) -> list[Outcome]:
        unsaved = Unsaved(number, self._rows)
        for row in batch.rows:
            self._unsaved.setdefault(row.site, unsaved)
        self._rows += len(batch.rows)
        return batch.admit_to(self.core)

    def _save(self, site: str) -> None:
        saved = self.core.checkpoint(site, self._journal.last) if site in self.core.sites else None
        self._urgent.pop(site, None)
        self._write(site, self._unsaved.pop(site), saved)
        self.core.paging.fold()

    def _write(self, site: str, unsaved: Unsaved, saved: Checkpoint | None) -> None:
        writer = self._writers[hash(site) % len(self._writers)]
        body = codec.encode((saved.kind, saved.to_tree())) if saved else b""
        done = writer.submit(lambda: self.files.write(site, codec.sealed(body) if body else None))
        self._writes.append(Write(site, unsaved, saved.number if saved else None, len(body), done))

    def _is_writing_enough(self) -> bool:
        return len(self._writes) >= WRITES or sum(write.size for write in self._writes) >= WRITE_BYTES

    def _collect(self, down_to: int | None = None) -> None:
        """Take note of the writes that have ended, after waiting until only `down_to` are left."""
        while self._writes and (self._writes[0].done.done() or (down_to is not None and len(self._writes) > down_to)):
            site, unsaved, number, _, done = self._writes.popleft()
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
        if through >= journal.first and time.monotonic() >= self._retry_at and not journal.is_being_copied:
            try:
                journal.trim(through, self._saved)
                self._saved = {}
            except sqlite3.Error as error:
                log.error("the journal keeps its rows: %s", error)
                self._retry_at = time.monotonic() + RETRY

    def _recover(self, life: int) -> None:
        """Nothing is written until every file has been read."""
        node = self.files.node
        forgotten = {entry.site: number for number, entry in entries(self._journal, node) if isinstance(entry, Forget)}
        required = self._journal.saved()
        self._groups.restore()
        held, damaged = self.restorer.restore(forgotten)
        if node is not None and self._journal.last:
            required[node] = self._journal.first - 1
        absent = 0 if node else -1  # a node has no file until its first checkpoint
        short = [site for site, at in required.items() if max(held.get(site, absent), forgotten.get(site, absent)) < at]
        if node is not None and short:
            raise self._journal.not_following(self.files.of(node))
        if node is not None and not held:
            self.core.add(node, life)

        self._admit_journal(held, forgotten)
        self.restorer.set_aside(damaged, short)
        self._saved = dict.fromkeys(short) | held
        last_saved = max(held.values(), default=0)
        if last_saved > self._journal.last and not self.save_all():  # files of a careless copy: the journal is cleared
            raise InputError(f"cannot write the checkpoints in {self.files.folder}; make room, and start again")
        self._journal.open(last_saved)

    def _admit_journal(self, held: dict[str, int], forgotten: dict[str, int]) -> None:
        """Each site's rows from the entries after its checkpoint, and after its deletion."""
        caught_up = 0
        for number, entry in entries(self._journal, self.files.node):
            if isinstance(entry, Forget):
                self._unsaved.setdefault(entry.site, Unsaved(number, self._rows))
                continue
            rows = [row for row in entry.rows if number > max(held.get(row.site, 0), forgotten.get(row.site, 0))]
            self._admit(number, msgspec.structs.replace(entry, rows=rows))
            while self._rows - caught_up > REPLAYED and self.core.behind:
                self.core.step()
            caught_up = caught_up if self.core.behind else self._rows
