"""Plain values and arrays, to bytes and back, for files and messages alike. Nothing here runs code from its input.

The bytes are MAGIC, a 16-bit format version, the CRC-32 of the body, and the body in MessagePack.
"""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np

MAGIC = b"FLOCKCST"
VERSION = 3  # of files
_HEAD = struct.Struct("<8sHI")
_ARRAY = 1  # the MessagePack extension code
_DTYPES = ("<f4", "<f8", "<i8", "<i4", "<i2", "|i1", "|b1")

Tree = dict[str, Any]


def pack(value: object, version: int = VERSION) -> bytes:
    body = msgspec.msgpack.encode(value, enc_hook=_encode_array)
    return _HEAD.pack(MAGIC, version, zlib.crc32(body)) + body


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
