"""Posts each episode to a URL, at least once and in order, from a thread of its own.

The URL often holds a secret. It is in no message or log, and the one file that has it is for its owner alone.
"""

import base64
import logging
import socket
import threading
import time
import urllib.request
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

import msgspec

from flockcast import storage
from flockcast.errors import InputError
from flockcast.model.monitors.episodes import Episode
from flockcast.readings.calendar import Calendar
from flockcast.transport import chats
from flockcast.transport.outbox import Outbox

URL_FILE, QUEUE_FILE = "webhook.url", "webhook.sqlite"
QUEUE = 10_000  # messages
TIMEOUT = 10.0  # seconds for a whole exchange
FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0  # seconds between tries, doubling from one to the other
LONGEST_ASKED = 3_600.0  # seconds of a Retry-After that are heeded
PACE = 1.0  # seconds between messages to a chat, or to a receiver that has said that they come too quickly
REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
REFUSED_TRIES = 8  # of a message that gets those answers, so that it cannot hold up the rest for good

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Receiver:
    """As the flags give it. With no `url` it is the one that a folder remembers, and `none` forgets that."""

    url: str | None = field(default=None, repr=False)
    format: str | None = None  # by default, what the host shows it to be

    def __post_init__(self) -> None:
        if self.url is not None and self.is_given and not _is_http(self.url):
            raise InputError(
                "the webhook must be an http:// or https:// URL, with spaces and accents written as %20 is"
            )
        if self.format not in (None, *chats.FORMATS):
            raise InputError(f"--webhook-format must be one of {', '.join(chats.FORMATS)}")

    @property
    def is_given(self) -> bool:
        return self.url not in (None, "none")

    def remembered_in(self, folder: Path) -> "Receiver":
        """Completed by what the folder has, which then has this. A format goes with its URL."""
        path = folder / URL_FILE
        lines = path.read_text().split() if path.exists() else []
        saved = Receiver(*lines[:2]) if self.url in (None, *lines[:1]) else Receiver()
        settled = Receiver(self.url or saved.url, self.format or saved.format)
        if not settled.is_given:
            path.unlink(missing_ok=True)
        elif settled != saved:
            folder.mkdir(parents=True, exist_ok=True)
            storage.write(path, "\n".join(filter(None, [settled.url, settled.format])).encode(), mode=0o600)
        return settled


