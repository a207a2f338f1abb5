"""Envelopes to and from a node's learners, and envelopes as bytes.

The wire has a version of its own, apart from that of files, so that a flock can be upgraded a node at a time.
"""

from collections.abc import Callable, Sequence

from flockcast import storage
from flockcast.errors import OtherVersionError, PeerError
from flockcast.sharing.messages import Envelope, Mail
from flockcast.sharing.protocol import Protocol
from flockcast.trainers import Learner

WIRE = 4


def ask(learners: Sequence[Learner], action: Callable[[Protocol], Mail]) -> list[Envelope]:
    """Do the same to each learner that shares, and address what it sends."""
    return [
        Envelope(learner.place.name, receiver, message)
        for learner in learners
        if isinstance(learner, Protocol)
        for receiver, message in action(learner)
    ]


def deliver(learners: Sequence[Learner], envelopes: list[Envelope]) -> list[Envelope]:
    """Hand a node its envelopes, in the order of the senders' names, and return its replies."""
    inbox = [
        (envelope.sender, envelope.message) for envelope in sorted(envelopes, key=lambda envelope: envelope.sender)
    ]
    return ask(learners, lambda learner: learner.receive(inbox))


def seal(envelope: Envelope, fingerprint: str) -> bytes:
    return storage.pack((fingerprint, envelope), WIRE)


def unseal(data: bytes, fingerprint: str) -> Envelope:
    """The envelope in these bytes, if it is about the model with this fingerprint. Otherwise PeerError says why not."""
    try:
        if (version := storage.version_of(data)) != WIRE:
            older = "its sender" if version < WIRE else "this node"
            raise OtherVersionError(
                f"it has wire version {version}, not {WIRE}; sharing resumes once {older} is upgraded"
            )
        theirs, envelope = storage.unpack(data, tuple[str, Envelope], newest=WIRE)
    except PeerError:
        raise
    except ValueError as error:
        raise PeerError(str(error)) from None
    if theirs != fingerprint:
        raise PeerError("it is for another model")
    return envelope
