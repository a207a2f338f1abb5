"""The folder of `--state`: the saved flock, and its claim on what it has written."""

from pathlib import Path

import msgspec

from flockcast import storage
from flockcast.batch.flock import Flock
from flockcast.batch.history import Mark, naming


class Claim(msgspec.Struct, frozen=True):
    """What one save of a flock has written. It names no folder, so folders may be moved and copied."""

    marks: tuple[Mark, ...] = ()  # the latest first, from each output folder that was used
    unmarked: bool = False  # whether format 1 wrote a history, which has no mark


class Store:
    """Replacing `replay.state` is the one commit. Claims are written before it, for the old save and the new,
    and the flock's count of saves tells which of them holds."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "replay.state"
        self._claims = folder / "replay.claims"
        self._appending = folder / "appending"  # left by a run of format 1 that did not end

    def load(self) -> Flock | None:
        return Flock.load(self.path) if self.path.exists() else None

    def claim(self, flock: Flock) -> Claim:
        """A damaged claim is none: the history is then kept under another name."""
        try:
            claims = storage.unpack(self._claims.read_bytes(), dict[int, Claim]) if self._claims.exists() else {}
            if flock.saves in claims:
                return claims[flock.saves]
            if self._appending.exists():
                saves, _, size = storage.unpack(self._appending.read_bytes(), tuple[int, str, int])
                if saves == flock.saves:
                    return Claim((Mark("forecasts.csv", size, checksum=None),), unmarked=saves > 0)
        except ValueError:
            return Claim()
        return Claim(unmarked=flock.saves > 0)

    def write_claims(self, claims: dict[int, Claim]) -> None:
        with naming(self._claims):
            storage.write(self._claims, storage.pack(claims))
        self._appending.unlink(missing_ok=True)

    def commit(self, flock: Flock, before: Claim, after: Claim) -> None:
        self.write_claims({flock.saves: before, flock.saves + 1: after})
        flock.saves += 1
        with naming(self.path):
            flock.save(self.path)
