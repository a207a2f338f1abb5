"""What follows from the gateway's having been away from its broker."""

import logging
import math
import time
from collections.abc import Iterable

from flockcast.serve.engine.core import Core
from flockcast.serve.engine.rows import Row

CATCHING_UP = 60.0  # seconds after a connection in which a site's row may still be one that had waited
log = logging.getLogger(__name__)


class Backlog:
    """Tells the messages that waited at the broker from those that follow, which MQTT does not mark.

    A broker sends a window of them, and more as those are acknowledged. So the gateway acknowledges what it has, and
    asks a question. The backlog lasts for as long as a whole window comes before each answer.
    """

    def __init__(self, lasts: bool) -> None:
        self.lasts = lasts
        self._window: int | None = None
        self._count = 0

    def count(self, qos: int) -> None:
        self._count += bool(qos)  # others take no place in the window

    def answered(self) -> bool:
        """Returns whether to ask again."""
        self._window = self._count if self._window is None else self._window
        self.lasts &= self._count >= self._window > 0
        self._count = 0
        return self.lasts


class Gaps:
    """Looks for a site whose rows do not go on from where they were, and says how a broker is made to keep them."""

    def __init__(self) -> None:
        self._since = -math.inf
        self._whole: set[str] = set()  # the sites that have been heard live since then
        self._is_watching = False

    def watch(self) -> None:
        self._since, self._whole, self._is_watching = time.monotonic(), set(), True

    def wants(self, rows: Iterable[Row]) -> list[Row]:
        return [row for row in rows if row.happened and row.site not in self._whole] if self._is_watching else []

    def look(self, core: Core, rows: list[Row]) -> None:
        """In the service's thread, before it is given the rows."""
        newest = {
            name: core.sites[name].outline.newest if name in core.sites else None for name in {row.site for row in rows}
        }
        for row in sorted(rows, key=lambda row: row.tick):
            if (last := newest[row.site]) is not None and row.tick > last + 1:
                self._is_watching = False
                log.warning(
                    "the site %.60r has a gap of %d steps since the gateway was away from the broker. If it sent rows "
                    "meanwhile, the broker dropped them; give Mosquitto persistence true, upgrade_outgoing_qos true "
                    "for devices that send with QoS 0, and max_queued_messages 0",
                    row.site,
                    row.tick - last - 1,
                )
                return
            newest[row.site] = row.tick if last is None else max(last, row.tick)
        if time.monotonic() > self._since + CATCHING_UP:
            self._whole |= newest.keys()
