"""The pre-trained voice: a small frozen network that weighs simple guesses. See docs/pretrained.md."""

from flockcast.members.pretrained.memory import Memory, blank, forget, lengthen, workspace
from flockcast.members.pretrained.network import LEVELS, Network, load
from flockcast.members.pretrained.voice import forecast, record

__all__ = [
    "LEVELS",
    "WEIGHTS",
    "Memory",
    "Network",
    "blank",
    "forecast",
    "forget",
    "lengthen",
    "load",
    "record",
    "workspace",
]

WEIGHTS = "lstm-1"  # a saved model names its weights, so new ones need a new name
