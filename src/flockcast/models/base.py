"""What a runtime needs of a model."""

from typing import Any, ClassVar, Self

import msgspec

from flockcast import learners
from flockcast.errors import InputError
from flockcast.learners import Architecture, Learner, Swarm
from flockcast.learners.trainers import Trainer
from flockcast.sharing import Place, Protocol, share
from flockcast.storage import Stateful, Storable, Tree


class Model(Stateful, Storable):
    """A model builds its learners, one to a lane, once its first row has shown their `shape`."""

    settings: Any
    shape: Any = None
    place: Place | None = None
    types: ClassVar[tuple[Any, Any]]  # of the settings and the shape

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.lanes: list[Learner] = []

    def __repr__(self) -> str:
        return f"{type(self).__name__}{repr(self.settings).removeprefix('Settings')}"

    @classmethod
    def from_settings(cls, settings: Any) -> Self:
        return cls(**msgspec.structs.asdict(settings))

    @property
    def effective_sample_size(self) -> float:
        """Of the particles, just before they were last resampled."""
        for lane in self.lanes:
            if isinstance(learner := lane.own if isinstance(lane, Protocol) else lane, Swarm):
                return learner.effective_size
        if not hasattr(self.settings.trainer, "particles"):
            raise InputError("only the trainers pf and rbpf have an effective sample size")
        return float(self.settings.trainer.particles)

    @property
    def timed(self) -> bool:
        """Whether its rows have times of their own."""
        return False

    def read(self, *arguments: Any) -> Any:
        """Check the arguments of `learn_one`, and change nothing."""
        raise NotImplementedError

    def absorb(self, row: Any, round: int | None = None) -> int | None:
        """Learn what `read` returned. A row with no time of its own takes `round`. Returns its time, if known."""
        raise NotImplementedError

    def prepare(self, shape: Any) -> None:
        raise NotImplementedError

    def follow(self, other: Self) -> None:
        """Take on what another node's first rows have fixed, so as to be able to hold its models."""
        if self.shape is None and other.shape is not None:
            self.prepare(other.shape)

    def join(self, place: Place) -> None:
        """Take a place in a graph. What was learnt stays."""
        self.place = place
        self.lanes = [
            share(lane, place) if place.neighbours or isinstance(lane, Protocol) else lane for lane in self.lanes
        ]

    def to_tree(self) -> Tree:
        shared = any(isinstance(lane, Protocol) for lane in self.lanes)
        tree = {"settings": self.settings, "place": self.place, "shape": self.shape, "shared": shared}
        return tree | {"front": self.state(), "lanes": [lane.state() for lane in self.lanes]}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        model = cls.from_settings(msgspec.convert(tree["settings"], cls.types[0]))
        model.place = place = msgspec.convert(tree["place"], Place | None)
        if tree["shape"] is not None:
            model.prepare(msgspec.convert(tree["shape"], cls.types[1]))
        if tree["shared"]:
            model.lanes = [share(lane, place) for lane in model.lanes]
        model.restore(tree["front"])
        for lane, state in zip(model.lanes, tree["lanes"], strict=True):
            lane.restore(state)
        return model

    def _build(self, *lanes: tuple[Trainer, Architecture]) -> None:
        name = self.place.name if self.place else ""
        self.lanes = [
            learners.build(trainer, architecture, self.settings.seed, name) for trainer, architecture in lanes
        ]
        if self.place:
            self.join(self.place)
