"""What a journal's entries hold."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from flockcast import storage
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.journal import Journal
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Outcome


class RowsEntry(msgspec.Struct, frozen=True, tag="Batch"):
    """With the rules under which it came, since the same rows must have the same outcomes when they are read back."""

    rows: Sequence[Row]
    window: int
    now: int | None = None
    duplicates: str | None = None
    fill: str | None = None

    def admit_to(self, core: Core) -> list[Outcome]:
        return core.admit(self.rows, self.window, self.now, self.duplicates, self.fill)


class Forget(msgspec.Struct, frozen=True, tag=True):
    site: str


def entries(journal: Journal, node: str | None = None) -> Iterator[tuple[int, RowsEntry | Forget]]:
    for number, data in journal.entries():
        try:
            yield number, _entry(data, node or "")
        except (ValueError, TypeError) as error:
            raise journal.unusable(error) from None


def _entry(data: bytes, node: str) -> RowsEntry | Forget:
    if storage.version_of(data) > 1:
        entry: RowsEntry | Forget = storage.unpack(data, RowsEntry | Forget)
        return entry
    tick, values = storage.unpack(data, tuple[int, list[float]])
    reading, *covariates = (value if math.isfinite(value) else None for value in values)
    return RowsEntry([Row(node, tick, reading, tuple(covariates), True)], window=0)
