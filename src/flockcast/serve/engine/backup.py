"""A copy of a service's folder, made while it runs.

The checkpoints are copied first and the journal last. The journal is not trimmed meanwhile, so it reaches from the
oldest of them to the end of the backup.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import filelock

from flockcast.errors import InputError, RunError
from flockcast.serve.engine.files import NODE, SERVICE, make_folder
from flockcast.serve.engine.journal import BACKUP_LOCK, JOURNAL
from flockcast.storage import flush_folder

ATTEMPTS = 20  # at a journal whose log starts again while it is being copied
_LOG_HEADER = 32  # bytes, which change whenever a log starts again
_NOT_COPIED = ("lock", BACKUP_LOCK, "*.partial", "*.damaged", "*.sqlite-wal", "*.sqlite-shm", "*.sqlite-journal")


def back_up(folder: Path, copy: Path) -> int:
    """Returns how many bytes were copied. `copy` appears only once it is whole."""
    if not any((folder / name).is_file() for name in (SERVICE, NODE)):
        raise InputError(f"{folder} is not the folder of a gateway or a node")
    if copy.exists() and (not copy.is_dir() or any(copy.iterdir())):
        raise InputError(f"{copy} exists; name a new folder, so that no earlier backup is lost")
    if copy.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{copy} is inside {folder}; name a folder elsewhere")
    copy = copy.resolve()
    make_folder(copy.parent)
    with _holding_the_journal(folder):
        draft = Path(tempfile.mkdtemp(".partial", f"{copy.name}.", copy.parent))
        try:
            size = _copy_all(folder, draft)
            draft.replace(copy)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    flush_folder(copy.parent)
    return size


@contextmanager
def _holding_the_journal(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / BACKUP_LOCK, timeout=2, mode=0o666)  # the service takes it too, for an instant
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another backup of {folder} is being made; wait for it to end") from None
    try:
        yield
    finally:
        lock.release()


def _copy_all(folder: Path, draft: Path) -> int:
    shutil.copymode(folder, draft)
    paths = [path for path in [*folder.glob("sites/*"), *folder.glob("*")] if not any(map(path.match, _NOT_COPIED))]
    # The count of acknowledged entries may lag the journal, but never lead it.
    for path in sorted(paths, key=lambda path: (path.name == JOURNAL, path.name.startswith(JOURNAL))):
        target = draft / path.relative_to(folder)
        if path.name == JOURNAL:
            _copy_journal(path, target)
        elif path.suffix == ".sqlite":
            _copy_database(path, target)
        elif path.is_file():
            make_folder(target.parent)
            _copy(path, target)
    for made in [*draft.glob("sites"), draft]:
        flush_folder(made)
    return sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())


def _copy_database(database: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(target)) as copied:
            source.backup(copied)
    except sqlite3.Error as error:
        raise RunError(f"cannot copy {database}: {error}") from None


def _copy_journal(database: Path, target: Path) -> None:
    """Its owner has it locked. Whatever changes in it comes from its log, so long as that has not started again."""
    log, log_target = (path.with_name(f"{path.name}-wal") for path in (database, target))
    for _ in range(ATTEMPTS):
        before = _generation(database, log)
        _copy(database, target)
        _copy(log, log_target)
        if _generation(database, log) == before:
            return
    raise RunError(f"{database} changed during each of {ATTEMPTS} attempts to copy it; try again")


def _generation(database: Path, log: Path) -> bytes | int:
    with suppress(FileNotFoundError), log.open("rb") as file:
        return file.read(_LOG_HEADER)
    return database.stat().st_mtime_ns


def _copy(path: Path, target: Path) -> None:
    """A file that has gone, as a deleted site's has, is left out."""
    target.unlink(missing_ok=True)
    with suppress(FileNotFoundError), path.open("rb") as source:
        mode = os.fstat(source.fileno()).st_mode & 0o777
        with open(target, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as copied:
            shutil.copyfileobj(source, copied, 2**20)
            copied.flush()
            os.fsync(copied.fileno())
