"""Plain values and arrays, to bytes and back, for files and messages alike. Nothing here runs code from its input.

The bytes are MAGIC, a 16-bit format version, the CRC-32 of the body, and the body in MessagePack.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from flockcast.errors import InputError

MAGIC = b"FLOCKCST"
VERSION = 1
_HEAD = struct.Struct("<8sHI")
_ARRAY = 1  # the MessagePack extension code
_DTYPES = ("<f4", "<f8", "<i8")

Tree = dict[str, Any]


def pack(value: object) -> bytes:
    body = msgspec.msgpack.encode(value, enc_hook=_encode_array)
    return _HEAD.pack(MAGIC, VERSION, zlib.crc32(body)) + body


def unpack(data: bytes, kind: Any) -> Any:
    """The value of type `kind` that `pack` wrote. Anything else raises a ValueError that says what is wrong."""
    if len(data) < _HEAD.size or not data.startswith(MAGIC):
        raise ValueError("it is not in flockcast's format")
    _, version, checksum = _HEAD.unpack_from(data)
    if version != VERSION:
        raise ValueError(f"it has format version {version}, and this flockcast reads version {VERSION}")
    body = memoryview(data)[_HEAD.size :]
    if zlib.crc32(body) != checksum:
        raise ValueError("its checksum is wrong, so it was cut short or damaged")
    try:
        return msgspec.msgpack.decode(body, type=kind, ext_hook=_decode_array)
    except (msgspec.MsgspecError, RecursionError, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None


def _encode_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"cannot store a {type(value).__name__}")
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes())))


def _decode_array(code: int, data: memoryview) -> np.ndarray:
    dtype, shape, values = msgspec.msgpack.decode(data, type=tuple[str, list[int], memoryview])
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError(f"it holds an array of the unknown type {dtype!r:.20}")
    return np.frombuffer(values, dtype).reshape(shape).copy()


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
    if os.name == "posix":  # the new name is durable only once its folder is
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Stateful:
    """An object whose whole state is the attributes named in `saved`."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state(self) -> Tree:
        values = {name: getattr(self, name) for name in self.saved}
        return {name: value.state() if isinstance(value, Stateful) else value for name, value in values.items()}

    def restore(self, state: Tree) -> None:
        """Take on a state of the same layout. Kernels check no bounds, so every shape is checked here."""
        for name in self.saved:
            ours, theirs = getattr(self, name), state[name]
            if isinstance(ours, Stateful):
                ours.restore(theirs)
            elif not alike(ours, theirs):
                raise ValueError(f"its {name} does not fit the model")
            elif isinstance(ours, np.ndarray):
                np.copyto(ours, theirs)
            else:
                setattr(self, name, theirs)


def alike(ours: object, theirs: object) -> bool:
    if isinstance(ours, np.ndarray):
        return isinstance(theirs, np.ndarray) and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    return type(ours) is type(theirs)


class Storable:
    """Gives `save` and `load` to a class that can describe itself as a tree and be rebuilt from one."""

    kind: ClassVar[str]

    def to_tree(self) -> Tree:
        raise NotImplementedError

    @classmethod
    def from_tree(cls, tree: Tree) -> Any:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file: versioned, checksummed, and replaced atomically."""
        write(Path(path), pack((self.kind, self.to_tree())))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Any:
        """Read what `save` wrote. It goes on exactly as the saved one would have."""
        data = Path(path).read_bytes()
        try:
            kind, tree = unpack(data, tuple[str, Tree])
            if kind != cls.kind:
                raise ValueError(f"it holds a {kind:.20}, not a {cls.kind}")
            return cls.from_tree(tree)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"cannot load {path}: {error}. The file was left as it is") from None
