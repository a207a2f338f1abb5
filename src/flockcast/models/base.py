"""What a runtime needs of a model."""

from typing import Any, ClassVar, Self

import msgspec

from flockcast import learners
from flockcast.learners import Architecture, Learner
from flockcast.learners.trainers import Trainer
from flockcast.models.estimator import Estimator
from flockcast.sharing import Place, Protocol, share
from flockcast.storage import Stateful, Tree


class Model(Stateful, Estimator):
    """A model builds its learners, one to a lane, once its first row has shown their `shape`."""

    settings: Any
    shape: Any = None
    place: Place | None = None
    types: ClassVar[tuple[Any, Any]]  # of the settings and the shape

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.lanes: list[Learner] = []

    def _first_learner(self) -> Learner | None:
        return self.lanes[0] if self.lanes else None

    def read(self, *arguments: Any) -> Any:
        """Check the arguments of `learn_one`, and change nothing."""
        raise NotImplementedError

    def absorb(self, row: Any, round: int | None = None) -> int | None:
        """Learn what `read` returned. A row with no time of its own takes `round`. Returns its time, if known."""
        raise NotImplementedError

    def prepare(self, shape: Any) -> None:
        raise NotImplementedError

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
