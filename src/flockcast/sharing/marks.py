"""Which rows a belief has passed."""

from flockcast.sharing.messages import NEVER, Mark

MARKS = 128  # the most that a belief carries, so that a node's work does not grow with the fleet


class Marks:
    """A mark for each node, the longest unchanged first. `floor` is the latest time of any that was crowded out."""

    def __init__(self, by_node: dict[str, Mark], floor: int) -> None:
        self.by_node, self.floor = dict(by_node), floor
        self._total = sum([mark.passed for mark in by_node.values()])

    def of(self, name: str, life: int) -> Mark:
        """Without a mark, any row up to the floor may have been absorbed. The times of another life mean nothing."""
        mark = self.by_node.get(name) or Mark(self.floor, 0, life)
        return mark if mark.life == life else Mark(NEVER, mark.passed, life)

    def move(self, name: str, mark: Mark) -> None:
        self._total = self.besides(name) + mark.passed
        if (gone := self._displaced(name)) is not None:
            time = self.by_node.pop(gone).time
            self.floor = self.floor if gone == name else max(self.floor, time)
        self.by_node[name] = mark

    def besides(self, name: str) -> int:
        """The rows of other nodes that the belief would have passed, once at `name`."""
        gone = self._displaced(name)
        return self._total - (0 if gone is None else self.by_node[gone].passed)

    def _displaced(self, name: str) -> str | None:
        return name if name in self.by_node else next(iter(self.by_node)) if len(self.by_node) >= MARKS else None
