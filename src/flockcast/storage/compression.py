"""Values that are kept small on the disk. It is for a job's own files: a few bytes here may ask for much memory.

There is no checksum, so they must be kept in something that `pack` wrote.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import zstandard

from flockcast.storage import arrays, codec
from flockcast.storage.codec import Tree

LEVEL = 1  # of Zstandard. A higher one takes half as long again, to save a hundredth


def compressed(value: object) -> bytes:
    return zstandard.compress(codec.encode(value), LEVEL)


def decompressed(data: bytes) -> Any:
    return codec.decode(_inflated(data), Any)


def deflated(nested: Any) -> Tree:
    """As `arrays.to_tree`, with each array as its type, its shape and its compressed bytes, straight from memory."""
    compressor = zstandard.ZstdCompressor(LEVEL)

    def branch(part: Any) -> Any:
        if not isinstance(part, np.ndarray):
            return {name: branch(own) for name, own in arrays.parts(part).items()}
        return [*codec.type_of(part), list(part.shape), compressor.compress(codec.bytes_of(part))]

    return dict(branch(nested))


def inflated(tree: Tree) -> Tree:
    """What `arrays.to_tree` would have given, once stored."""

    def array(code: int, dtype: object, shape: list[int], data: bytes) -> np.ndarray | Tree:
        return codec.array_of(code, dtype, shape, _inflated(data))

    return {name: inflated(part) if isinstance(part, dict) else array(*part) for name, part in tree.items()}


def fits(nested: Any, tree: Any) -> bool:
    """Whether these arrays are laid out just as the deflated ones were."""
    if isinstance(nested, np.ndarray):
        return (
            nested.flags.c_contiguous
            and isinstance(tree, list)
            and tree[:3] == [*codec.type_of(nested), [*nested.shape]]
        )
    parts = arrays.parts(nested)
    return isinstance(tree, dict) and list(parts) == list(tree) and all(map(fits, parts.values(), tree.values()))


def inflate_into(nested: Any, tree: Tree) -> None:
    """Straight into new sites' arrays, which it `fits`. Zeros are not written over zeros: that would take memory."""
    decompressor = zstandard.ZstdDecompressor()

    def fill(part: Any, saved: Any) -> None:
        if not isinstance(part, np.ndarray):
            for name, own in arrays.parts(part).items():
                fill(own, saved[name])
        elif not part.nbytes or (saved[3] == _zeros(part.nbytes) and not arrays.has_any(part[:1])):
            return
        elif decompressor.stream_reader(saved[3]).readinto(codec.bytes_of(part)) != part.nbytes:
            raise ValueError("an array of it was cut short")

    try:
        fill(nested, tree)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None


@lru_cache(maxsize=1024)
def _zeros(count: int) -> bytes:
    return zstandard.compress(bytes(count), LEVEL)


def _inflated(data: bytes) -> bytes:
    try:
        return zstandard.decompress(data)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
