"""A CSV file that runs append to, and marks by which a run knows its own rows wherever the file was moved."""

import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self

import msgspec

CHECKED = 4096  # bytes before a mark. Forecasts have so many digits that these tell one history from another.


class FileEnd(msgspec.Struct, frozen=True):
    """Where a file ended."""

    name: str
    size: int
    checksum: int | None  # None from format 1, which noted only the size
    writer: str | None = None  # the run that was about to append


@dataclass
class HistoryFile:
    """A missing file is an empty history."""

    path: Path
    header: bytes

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @cached_property
    def draft(self) -> Self:
        """Where a history that will replace this one is written."""
        return type(self)(draft_of(self.path), self.header)

    def mark(self, writer: str | None = None) -> FileEnd:
        return FileEnd(self.path.name, self.size, zlib.crc32(self._before(self.size)), writer)

    def holds(self, mark: FileEnd) -> bool:
        """Whether the file begins with what was marked."""
        if mark.name != self.path.name or mark.size > self.size:
            return False
        before = self._before(mark.size)
        return before[-1:] in (b"", b"\n") if mark.checksum is None else zlib.crc32(before) == mark.checksum

    def has_header(self) -> bool:
        return self._before(len(self.header)) == self.header

    def append(self, blocks: Iterable[Any]) -> None:
        """Of whole lines."""
        with naming(self.path), self.path.open("ab") as file:
            if not file.tell():
                file.write(self.header)
            file.writelines(blocks)

    def sync(self) -> None:
        sync(self.path)

    def end_line(self) -> None:
        """Editors drop the last newline, and a crash may."""
        if self._before(self.size)[-1:] not in (b"", b"\n"):
            self.append([b"\n"])

    def cut(self, size: int) -> None:
        if size == 0:
            self.path.unlink(missing_ok=True)
        elif size < self.size:
            os.truncate(self.path, size)

    def retire(self, size: int = 0) -> Path | None:
        """Cut the file to `size`, but first keep all of it under a new name, unless it has no rows."""
        if self._is_empty():
            self.cut(size)
            return None
        names = (self.path.with_suffix(f".{number}{self.path.suffix}") for number in count(1))
        kept = next(name for name in names if not name.exists())
        if size == 0:
            return self.path.rename(kept)
        with naming(self.draft.path):
            self._copy_to(self.draft.path)
        self.draft.path.rename(kept)
        self.cut(size)
        return kept

    def _is_empty(self) -> bool:
        return self.size == 0 or (self.size == len(self.header) and self.has_header())

    def _copy_to(self, copy: Path) -> None:
        shutil.copyfile(self.path, copy)
        sync(copy)

    def _before(self, end: int) -> bytes:
        if not self.path.exists():
            return b""
        with self.path.open("rb") as file:
            start = file.seek(max(end - max(CHECKED, len(self.header)), 0))
            return file.read(end - start)


def draft_of(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def sync(path: Path) -> None:
    if path.exists():
        with naming(path), path.open("ab") as file:
            os.fsync(file.fileno())


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write, as to a full disk, does not say which file it was."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
