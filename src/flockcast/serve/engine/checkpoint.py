"""One site, whole, as a file holds it."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from flockcast.model.alerts import Alert
from flockcast.model.monitors.episodes import Episode
from flockcast.model.spec import Spec
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Timeline
from flockcast.storage import Storable, Tree, pack, unpack, version_of

_LENGTH = 4  # bytes


class Damaged(ValueError):
    """A checkpoint's bytes are not those that were written."""


class SiteSummary(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What a list of all sites needs of each one's model."""

    patience: int  # the ticks without a reading after which it is silent
    recent_rmse: float = math.nan
    recent_relative_rmse: float = math.nan
    recent_coverage: float = math.nan


class _Unread(msgspec.Struct):
    """A tree that is skipped."""


class _Stored(msgspec.Struct):
    name: str
    spec: msgspec.Raw
    model: _Unread | None
    life: int
    number: int
    timeline: Timeline | None
    alerts: list[Alert]
    episodes: list[Episode] = []
    standing: SiteSummary | None = None


class Summary(NamedTuple):
    """All of a checkpoint that is needed to take rows. It is read far more quickly than the arrays are."""

    name: str
    spec: Spec
    has_model: bool
    life: int
    number: int
    timeline: Timeline | None
    alerts: list[Alert]
    episodes: list[Episode]
    standing: SiteSummary | None

    @classmethod
    def read(cls, path: Path) -> Self:
        data = path.read_bytes()
        with suppress(ValueError, LookupError, TypeError):
            stored: _Stored = unpack(data, tuple[str, _Stored])[1]
            return cls._of(stored, _spec(bytes(stored.spec)))
        check_bytes(data)
        saved = Checkpoint.load(path)  # which knows the older formats, and says what is wrong with a file
        return cls._of(saved, saved.spec)

    @classmethod
    def read_end(cls, path: Path) -> Self:
        """From the copy at the file's end, if it has one. Damage to the rest shows only when that is read."""
        with path.open("rb") as file, suppress(ValueError, LookupError, TypeError, OSError):
            file.seek(-_LENGTH, os.SEEK_END)
            length = int.from_bytes(file.read())
            file.seek(-_LENGTH - length, os.SEEK_END)
            stored: _Stored = unpack(file.read(length), _Stored)
            return cls._of(stored, _spec(bytes(stored.spec)))
        return cls.read(path)

    @classmethod
    def _of(cls, saved: "_Stored | Checkpoint", spec: Spec) -> Self:
        news = saved.alerts, saved.episodes, saved.standing
        return cls(saved.name, spec, saved.model is not None, saved.life, saved.number, saved.timeline, *news)

    def fits(self, spec: Spec) -> bool:
        """Whether it can become a site of this model. Only the horizon may have changed, and only by growing."""
        saved, wanted = self.spec.design, spec.design
        return saved.horizon <= wanted.horizon and msgspec.structs.replace(saved, horizon=wanted.horizon) == wanted


def check_bytes(data: bytes) -> None:
    """Raise Damaged unless the checksum holds. A file of a later release is not damaged."""
    try:
        unpack(data, msgspec.Raw, newest=max(version_of(data), 1))
    except ValueError as error:
        raise Damaged(str(error)) from None


@lru_cache(maxsize=8)
def _spec(packed: bytes) -> Spec:
    return Spec.saved(msgspec.msgpack.decode(packed))


@dataclass
class Checkpoint(Storable):
    """Its arrays may be views, so pack it before the site's next row."""

    kind = "node"

    name: str
    spec: Spec
    model: Tree | None  # as `Shard.site_tree` gives it; None until a row is beyond doubt
    life: int = 0
    scores: Tree | None = None
    timeline: Timeline | None = None  # None for a model that learnt its rows elsewhere
    snapshot: tuple[int, bytes] | None = None  # its tick, and what `Snapshots` keeps of it
    alerts: list[Alert] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    number: int = 0  # of the last entry of the journal that it holds
    accepted: int = 0  # rows so far, where there is no timeline to say,
    planned: list[Row] = field(default_factory=list)  # and likewise the future covariates
    standing: SiteSummary | None = None

    def summary(self) -> Summary:
        return Summary._of(self, self.spec)

    def to_tree(self) -> Tree:
        """The summary comes again last, with its length, so that it can be read from the end of the file."""
        summary = pack({key: vars(self)[key] for key in _Stored.__struct_fields__} | {"model": self.model and {}})
        return vars(self) | {"summary": summary + len(summary).to_bytes(_LENGTH)}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        renamed = {"snapshot": tree["anchor"]} if "anchor" in tree else {}  # as format 2 has it
        return msgspec.convert(tree | renamed | {"spec": Spec.saved(tree["spec"])}, cls)
