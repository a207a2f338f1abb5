"""What a model is, resolved: its members, and the names of their weights.

A spec is saved with its model. Where it is not the one that the same design resolves to today, each member carries its
arrays over by these names. Its fingerprint is in every message, so a belief of another model is never adopted.
"""

import hashlib
from typing import Self

import msgspec

from flockcast.model.design import Design
from flockcast.storage import Tree
from flockcast.storage.migrations import format_2

REVISION = 4  # of what the arrays mean, where their names stay


class Spec(msgspec.Struct, frozen=True):
    design: Design
    revision: int
    network: str | None  # the name of the pre-trained weights
    stages: dict[str, dict[str, tuple[str, ...]]]  # by each one's name, the names of its weights

    @classmethod
    def saved(cls, spec: Tree | Self) -> Self:
        """One of any release. Fields that it does not know are passed over."""
        tree = msgspec.to_builtins(spec)
        return msgspec.convert(tree if "stages" in tree else format_2.spec(tree), cls)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()[:16]
