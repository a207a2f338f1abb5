"""Letters to and from a node's learners, and letters as bytes.

The wire has a version of its own, apart from that of files, so that a flock can be upgraded a node at a time.
"""

from collections.abc import Callable, Sequence

from flockcast import storage
from flockcast.errors import OtherVersionError, PeerError
from flockcast.learners import Learner
from flockcast.sharing.messages import Letter, Mail
from flockcast.sharing.protocol import Protocol

WIRE = 2


def ask(learners: Sequence[Learner], action: Callable[[Protocol], Mail]) -> list[Letter]:
    """Do the same to each learner that shares, and address what it sends."""
    return [
        Letter(learner.place.name, receiver, message)
        for learner in learners
        if isinstance(learner, Protocol)
        for receiver, message in action(learner)
    ]


def deliver(learners: Sequence[Learner], letters: list[Letter]) -> list[Letter]:
    """Hand a node its letters, in the order of the senders' names, and return its replies."""
    inbox = [(letter.sender, letter.message) for letter in sorted(letters, key=lambda letter: letter.sender)]
    return ask(learners, lambda learner: learner.receive(inbox))


def seal(letter: Letter, fingerprint: str) -> bytes:
    return storage.pack((fingerprint, letter), WIRE)


def unseal(data: bytes, fingerprint: str) -> Letter:
    """The letter in these bytes, if it is about the model with this fingerprint. Otherwise PeerError says why not."""
    try:
        if (version := storage.version_of(data)) != WIRE:
            older = "its sender" if version < WIRE else "this node"
            raise OtherVersionError(
                f"it has wire version {version}, not {WIRE}; sharing resumes once {older} is upgraded"
            )
        theirs, letter = storage.unpack(data, tuple[str, Letter], newest=WIRE)
    except PeerError:
        raise
    except ValueError as error:
        raise PeerError(str(error)) from None
    if theirs != fingerprint:
        raise PeerError("it is for another model")
    return letter
