"""What the protocols have in common: a place in the graph, and a way to be driven."""

import msgspec
import numpy as np

from flockcast.errors import PeerError, whole
from flockcast.options.model import Options
from flockcast.sharing.messages import Mail, Message
from flockcast.storage import alike
from flockcast.trainers import Learner


class Sharing(msgspec.Struct, frozen=True):
    hops: int = 3  # that a particle makes for each sample: the paper's a
    exact: bool = False  # particles follow Algorithm 1 to the letter, with no cap on its exponent
    interval: int = 8  # rounds between the exchanges of beliefs
    log: int = 64  # samples kept to bring a neighbour's belief up to date
    signals: bool = False  # whether forecasters also pass on their latest errors and level

    def __post_init__(self) -> None:
        for name in ("hops", "interval", "log"):
            whole(name, getattr(self, name), 1, 100_000)

    @classmethod
    def of(cls, options: Options) -> "Sharing":
        rounds = 2 if options.has_groups else 8  # a belief that travels may be away for long
        return cls(interval=options.interval, log=rounds * options.interval, signals=options.share == "signals")


class Place(msgspec.Struct, frozen=True):
    """All that a node knows of the graph."""

    name: str
    neighbours: tuple[str, ...]
    chances: tuple[float, ...]  # its row of the transition matrix: to each neighbour, and last to stay
    exponent: float  # of its likelihood, in (17)
    sharing: Sharing = Sharing()
    life: int = 0
    group: str | None = None  # whose sites have one common part, in place of neighbours

    @property
    def shares(self) -> bool:
        return bool(self.neighbours) or self.group is not None


class Protocol(Learner):
    """A learner with neighbours. A runtime calls `open` after each round's rows, then `receive` while mail comes."""

    own: Learner
    place: Place

    def move(self, place: Place) -> None:
        self.place = place

    def open(self, round: int) -> Mail:
        raise NotImplementedError

    def receive(self, inbox: Mail) -> Mail:
        raise NotImplementedError

    def vet(self, message: Message) -> None:
        """Raise PeerError unless a message from outside this program is safe to `receive`."""
        raise NotImplementedError

    def meet(self, alive: frozenset[str]) -> Mail:
        """On a live network: these are the neighbours that can be reached now."""
        return []

    def expire(self, round: int) -> Mail:
        """On a live network: the deadline of this round has come."""
        return []


def vet_array(what: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    if not alike(ours, theirs):
        raise PeerError(f"its {what} are of another model's shape")
    if not (np.abs(theirs) < 1e15).all():  # larger ones would overflow in use
        raise PeerError(f"its {what} are not finite")
