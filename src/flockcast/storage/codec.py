"""Plain values and arrays, to bytes and back, for files and messages alike. Nothing here runs code from its input.

The bytes are MAGIC, a 16-bit format version, the CRC-32 of the body, and the body in MessagePack.
A structured array is stored whole, and read as a dict of its fields, so that a reader goes by their names.
"""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

MAGIC = b"FLOCKCST"
VERSION = 4  # of files
_HEAD = struct.Struct("<8sHI")
_ARRAY, _RECORDS = 1, 2  # the MessagePack extension codes
_DTYPES = ("<f4", "<f8", "<i8", "<i4", "<i2", "|i1", "|b1")
_ARRAY_DECODER = msgspec.msgpack.Decoder(tuple[str, list[int], memoryview])  # its type, its shape and its bytes
_RECORDS_DECODER = msgspec.msgpack.Decoder(tuple[bytes, list[int], memoryview])

Tree = dict[str, Any]


class Records(Mapping[str, Any]):
    """A structured array in a tree. It reads as its fields by name, and is packed in one piece."""

    def __init__(self, whole: np.ndarray) -> None:
        self.whole = whole

    def __getitem__(self, name: str) -> "np.ndarray | Records":
        if name not in (self.whole.dtype.fields or ()):
            raise KeyError(name)
        return Records(field) if (field := self.whole[name]).dtype.names else field

    def __iter__(self) -> Iterator[str]:
        return iter(self.whole.dtype.names or ())

    def __len__(self) -> int:
        return len(self.whole.dtype.names or ())


class Fixed(dict[str, Any]):
    """A branch that nothing will change."""


def pack(value: object, version: int = VERSION) -> bytes:
    return sealed(encode(value), version)


def encode(value: object) -> bytes:
    """The half of `pack` that reads the value. Another thread may do the rest."""
    return msgspec.msgpack.encode(value, enc_hook=_encode_array)


def frozen(tree: Tree) -> Tree:
    """It is packed as the tree now stands, whatever then becomes of its arrays. Its `Fixed` branches are not copied."""
    return {name: part if isinstance(part, Fixed) else msgspec.Raw(encode(part)) for name, part in tree.items()}


def sealed(body: bytes, version: int = VERSION) -> bytes:
    return head_of(body, version) + body


def head_of(body: bytes, version: int = VERSION) -> bytes:
    return _HEAD.pack(MAGIC, version, zlib.crc32(body))


def version_of(data: bytes) -> int:
    if len(data) < _HEAD.size or not data.startswith(MAGIC):
        raise ValueError("it is not in flockcast's format")
    return int(_HEAD.unpack_from(data)[1])


def unpack(data: bytes, kind: Any, newest: int = VERSION) -> Any:
    """The value of type `kind` that `pack` wrote. Anything else raises a ValueError that says what is wrong."""
    if not 1 <= (version := version_of(data)) <= newest:
        raise ValueError(f"it has format version {version}, and this flockcast reads up to version {newest}")
    checksum = _HEAD.unpack_from(data)[2]
    body = memoryview(data)[_HEAD.size :]
    if zlib.crc32(body) != checksum:
        raise ValueError("its checksum is wrong, so it was cut short or damaged")
    return decode(body, kind)


def decode(body: bytes | memoryview, kind: Any) -> Any:
    """What `encode` wrote."""
    try:
        return msgspec.msgpack.decode(body, type=kind, ext_hook=_decode_array)
    except (msgspec.MsgspecError, RecursionError, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None


def _encode_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    value = value.whole if isinstance(value, Records) else value
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"cannot store a {type(value).__name__}")
    code, dtype = type_of(value)
    return msgspec.msgpack.Ext(code, msgspec.msgpack.encode((dtype, value.shape, bytes_of(value))))


def _decode_array(code: int, data: memoryview) -> np.ndarray | Tree:
    return array_of(code, *(_RECORDS_DECODER if code == _RECORDS else _ARRAY_DECODER).decode(data))


def type_of(array: np.ndarray) -> tuple[int, bytes | str]:
    """Its extension code, and its fields or its type."""
    return (_RECORDS, _layout(array.dtype)) if array.dtype.names else (_ARRAY, array.dtype.str)


def bytes_of(array: np.ndarray) -> memoryview:
    """Its own, if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def array_of(code: int, dtype: Any, shape: Sequence[int], values: bytes | memoryview) -> np.ndarray | Tree:
    """A copy. One that is structured is a tree of its fields."""
    if code == _RECORDS:
        return _by_field(np.frombuffer(bytearray(values), _records(dtype)).reshape(shape))
    if code != _ARRAY:
        raise ValueError(f"it holds an extension of the unknown type {code}")
    return np.frombuffer(values, _checked(dtype)).reshape(shape).copy()


class _Field(msgspec.Struct, array_like=True):
    path: str  # the names that lead to it, with slashes between
    dtype: str
    shape: tuple[int, ...]
    offset: int


@lru_cache(maxsize=256)
def _layout(dtype: np.dtype) -> bytes:
    return msgspec.msgpack.encode((dtype.itemsize, list(_fields(dtype, "", 0))))


def _fields(dtype: np.dtype, prefix: str, start: int) -> Iterator[_Field]:
    for name, (field, offset, *_) in (dtype.fields or {}).items():
        if field.names:
            yield from _fields(field, f"{prefix}{name}/", start + offset)
        else:
            assert not field.base.names, "a field cannot be an array of records"
            yield _Field(prefix + name, field.base.str, field.shape, start + offset)


@lru_cache(maxsize=256)
def _records(layout: bytes) -> np.dtype:
    """With no nesting. NumPy checks that each field lies within the record."""
    size, fields = msgspec.msgpack.decode(layout, type=tuple[int, list[_Field]])
    return np.dtype(
        {
            "names": [field.path for field in fields],
            "formats": [(_checked(field.dtype), field.shape) for field in fields],
            "offsets": [field.offset for field in fields],
            "itemsize": size,
        }
    )


def _by_field(records: np.ndarray) -> Tree:
    tree: Tree = {}
    for path in records.dtype.names or ():
        *branches, name = path.split("/")
        branch = tree
        for key in branches:
            if not isinstance(branch := branch.setdefault(key, {}), dict):
                raise ValueError(f"its field {path!r:.40} lies within another")
        branch[name] = records[path]
    return tree


def _checked(dtype: str) -> str:
    if dtype not in _DTYPES:
        raise ValueError(f"it holds an array of the unknown type {dtype!r:.20}")
    return dtype
