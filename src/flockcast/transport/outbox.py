"""Messages of episodes, which must be sent at least once, in order. They outlast the process until they are."""

import logging
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from flockcast.errors import InputError
from flockcast.model.monitors.episodes import Episode

log = logging.getLogger(__name__)


class Outbox:
    """A message that was sent leaves its key for a while, so that rows that are run again do not repeat it."""

    def __init__(self, path: Path | None, length: int) -> None:
        """Beyond `length` messages, the oldest is dropped."""
        self._length, self._is_failing = length, False
        try:
            self._db = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._db.execute("CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, key UNIQUE, body)")
            self._unsent = dict(self._db.execute("SELECT number, body FROM messages WHERE body NOT NULL ORDER BY 1"))
            (self._last,) = self._db.execute("SELECT coalesce(max(number), 0) FROM messages").fetchone()
        except sqlite3.Error as error:
            raise InputError(f"cannot read {path}: {error}; delete it to drop the messages that wait in it") from None

    @property
    def waiting(self) -> int:
        return len(self._unsent)

    def add(self, episodes: Iterable[Episode], body: Callable[[Episode], bytes]) -> int:
        """A message for each that has had none. Returns how many old ones had to go."""
        messages = [(f"{episode.id}/{episode.ended is None}", body(episode)) for episode in episodes]
        try:
            added, self._is_failing = self._stored(messages), False
        except sqlite3.Error as error:  # as on a full disk, which must stop neither the rows nor their episodes
            if not self._is_failing:
                log.warning("episodes wait to be sent only in memory: %s", error)
            added, self._is_failing = dict(enumerate((text for _, text in messages), self._last + 1)), True
        self._last += len(added)
        self._unsent |= added
        dropped = list(takewhile(lambda number: number <= self._last - self._length, self._unsent))
        for number in dropped:
            del self._unsent[number]
        return len(dropped)

    def after(self, number: int, count: int) -> list[tuple[int, bytes]]:
        """The oldest messages that are later than this one, each with its number."""
        return list(islice((message for message in self._unsent.items() if message[0] > number), count))

    def finish(self, number: int) -> None:
        self._unsent.pop(number, None)
        with suppress(sqlite3.Error), self._db:  # at worst, it is sent again after a restart
            self._db.execute("UPDATE messages SET body = NULL WHERE number = ?", (number,))

    def close(self) -> None:
        self._db.close()

    def _stored(self, messages: list[tuple[str, bytes]]) -> dict[int, bytes]:
        """Those whose keys are new, by their numbers."""
        added, number = {}, self._last
        with self._db:
            for key, body in messages:
                cursor = self._db.execute("INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", (number + 1, key, body))
                if cursor.rowcount:
                    number += 1
                    added[number] = body
            self._db.execute("DELETE FROM messages WHERE number <= ?", (number - self._length,))
        return added
