"""One site, whole, as a file holds it."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from flockcast.core.design import Design
from flockcast.core.sites import Alert
from flockcast.core.spec import Spec
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Timeline
from flockcast.storage import Storable, Tree, unpack

if TYPE_CHECKING:
    from flockcast.batch.flock import Flock


class _Unread(msgspec.Struct):
    """A tree that is skipped."""


class _Designed(msgspec.Struct):
    """A spec of any release, less all but its design."""

    design: Design


class Cover(msgspec.Struct, frozen=True):
    """What a checkpoint says of itself. It is read far more quickly than its arrays are."""

    name: str
    spec: _Designed
    model: _Unread | None
    life: int
    number: int

    @classmethod
    def read(cls, path: Path) -> "Cover":
        with suppress(ValueError):
            cover: Cover = unpack(path.read_bytes(), tuple[str, Cover])[1]
            return cover
        saved = Checkpoint.load(path)  # which knows the older formats, and says what is wrong with a file
        return cls(
            saved.name, _Designed(saved.spec.design), _Unread() if saved.model else None, saved.life, saved.number
        )

    def fits(self, spec: Spec) -> bool:
        """Whether it can become a site of this model. Only the horizon may have changed, and only by growing."""
        saved, wanted = self.spec.design, spec.design
        return saved.horizon <= wanted.horizon and msgspec.structs.replace(saved, horizon=wanted.horizon) == wanted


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
    anchor: tuple[int, bytes] | None = None  # its tick, and what `Anchors` keeps of it
    alerts: list[Alert] = field(default_factory=list)
    number: int = 0  # of the last entry of the journal that it holds
    accepted: int = 0  # rows so far, where there is no timeline to say,
    planned: list[Row] = field(default_factory=list)  # and likewise the future covariates

    @classmethod
    def of_replay(cls, flock: "Flock", name: str) -> Self:
        """A site of a saved run, to go on from."""
        shard = flock.replay.shard
        return cls(name, shard.sites.spec, shard.site_tree(name), scores=flock.scores.site_tree(name))

    def to_tree(self) -> Tree:
        return dict(vars(self))

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return msgspec.convert(tree | {"spec": Spec.saved(tree["spec"])}, cls)

    @classmethod
    def from_version_1(cls, tree: Tree) -> Tree:
        from flockcast import migrations

        place = tree["model"]["place"]
        shard = migrations.shard({place["name"]: tree["model"]})
        assert shard, "a node's model had its shape from the start"
        site = {"name": place["name"], "life": place["life"], "model": shard["sites"][place["name"]]}
        return site | {"spec": shard["spec"], "number": tree["rows"], "accepted": tree["rows"]}
