"""The graph, and the ways to share over it. Each protocol is a learner too, and a state machine with no I/O."""

from flockcast.sharing.averaging import Averaging
from flockcast.sharing.protocol import Place, Protocol, Sharing
from flockcast.sharing.travelling import Travelling
from flockcast.sharing.walk import Walk
from flockcast.trainers import GradientDescent, Kalman, Learner, Swarm

__all__ = ["Place", "Protocol", "Sharing", "Travelling", "Walk", "share"]


def share(learner: Learner, place: Place) -> Protocol:
    """`learner` at a place in a graph, inside the protocol that suits it."""
    match learner:
        case Protocol():
            learner.move(place)
            return learner
        case Kalman():
            return Travelling(learner, place)
        case Swarm():
            return Walk(learner, place)
    assert isinstance(learner, GradientDescent)
    return Averaging(learner, place)
