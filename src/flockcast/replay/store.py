"""The folder of `--state`: the saved flock, a lock, and what keeps forecasts.csv in step with them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from flockcast import state
from flockcast.errors import InputError
from flockcast.replay.flock import Flock


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lets go of this lock when its process ends, however it ends."""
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


class Store:
    """Forecasts are appended before the state that made them is saved. A crash between the two would repeat them,
    so a note says how long the file was at the last save, and the next run cuts it back to that."""

    def __init__(self, folder: Path) -> None:
        self.path, self._note = folder / "replay.state", folder / "appending"

    def load(self) -> Flock | None:
        return Flock.load(self.path) if self.path.exists() else None

    def roll_back(self, flock: Flock) -> None:
        if not self._note.exists():
            return
        try:
            saves, name, size = state.unpack(self._note.read_bytes(), tuple[int, str, int])
        except ValueError as error:
            raise InputError(f"cannot load {self._note}: {error}. Delete it to go on") from None
        if saves == flock.saves and Path(name).is_file() and Path(name).name == "forecasts.csv":
            os.truncate(name, min(size, Path(name).stat().st_size))
        self._note.unlink()

    def begin(self, flock: Flock, forecasts: Path) -> None:
        state.write(self._note, state.pack((flock.saves, str(forecasts.resolve()), forecasts.stat().st_size)))

    def commit(self, flock: Flock) -> None:
        flock.saves += 1
        flock.save(self.path)
        self._note.unlink(missing_ok=True)
