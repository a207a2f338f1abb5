"""Letters: messages addressed from one node to another. A model has a learner in each of a few lanes."""

from collections.abc import Callable, Sequence

import msgspec

from flockcast import storage
from flockcast.errors import PeerError
from flockcast.learners import Learner
from flockcast.sharing.messages import Count, Mail, Message
from flockcast.sharing.protocol import Protocol


class Letter(msgspec.Struct, frozen=True):
    sender: str
    receiver: str
    lane: Count
    message: Message


def ask(lanes: Sequence[Learner], action: Callable[[Protocol], Mail]) -> list[Letter]:
    """Do the same to each lane that shares, and address what it sends."""
    return [
        Letter(lane.place.name, receiver, number, message)
        for number, lane in enumerate(lanes)
        if isinstance(lane, Protocol)
        for receiver, message in action(lane)
    ]


def deliver(lanes: Sequence[Learner], letters: list[Letter]) -> list[Letter]:
    """Hand a node its letters, in the order of the senders' names, and return its replies."""
    letters = sorted(letters, key=lambda letter: letter.sender)

    def receive(lane: Protocol) -> Mail:
        inbox = [(letter.sender, letter.message) for letter in letters if lanes[letter.lane] is lane]
        return lane.receive(inbox) if inbox else []

    return ask(lanes, receive)


def unseal(data: bytes, sender: str, lanes: Sequence[Learner]) -> Letter:
    """The letter in bytes that came from `sender`, if it is fit to deliver. Otherwise PeerError says why not."""
    try:
        letter: Letter = storage.unpack(data, Letter)
    except ValueError as error:
        raise PeerError(str(error)) from None
    lane = lanes[letter.lane] if letter.lane < len(lanes) else None
    if not isinstance(lane, Protocol):
        raise PeerError("it is for another model")
    if (letter.sender, letter.receiver) != (sender, lane.place.name) or sender not in lane.place.neighbours:
        raise PeerError("it is addressed from or to another node")
    lane.vet(letter.message)
    return letter
