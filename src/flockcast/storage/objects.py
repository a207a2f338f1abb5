"""Objects that describe themselves as trees of plain values and arrays."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from flockcast.errors import InputError
from flockcast.storage import migrations
from flockcast.storage.codec import Tree, encode, pack, sealed, unpack, version_of
from flockcast.storage.files import write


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
    def from_tree(cls, tree: Tree) -> Self:
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        return pack(self.named_tree())

    def named_tree(self) -> tuple[str, Tree]:
        """What `to_bytes` packs."""
        return self.kind, self.to_tree()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_tree(cls.tree_in(data))

    @classmethod
    def tree_in(cls, data: bytes) -> Tree:
        """In today's format."""
        kind, tree = unpack(data, tuple[str, Tree])
        if kind != cls.kind:
            raise ValueError(f"it holds a {kind:.20}, not a {cls.kind}")
        return migrations.file(kind, tree, version_of(data))

    @classmethod
    def is_in(cls, path: Path) -> bool:
        """Whether the file begins as one of this kind does."""
        start = encode((cls.kind, None))[: -len(encode(None))]
        with path.open("rb") as file:
            return file.read(len(sealed(start))).endswith(start)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle goes through flockcast's own format, since compiled state cannot be pickled."""
        return type(self).from_bytes, (self.to_bytes(),)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to one file: versioned, checksummed, and replaced atomically."""
        write(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. It goes on exactly as the saved one would have."""
        data = Path(path).read_bytes()
        try:
            return cls.from_bytes(data)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"cannot load {path}: {error}. The file was left as it is") from None
