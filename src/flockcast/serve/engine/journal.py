"""The journal: what was accepted since the checkpoints, in SQLite, as entries numbered from 1.

SQLite takes a damaged log for one that a crash cut short, and drops its end in silence. So a small file beside it
counts the entries that were acknowledged, and the journal is read without being touched until the two agree.

While a backup holds its lock, the journal only grows: nothing is trimmed, and the log is not folded into the database.
"""

import shutil
import sqlite3
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import IO

import filelock

from flockcast import storage
from flockcast.errors import InputError, RunError

JOURNAL = "journal.sqlite"
BACKUP_LOCK = "backup.lock"
LOG_PAGES = 512  # after which the log is folded into the database
FULL = 1_000_000  # free bytes, below which a disk counts as full
_COUNT = struct.Struct("<QI")  # with its checksum
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 4000000;
    CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, row BLOB NOT NULL);
"""
_SAVED = "CREATE TABLE IF NOT EXISTS saved (site TEXT PRIMARY KEY, number INTEGER NOT NULL)"
_OF_THE_DISK = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY


class NotKept(RunError):
    """The disk would not take an entry. Nothing has changed, and it may be tried again."""


class Journal:
    """Read it with `entries` and `saved`, then `open` it to write."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / JOURNAL
        self.first, self.last = 1, 0  # the numbers of the entries that it holds
        self._count_path = folder / f"{JOURNAL}-count"
        self._count_file: IO[bytes] | None = None
        self._backup = filelock.FileLock(folder / BACKUP_LOCK, blocking=False, mode=0o666)

    @property
    def is_being_copied(self) -> bool:
        if not Path(self._backup.lock_file).exists():
            return False
        try:
            with self._backup:
                return False
        except OSError as error:
            return isinstance(error, filelock.Timeout)

    def entries(self) -> Iterator[tuple[int, bytes]]:
        """Each entry, in order. At their end it raises InputError if an acknowledged one was not among them."""
        last = 0
        for number, entry in self._read("journal", "SELECT number, row FROM journal ORDER BY number"):
            if last and number != last + 1:
                raise self.unusable(f"its entry {last + 1:,} is missing")
            self.first = self.first if last else number
            self.last = last = number
            yield number, entry
        if (lost := self._acknowledged() - last) > 0:
            raise self.unusable(f"it is damaged, and has lost the last {lost:,} of its entries")

    def saved(self) -> dict[str, int]:
        """For each site that has a checkpoint, the number that this must have reached."""
        return dict(self._read("saved", "SELECT site, number FROM saved"))

    def open(self, last_saved: int) -> None:
        """New entries are numbered after any that a checkpoint holds."""
        try:
            self._database = sqlite3.connect(self.path, check_same_thread=False)
            self._database.executescript(_SETUP)
            if last_saved > self.last:
                self.clear({})
                self.first, self.last = last_saved + 1, last_saved
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def append(self, entry: bytes) -> int:
        """Returns its number, once it is on the disk."""
        number = self.last + 1
        try:
            if self._count_file is None:
                storage.write(self._count_path, _counted(self.last if self.last >= self.first else 0))
                self._count_file = self._count_path.open("r+b", buffering=0)
            self._database.execute(f"PRAGMA wal_autocheckpoint = {0 if self.is_being_copied else LOG_PAGES}")
            with self._database:
                self._database.execute("INSERT OR REPLACE INTO journal VALUES (?, ?)", [number, entry])
            self._count_file.seek(0)
            self._count_file.write(_counted(number))  # not flushed: after a power cut it may lag, but never lead
        except (sqlite3.Error, OSError) as error:
            raise NotKept(f"it cannot be kept in {self.path}: {error}") from None
        self.last = number
        return number

    def trim(self, through: int, saved: Mapping[str, int | None]) -> None:
        """Drop entries that checkpoints hold. `saved` has the new checkpoints, and None for a forgotten site."""
        self._drop(min(through, self.last - 1), saved)  # the last one shows how far the journal had come

    def clear(self, saved: Mapping[str, int | None]) -> None:
        """Once checkpoints hold everything. The sites stay listed, so that a file which goes missing is noticed."""
        self._close_count()  # Windows removes no file that is open
        self._count_path.unlink(missing_ok=True)
        self._drop(self.last, saved)

    def close(self) -> None:
        self._database.close()
        self._close_count()

    def unusable(self, cause: object) -> InputError:
        advice = f"restore a backup, or move {JOURNAL}* away to go on from the checkpoints, less their later rows"
        return InputError(f"cannot load {self.path}: {cause}. The file was left as it is; {advice}")

    def not_following(self, checkpoint: Path) -> InputError:
        return self.unusable(f"it does not follow on from {checkpoint}, which is missing or old")

    def _drop(self, through: int, saved: Mapping[str, int | None]) -> None:
        with self._database as database:
            database.execute(_SAVED)
            database.executemany("INSERT OR REPLACE INTO saved VALUES (?, ?)", [(s, n or 0) for s, n in saved.items()])
            database.executemany("DELETE FROM saved WHERE site = ?", [(s,) for s, n in saved.items() if n is None])
            database.execute("DELETE FROM journal WHERE number <= ?", [through])
        self.first = max(self.first, through + 1)

    def _close_count(self) -> None:
        if self._count_file:
            self._count_file.close()
        self._count_file = None

    def _failure(self, error: sqlite3.Error) -> InputError:
        """Only damage is a reason to move the journal away."""
        if error.sqlite_errorcode & 0xFF not in _OF_THE_DISK:
            return self.unusable(error)
        is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL or shutil.disk_usage(self.path.parent).free < FULL
        cause = "the disk is full" if is_full else f"the disk is full, read-only or failing ({error})"
        return InputError(f"cannot write to {self.path}: {cause}. No row is lost; make room, and start again")

    def _read(self, table: str, query: str) -> Iterator[tuple]:
        """A connection that could write would fold the log into the database as it closed, and delete it."""
        if not self.path.exists() or not self.path.stat().st_size:
            log = self.path.with_name(f"{JOURNAL}-wal")
            if self.path.exists() and log.exists() and log.stat().st_size:
                raise self.unusable("it is empty, though its log is not")
            return
        try:
            with closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?mode=ro", uri=True)) as database:
                if database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                    yield from database.execute(query)
        except sqlite3.Error as error:
            raise self._failure(error) from None
        finally:
            self.path.with_name(f"{JOURNAL}-shm").unlink(missing_ok=True)  # the reader's own index of the log

    def _acknowledged(self) -> int:
        if not self._count_path.exists():
            return 0
        data = self._count_path.read_bytes()
        if len(data) != _COUNT.size or data != _counted(number := _COUNT.unpack(data)[0]):
            raise self.unusable(f"{self._count_path.name} is damaged")
        return int(number)


def _counted(number: int) -> bytes:
    return _COUNT.pack(number, zlib.crc32(b"%d" % number))
