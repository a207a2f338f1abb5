"""The two ways in which something outside the program can be wrong."""


class InputError(ValueError):
    """The user's mistake. The message is one line that names the cause and the cure."""


class PeerError(ValueError):
    """A neighbour's message that cannot be used. It has changed nothing."""
