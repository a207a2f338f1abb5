"""The folder of `--state`: what a job has saved, and its claim on what it has written."""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from flockcast import storage
from flockcast.batch.blocks import manifest
from flockcast.batch.replay.flock import Flock
from flockcast.batch.writing.history import FileEnd, naming


class Claim(msgspec.Struct, frozen=True):
    """What one save has written. It names no folder, so folders may be moved and copied."""

    marks: tuple[FileEnd, ...] = ()  # the latest first, from each output folder that was used
    unmarked: bool = False  # whether format 1 wrote a history, which has no mark


class Resumable(Protocol):
    saves: int  # how often it has been committed

    def save(self, path: Path) -> None: ...


Saved = TypeVar("Saved", bound=Resumable)
State = Flock | manifest.Blocks  # of `run`


class Store(Generic[Saved]):
    """Replacing `NAME.state` is the one commit. Claims are written before it, for the old save and the new,
    and the count of saves tells which of them holds."""

    def __init__(self, folder: Path, name: str, load: Callable[[Path], Saved | None]) -> None:
        self.path, self._load = folder / f"{name}.state", load
        self._claims = folder / f"{name}.claims"
        self._appending = folder / "appending"  # left by a run of format 1 that did not end

    def load(self) -> Saved | None:
        return self._load(self.path)

    def claim(self, saved: Saved) -> Claim:
        """A damaged claim is none: the history is then kept under another name."""
        try:
            claims = storage.unpack(self._claims.read_bytes(), dict[int, Claim]) if self._claims.exists() else {}
            if saved.saves in claims:
                return claims[saved.saves]
            if self._appending.exists():
                saves, _, size = storage.unpack(self._appending.read_bytes(), tuple[int, str, int])
                if saves == saved.saves:
                    return Claim((FileEnd("forecasts.csv", size, checksum=None),), unmarked=saves > 0)
        except ValueError:
            return Claim()
        return Claim(unmarked=saved.saves > 0)

    def write_claims(self, claims: dict[int, Claim]) -> None:
        with naming(self._claims):
            storage.write(self._claims, storage.pack(claims))
        self._appending.unlink(missing_ok=True)

    def commit(self, saved: Saved, before: Claim, after: Claim) -> None:
        self.write_claims({saved.saves: before, saved.saves + 1: after})
        saved.saves += 1
        with naming(self.path):
            saved.save(self.path)


def replay_store(folder: Path) -> Store[State]:
    return Store(folder, "replay", manifest.load)
