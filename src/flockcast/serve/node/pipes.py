"""A node's standard input and output. Neither can hold it up, and it takes no line that it will not keep."""

import logging
import os
import select
import socket
import time
from collections import deque
from contextlib import suppress

from flockcast.options import limits

GRACE = 2.0  # seconds, once stopping, for the rest of a line or for a reader
READ_SIZE = 512  # bytes read at once, unless a line is longer. A crash loses what was read and not answered
log = logging.getLogger(__name__)


class Pipes:
    def __init__(self, source: int, sink: int) -> None:
        self._source, self._sink = source, sink
        self.lines: deque[bytes] = deque()  # taken, and still to be answered. One that is too long is cut
        self.ended = False  # whether the input has
        self.broken: OSError | None = None  # why the output cannot be written
        self._partial, self._unsent = bytearray(), bytearray()
        self._wake_writer, self._wake_reader = socket.socketpair()
        self._wake_writer.setblocking(False)

    @property
    def blocked(self) -> bool:
        """Whether an answer is waiting for its reader."""
        return bool(self._unsent)

    def wake(self) -> None:
        """End a `wait`, from any thread."""
        with suppress(OSError):  # it is full of earlier calls, or closed
            self._wake_writer.send(b".")

    def wait(self, seconds: float) -> None:
        """Until something can be read or written, and do that. More is read only when all before it is answered."""
        wants_input = not (self.lines or self.blocked or self.ended)
        readable, writable, _ = select.select(
            [self._wake_reader.fileno(), self._source] if wants_input else [self._wake_reader.fileno()],
            [self._sink] if self.blocked else [],
            [],
            seconds if self.blocked or not self.lines else 0,
        )
        if self._wake_reader.fileno() in readable:
            self._wake_reader.recv(4096)
        if self._source in readable:
            self._read(max(READ_SIZE, len(self._partial)))
        if writable:
            self._flush(0)

    def sleep(self, seconds: float) -> None:
        """Until `wake`, whatever the pipes do."""
        if select.select([self._wake_reader], [], [], seconds)[0]:
            self._wake_reader.recv(4096)

    def write(self, line: bytes) -> None:
        if not self.broken:
            self._unsent += line
            self._flush(0)

    def finish_line(self) -> None:
        """Take the rest of a line that was begun, and not a byte more, so the next reader starts on a whole one."""
        deadline = time.monotonic() + GRACE
        while self._partial and select.select([self._source], [], [], GRACE)[0] and time.monotonic() < deadline:
            self._read(1)
        if self._partial:
            log.warning("a line of input was never finished, and was not learnt: %.80r", bytes(self._partial))

    def close(self) -> None:
        self._flush(GRACE)
        if self._unsent:
            log.warning("nobody read the last %d answers; their rows were kept", self._unsent.count(b"\n"))
        self._wake_writer.close()
        self._wake_reader.close()

    def _read(self, size: int) -> None:
        data = os.read(self._source, size)
        self.ended = not data
        *whole, rest = (b"\n" if self.ended and self._partial else data).split(b"\n")
        for end in whole:
            self.lines.append(bytes(self._partial) + end)
            self._partial.clear()
        if len(self._partial) <= limits.LINE_BYTES:
            self._partial += rest

    def _flush(self, timeout: float) -> None:
        """A pipe that is ready takes PIPE_BUF bytes without blocking."""
        try:
            while self._unsent and select.select([], [self._sink], [], timeout)[1]:
                del self._unsent[: os.write(self._sink, self._unsent[: select.PIPE_BUF])]
        except OSError as error:
            self.broken = error
            self._unsent.clear()
