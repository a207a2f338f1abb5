"""Messages that must be sent at least once, in order, and that outlast the process until they are."""

import sqlite3
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from flockcast.errors import InputError


class Outbox:
    """A message that was sent leaves its key for a while, so that rows that are run again do not repeat it."""

    def __init__(self, path: Path | None, length: int) -> None:
        """Beyond `length` messages, the oldest is dropped."""
        self._length = length
        try:
            self._db = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._db.execute("CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, key UNIQUE, body)")
            self._unsent = dict(self._db.execute("SELECT number, body FROM messages WHERE body NOT NULL ORDER BY 1"))
        except sqlite3.Error as error:
            raise InputError(f"cannot read {path}: {error}; delete it to drop the messages that wait in it") from None

    @property
    def waiting(self) -> int:
        return len(self._unsent)

    def add(self, messages: list[tuple[str, bytes]]) -> int:
        """Returns how many old ones had to go."""
        added = {}
        with self._db:
            for key, body in messages:
                cursor = self._db.execute("INSERT OR IGNORE INTO messages (key, body) VALUES (?, ?)", (key, body))
                if cursor.rowcount and cursor.lastrowid:
                    added[cursor.lastrowid] = body
            too_old = max(added, default=0) - self._length
            self._db.execute("DELETE FROM messages WHERE number <= ?", (too_old,))
        self._unsent |= added
        dropped = list(takewhile(lambda number: number <= too_old, self._unsent))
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
