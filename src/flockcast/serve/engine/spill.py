"""Bytes that are seldom read, kept out of memory."""

import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, MutableMapping
from pathlib import Path
from typing import IO, NamedTuple

from flockcast.serve.engine.journal import NotKept

PAGE = 4096  # bytes
REFUSED = 50_000_000  # bytes that may stay in memory because the disk is full


class Slot(NamedTuple):
    offset: int
    size: int  # of its value


class SpillFile(MutableMapping[Hashable, bytes]):
    """One file in `folder` with no name, which is gone when the process is.

    What the disk will not take stays in memory, as everything does with no folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._end = 0
        self._slots: dict[Hashable, Slot] = {}
        self._in_memory: dict[Hashable, bytes] = {}
        self._free: dict[int, list[int]] = defaultdict(list)  # offsets, by the size of the slot

    def __getitem__(self, key: Hashable) -> bytes:
        return self._in_memory[key] if key in self._in_memory else self._read(self._slots[key])

    def __setitem__(self, key: Hashable, value: bytes) -> None:
        """A value of about the same size as the key's last goes back into its slot."""
        if key in self:
            del self[key]
        free = self._free[size := _slot_size(len(value))]
        if not free:
            free.append(self._end)
            self._end += size
        if self._write(free[-1], value):
            self._slots[key] = Slot(free.pop(), len(value))
        else:
            self._in_memory[key] = value

    def __delitem__(self, key: Hashable) -> None:
        if self._in_memory.pop(key, None) is None:
            slot = self._slots.pop(key)
            self._free[_slot_size(slot.size)].append(slot.offset)

    def __contains__(self, key: object) -> bool:
        return key in self._slots or key in self._in_memory

    def __iter__(self) -> Iterator[Hashable]:
        return iter([*self._slots, *self._in_memory])

    def __len__(self) -> int:
        return len(self._slots) + len(self._in_memory)

    def check(self) -> None:
        """Raise NotKept if the disk has refused too much, and still does."""
        if self._folder is None or sum(map(len, self._in_memory.values())) <= REFUSED:
            return
        for key, value in list(self._in_memory.items()):
            self[key] = value
            if key in self._in_memory:
                raise NotKept(f"the disk of {self._folder} has no room for the sites that do not fit in memory")

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _read(self, slot: Slot) -> bytes:
        assert self._file
        self._file.seek(slot.offset)
        return self._file.read(slot.size).ljust(slot.size, b"\0")

    def _write(self, offset: int, value: bytes) -> bool:
        """Only the pages that differ, to spare the disk: a row changes part of a model, and zeros need no writing."""
        if self._folder is None:
            return False
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            old = self._read(Slot(offset, len(value)))
            for at in range(0, len(value), PAGE):
                if (page := value[at : at + PAGE]) != old[at : at + PAGE]:
                    self._file.seek(offset + at)
                    if self._file.write(page) != len(page):
                        return False
        except OSError:
            return False
        return True


def _slot_size(size: int) -> int:
    """What is never written takes no room on the disk."""
    return max(1 << (size - 1).bit_length(), PAGE)
