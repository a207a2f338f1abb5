"""Decentralised SGD: after each round, a node averages its weights with its neighbours'."""

from flockcast.errors import PeerError
from flockcast.sharing.merging import Merger
from flockcast.sharing.messages import Mail, Message, Weights
from flockcast.sharing.protocol import vet_array
from flockcast.trainers import GradientDescent


class Averaging(Merger):
    own: GradientDescent

    def _open(self, round: int) -> Mail:
        message = Weights(self.own.weights.copy())
        return [(neighbour, message) for neighbour in self.place.neighbours]

    def receive(self, inbox: Mail) -> Mail:
        theirs = [message.weights for _, message in inbox if isinstance(message, Weights)]
        self.own.weights = sum(theirs, self.own.weights) / (1 + len(theirs))
        return []

    def vet(self, message: Message) -> None:
        if not isinstance(message, Weights):
            raise PeerError("it is for another trainer")
        vet_array("weights", self.own.weights, message.weights)
