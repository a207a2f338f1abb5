"""Files that a crash cannot tear, and folders that one process holds at a time."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from flockcast.errors import InputError, refuse_password


def write(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace a file so that a crash at any moment leaves either the old one or the new."""
    draft = path.with_name(path.name + ".partial")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    flush_folder(path.parent)


def flush_folder(folder: Path) -> None:
    """A name is durable only once its folder is."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of this lock when its process ends, however it ends."""
    refuse_password("a folder's name", folder)
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another flockcast is using {folder}; wait for it to end") from None
    try:
        yield
    finally:
        lock.release()


def temporary_folder(owner: object, within: Path | None = None) -> Path:
    """It lasts as long as its owner."""
    folder = Path(tempfile.mkdtemp(prefix="flockcast-", dir=within))
    weakref.finalize(owner, _remove, folder, os.getpid())
    return folder


def _remove(folder: Path, process: int) -> None:
    if os.getpid() == process:  # a forked worker's copy of the owner ends before the owner does
        shutil.rmtree(folder, ignore_errors=True)
