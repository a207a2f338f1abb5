"""A file of named records, which are written one after another and can be read without the others."""

import os
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from flockcast.storage.codec import encode, head_of, unpack

_HEAD = struct.Struct("<IQ")  # the lengths of a record's name and of its body
_WAIT = 0.005  # seconds between looks at a file that is growing


def never() -> bool:
    return False


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, name: str, value: object) -> None:
        body = encode(value)
        self.add_bytes(name, [head_of(body), body])  # apart, since a body may be too large to copy lightly

    def add_bytes(self, name: str, parts: Sequence[bytes]) -> None:
        """One record, which only `bodies` can read."""
        label = name.encode(errors="surrogatepass")
        self._file.writelines([_HEAD.pack(len(label), sum(map(len, parts))), label, *parts])


@contextmanager
def writing(path: Path, durably: bool = False) -> Iterator[Writer]:
    try:
        with path.open("xb") as file:
            yield Writer(file)
            file.flush()
            if durably:
                os.fsync(file.fileno())
    except OSError as error:  # a failed write does not say which file it was
        error.filename = error.filename or str(path)
        raise


def bodies(path: Path, name: str, is_growing: Callable[[], bool] = never) -> Iterator[bytes]:
    """Of the records of that name, in order. While the file `is_growing`, it waits for more."""
    label, size = name.encode(errors="surrogatepass"), 0

    def reaches(end: int) -> bool:
        nonlocal size
        while size < end:
            may_grow = is_growing()  # asked first, so that the last bytes are not missed
            size = os.fstat(file.fileno()).st_size
            if size >= end or not may_grow:
                break
            time.sleep(_WAIT)
        return size >= end

    while is_growing() and not path.exists():
        time.sleep(_WAIT)
    with path.open("rb") as file:
        while reaches((start := file.tell()) + 1):
            lengths = _HEAD.unpack(file.read(_HEAD.size)) if reaches(start + _HEAD.size) else None
            if not (lengths and reaches(file.tell() + sum(lengths))):
                raise ValueError("it was cut short or damaged")
            if file.read(lengths[0]) == label:
                yield file.read(lengths[1])
            else:
                file.seek(lengths[1], os.SEEK_CUR)


def body(path: Path, name: str) -> bytes:
    for found in bodies(path, name):
        return found
    raise ValueError(f"it was cut short or damaged, and has no {name}")


def each(path: Path, name: str, kind: Any, is_growing: Callable[[], bool] = never) -> Iterator[Any]:
    return (unpack(found, kind) for found in bodies(path, name, is_growing))


def first(path: Path, name: str, kind: Any) -> Any:
    return unpack(body(path, name), kind)
