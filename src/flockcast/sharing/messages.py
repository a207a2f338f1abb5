"""Everything that one node can say to another. None of it is a row, but a `Signal` reveals much of one."""

from typing import Annotated

import msgspec
import numpy as np

Time = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """How far a belief has come through one node's rows."""

    time: Time  # of the last row passed
    passed: Count  # rows absorbed or skipped
    life: Count = 0  # tells apart the lives of a node whose times start again when it loses its disk


class Advert(msgspec.Struct, frozen=True, tag=True):
    """The rows of other nodes that the sender's shared belief would have passed, once at the receiver."""

    others: Count


class Request(msgspec.Struct, frozen=True, tag=True):
    """Send me your shared belief."""


class Belief(msgspec.Struct, frozen=True, tag=True):
    weights: list[np.ndarray]  # of the first step, and of the later bands
    covariances: list[np.ndarray]
    marks: dict[str, Mark]
    floor: Time  # the latest time of any mark that was dropped to keep them few
    pools: list[np.ndarray] = []  # the priors that a flock of forecasters has learnt


class Particles(msgspec.Struct, frozen=True, tag=True):
    round: Time
    hop: Count
    particles: np.ndarray
    log_weights: np.ndarray


class Weights(msgspec.Struct, frozen=True, tag=True):
    weights: np.ndarray


class Signal(msgspec.Struct, frozen=True, tag=True):
    """The sender's latest error and level. The values are free of its unit, and are NaN if it had no reading."""

    tick: Time
    error: float  # of its forecast of this tick,
    bias: float  # and a moving average of that
    level: float  # its reading, less its long-run mean
    move: float  # the change that it expects at the next tick


AboutBeliefs = Advert | Request | Belief
Message = AboutBeliefs | Particles | Weights | Signal
Mail = list[tuple[str, Message]]  # each with its sender in an inbox, and its receiver in an outbox


class Envelope(msgspec.Struct, frozen=True):
    sender: str
    receiver: str
    message: Message
