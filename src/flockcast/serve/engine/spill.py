"""Bytes that are seldom read, kept out of memory."""

import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, MutableMapping
from pathlib import Path
from typing import IO, NamedTuple


class Slot(NamedTuple):
    offset: int
    size: int


class SpillFile(MutableMapping[Hashable, bytes]):
    """One file with no name, which is gone when the process is. What the disk will not take stays in memory.

    A slot is used again for a value of the same size, so it suits values of few sizes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._end = 0
        self._kept: dict[Hashable, Slot | bytes] = {}
        self._free: dict[int, list[int]] = defaultdict(list)  # offsets, by size

    def __getitem__(self, key: Hashable) -> bytes:
        if isinstance(kept := self._kept[key], bytes):
            return kept
        assert self._file
        self._file.seek(kept.offset)
        return self._file.read(kept.size)

    def __setitem__(self, key: Hashable, value: bytes) -> None:
        if key in self._kept:
            del self[key]
        free = self._free[len(value)]
        if not free:
            free.append(self._end)
            self._end += len(value)
        self._kept[key] = Slot(free.pop(), len(value)) if self._write(free[-1], value) else value

    def __delitem__(self, key: Hashable) -> None:
        if isinstance(kept := self._kept.pop(key), Slot):
            self._free[kept.size].append(kept.offset)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, offset: int, value: bytes) -> bool:
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            self._file.seek(offset)
            return self._file.write(value) == len(value)
        except OSError:
            return False
