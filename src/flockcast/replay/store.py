"""The folder of `--state`: the saved flock, a lock, and what keeps forecasts.csv in step with them."""

import os
from pathlib import Path

from flockcast import storage
from flockcast.errors import InputError
from flockcast.replay.flock import Flock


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
            saves, name, size = storage.unpack(self._note.read_bytes(), tuple[int, str, int])
        except ValueError as error:
            raise InputError(f"cannot load {self._note}: {error}. Delete it to go on") from None
        if saves == flock.saves and Path(name).is_file() and Path(name).name == "forecasts.csv":
            os.truncate(name, min(size, Path(name).stat().st_size))
        self._note.unlink()

    def begin(self, flock: Flock, forecasts: Path) -> None:
        storage.write(self._note, storage.pack((flock.saves, str(forecasts.resolve()), forecasts.stat().st_size)))

    def commit(self, flock: Flock) -> None:
        flock.saves += 1
        flock.save(self.path)
        self._note.unlink(missing_ok=True)