class Webhook:
    def __init__(self, url: str, folder: Path | None = None, format: str | None = None) -> None:
        """With a `folder`, messages that are not sent yet outlast the process."""
        self.sent = self.dropped = self.failures = 0
        self.failure: str | None = None  # why the last try failed, until one succeeds
        self._url, self._headers = _without_password(url)
        self._format = format or chats.format_of(url)
        self._queue = Outbox(folder / QUEUE_FILE if folder else None, QUEUE)
        self._changed = threading.Condition()  # it also guards the queue
        self._closed = threading.Event()
        self._sender: threading.Thread | None = None  # there is one only while messages wait
        self._due = 0.0  # when the oldest message may first be sent, at a pace that the receiver allows
        self._wake()

    @classmethod
    def open(cls, receiver: Receiver, folder: Path | None) -> Self | None:
        """The webhook that is given, which `folder` then remembers, or else the one that it remembers."""
        receiver = receiver.remembered_in(folder) if folder else receiver
        if receiver.format and receiver.url is None:
            raise InputError("--webhook-format needs --webhook")
        return cls(receiver.url, folder, receiver.format) if receiver.url and receiver.is_given else None

    @property
    def waiting(self) -> int:
        return self._queue.waiting

    def post(self, episodes: Iterable[Episode], calendar: Calendar | None) -> None:
        """Queue them, but for those that were queued before. It never waits for the receiver."""
        if not (episodes := list(episodes)):
            return
        with self._changed:
            dropped = self._queue.add(episodes, lambda episode: msgspec.json.encode(chats.payload(episode, calendar)))
            if dropped and not self.dropped:
                log.warning("the webhook's queue is full, so messages are being dropped")
            self.dropped += dropped
        self._wake()

    def close(self, patience: float = 0.0) -> int:
        """Go on sending until a message is overdue by `patience` seconds. Returns how many are left."""
        began = time.monotonic()
        with self._changed:
            while patience and self.waiting and not self._closed.is_set():
                if (left := max(began, self._due) + patience - time.monotonic()) <= 0:
                    break
                self._changed.wait(left)
            self._closed.set()
            self._queue.close()
        return self.waiting

    def _wake(self) -> None:
        with self._changed:
            if self.waiting and not self._sender:
                self._sender = threading.Thread(target=self._send_all, name="webhook", daemon=True)
                self._sender.start()

    def _send_all(self) -> None:
        is_paced, tries, refusals = self._format != "json", 0, 0
        while not self._closed.wait(self._due - time.monotonic()) and (message := self._next()):
            number, body = message
            try:
                self._send(body)
            except (OSError, HTTPException, ValueError) as error:
                self._fail(error)
                status, asked = (error.code, _retry_after(error)) if isinstance(error, HTTPError) else (None, 0.0)
                is_paced |= status == HTTPStatus.TOO_MANY_REQUESTS
                refusals += status in REFUSALS
                if refusals < REFUSED_TRIES:
                    if not tries and asked <= LONGEST_WAIT:  # later tries do not put `close` off
                        self._due = time.monotonic() + asked
                    self._closed.wait(max(asked, min(FIRST_WAIT * 2 ** min(tries, 20), LONGEST_WAIT)))
                    tries += 1
                    continue
                log.warning("the webhook keeps refusing one message, which is dropped")
                self.dropped += 1
            else:
                self.sent, self.failure = self.sent + 1, None
            tries, refusals, self._due = 0, 0, time.monotonic() + PACE * is_paced
            self._finish(number)

    def _next(self) -> tuple[int, bytes] | None:
        with self._changed:
            if self._closed.is_set() or not (oldest := self._queue.after(0, 1)):
                self._sender = None
                return None
            return oldest[0]

    def _send(self, body: bytes) -> None:
        body = msgspec.json.encode(chats.FORMATS[self._format](msgspec.json.decode(body)))
        request = urllib.request.Request(self._url, body, self._headers)
        urllib.request.build_opener(_NoRedirects, _WithDeadline).open(request, timeout=TIMEOUT).close()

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


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST would become a GET, and its message would count as sent."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class _WithDeadline(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """A socket's time-out starts again with each byte, so an answer that drips would never meet it."""

    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> HTTPResponse:
        connection: HTTPConnection = http_class(req.host, timeout=req.timeout, **options)
        is_late = threading.Event()

        def cut() -> None:
            is_late.set()
            with suppress(OSError, AttributeError):  # it is closed, or not open yet
                connection.sock.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(TIMEOUT, cut)
        timer.daemon = True
        timer.start()
        try:
            return super().do_open(lambda *_, **__: connection, req)
        finally:
            timer.cancel()
            if is_late.is_set():
                raise TimeoutError


def _retry_after(error: HTTPError) -> float:
    """The seconds that an answer asks for, as a number or until a date."""
    given = error.headers.get("Retry-After", "").strip()
    with suppress(ValueError):
        is_number = given.replace(".", "", 1).isdecimal()
        return min(float(given) if is_number else parsedate_to_datetime(given).timestamp() - time.time(), LONGEST_ASKED)
    return 0.0


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError):
        return False
    return is_valid and url.isascii() and url.isprintable() and " " not in url


def _without_password(url: str) -> tuple[str, dict[str, str]]:
    """The URL to dial, and the headers, to which a user and password in it are moved."""
    parts, headers = urlsplit(url), {"Content-Type": "application/json", "User-Agent": "flockcast"}
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers
