"""Posts each episode to a URL as JSON, at least once and in order, from a thread of its own.

The URL often holds a secret. It is in no message or log, and the one file that has it is for its owner alone.
"""

import base64
import html
import logging
import sqlite3
import threading
import urllib.request
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from itertools import takewhile
from pathlib import Path
from typing import Self
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

import msgspec

from flockcast import storage
from flockcast.errors import InputError
from flockcast.model.monitors.episodes import Episode, record
from flockcast.readings.calendar import Calendar

URL_FILE, QUEUE_FILE = "webhook.url", "webhook.sqlite"
QUEUE = 10_000  # messages; beyond them, the oldest is dropped
TIMEOUT = 10.0  # seconds for an answer
FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0  # seconds between tries, doubling from one to the other
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
REFUSED_TRIES = 8  # of a message that gets those answers, so that it cannot hold up the rest for good

log = logging.getLogger(__name__)


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError):
        valid = False
    if url != "none" and not (valid and url.isascii() and url.isprintable() and " " not in url):
        raise InputError("the webhook must be an http:// or https:// URL, with spaces and accents written as %20 is")


def remember(url: str, folder: Path) -> None:
    """Keep the URL for the next start. `none` forgets it."""
    check_url(url)
    if url == "none":
        (folder / URL_FILE).unlink(missing_ok=True)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        storage.write(folder / URL_FILE, url.encode(), mode=0o600)


def payload(episode: Episode, calendar: Calendar | None) -> dict[str, object]:
    """The episode's fields, with a `text` that stands by itself in a chat."""
    fields = record(episode, calendar)
    site = f"{_as_text(episode.site)}, " if episode.site else ""
    if episode.ended is not None:
        return fields | {"text": f"Ended: {site}at {fields['ended']}. At {fields['raised']}: {episode.text}"}
    event = " Other sites had the same at that time." if episode.event else ""
    return fields | {"text": f"{episode.kind.capitalize()}: {site}at {fields['raised']}. {episode.text}{event}"}


class Webhook:
    def __init__(self, url: str, folder: Path | None = None) -> None:
        """With a `folder`, messages that are not sent yet outlast the process."""
        check_url(url)
        self.sent = self.dropped = self.failures = 0
        self.failure: str | None = None  # why the last try failed, until one succeeds
        self._url, self._headers = _without_password(url)
        self._queue = _Queue(folder / QUEUE_FILE if folder else None)
        self._changed = threading.Condition()  # it also guards the queue
        self._closed = threading.Event()
        self._sender: threading.Thread | None = None  # there is one only while messages wait
        self._wake()

    @classmethod
    def open(cls, url: str | None, folder: Path | None) -> Self | None:
        """The webhook that is given, which `folder` then remembers, or else the one that it remembers."""
        if folder and url is not None:
            remember(url, folder)
        elif folder and (folder / URL_FILE).exists():
            url = (folder / URL_FILE).read_text().strip()
        return None if url is None or url == "none" else cls(url, folder)

    @property
    def waiting(self) -> int:
        return self._queue.waiting

    def post(self, episodes: Iterable[Episode], calendar: Calendar | None) -> None:
        """Queue them, but for those that were queued before. It never waits for the receiver."""
        messages = [
            (f"{episode.id}/{episode.ended is None}", msgspec.json.encode(payload(episode, calendar)))
            for episode in episodes
        ]
        if not messages:
            return
        with self._changed:
            try:
                dropped = self._queue.add(messages)
            except sqlite3.Error as error:  # as on a full disk, which must not stop the rows
                log.warning("cannot queue messages for the webhook: %s", error)
                dropped = len(messages)
            else:
                if dropped and not self.dropped:
                    log.warning("the webhook's queue is full, so messages are being dropped")
            self.dropped += dropped
        self._wake()

    def close(self, wait: float = 0.0) -> int:
        """Go on sending for at most `wait` seconds. Returns how many messages are left."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed.is_set() or not self.waiting, wait)
            self._closed.set()
            self._queue.close()
        return self.waiting

    def _wake(self) -> None:
        with self._changed:
            if self.waiting and not self._sender:
                self._sender = threading.Thread(target=self._send_all, name="webhook", daemon=True)
                self._sender.start()

    def _send_all(self) -> None:
        wait, refusals = FIRST_WAIT, 0
        while message := self._next():
            number, body = message
            try:
                self._send(body)
            except (OSError, HTTPException, ValueError) as error:
                self._fail(error)
                refusals += isinstance(error, HTTPError) and error.code in REFUSALS
                if refusals < REFUSED_TRIES:
                    self._closed.wait(wait)
                    wait = min(2 * wait, LONGEST_WAIT)
                    continue
                log.warning("the webhook keeps refusing one message, which is dropped")
                self.dropped += 1
            else:
                self.sent, self.failure = self.sent + 1, None
            wait, refusals = FIRST_WAIT, 0
            self._finish(number)

    def _next(self) -> tuple[int, bytes] | None:
        with self._changed:
            if self._closed.is_set() or not (message := self._queue.first()):
                self._sender = None
                return None
            return message

    def _send(self, body: bytes) -> None:
        request = urllib.request.Request(self._url, body, self._headers)
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()

    def _fail(self, error: Exception) -> None:
        """An error's own words may quote the URL, so only its kind is told."""
        if isinstance(error, HTTPError):
            error.close()
            failure = f"it answered {error.code}"
        else:
            cause = error.reason if isinstance(error, URLError) else error
            failure = f"it could not be reached ({getattr(cause, 'strerror', None) or type(cause).__name__})"
        if failure != self.failure:
            log.warning("the webhook failed, and will be tried again: %s", failure)
        self.failure, self.failures = failure, self.failures + 1

    def _finish(self, number: int) -> None:
        with self._changed:
            if not self._closed.is_set():
                self._queue.finish(number)
            self._changed.notify_all()


class _Queue:
    """A message that was sent leaves its key for a while, so that rows that are run again do not repeat it."""

    def __init__(self, path: Path | None) -> None:
        try:
            self._db = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._db.execute("CREATE TABLE IF NOT EXISTS messages (number INTEGER PRIMARY KEY, key UNIQUE, body)")
            self._unsent = dict(self._db.execute("SELECT number, body FROM messages WHERE body NOT NULL ORDER BY 1"))
        except sqlite3.Error as error:
            raise InputError(f"cannot read {path}: {error}; delete it to drop the webhook's queue") from None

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
            too_old = max(added, default=0) - QUEUE
            self._db.execute("DELETE FROM messages WHERE number <= ?", (too_old,))
        self._unsent |= added
        dropped = list(takewhile(lambda number: number <= too_old, self._unsent))
        for number in dropped:
            del self._unsent[number]
        return len(dropped)

    def first(self) -> tuple[int, bytes] | None:
        return next(iter(self._unsent.items()), None)

    def finish(self, number: int) -> None:
        self._unsent.pop(number, None)
        with suppress(sqlite3.Error), self._db:  # at worst, it is sent again after a restart
            self._db.execute("UPDATE messages SET body = NULL WHERE number = ?", (number,))

    def close(self) -> None:
        self._db.close()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST would become a GET, and its message would count as sent."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _without_password(url: str) -> tuple[str, dict[str, str]]:
    """The URL to dial, and the headers, to which a user and password in it are moved."""
    parts, headers = urlsplit(url), {"Content-Type": "application/json", "User-Agent": "flockcast"}
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers


def _as_text(name: str) -> str:
    """A site's name as a code span, in which Slack and Markdown find no link, mention or formatting."""
    inert = " ".join(name.replace("`", "'").split()).replace("@", "@\N{ZERO WIDTH SPACE}")
    return f"`{html.escape(inert, quote=False)}`"
