"""Deadlines for clients, and a cap on their connections, so that idle or stalled ones cannot keep a sound one out.

A connection is timed only while the gateway is waiting for its client. All of this runs in the server's thread.
"""

import asyncio
import math
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flockcast.options import memory

TIMEOUT = 20  # seconds for a first request's headers, for the next part of a body, or for an answer to be taken
KEEP_ALIVE = 75  # seconds between requests
SLOWEST = 100  # bytes a second, on average, at which a body may come
SWEEP = 0.5  # seconds between looks at the deadlines
MOST = 4_000  # connections
OTHER_FILES = 128  # that the process needs beside them

Address = tuple[str, int]


@dataclass
class Connection:
    socket: socket.socket
    since: float = math.inf  # when the gateway began to wait for the client, if it is waiting
    deadline: float = math.inf

    def wait(self, seconds: float) -> None:
        self.since = time.monotonic()
        self.deadline = self.since + seconds

    def stop_waiting(self) -> None:
        self.since = self.deadline = math.inf

    def end(self) -> None:
        """The server then reads the end of the stream, and closes the socket itself."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Connections:
    def __init__(self) -> None:
        self._open: dict[Address, Connection] = {}  # by the client's

    def add(self, accepted: socket.socket, address: Address) -> None:
        self._open[address] = Connection(accepted)
        self._open[address].wait(TIMEOUT)

    def make_way(self) -> bool:
        """Whether there is a place for one more. If not, the connection that has been idle the longest is ended."""
        most = max(min(memory.open_files() - OTHER_FILES, MOST), 16)
        if len(self._open) >= most:
            self._forget_closed()
        if len(self._open) < most:
            return True
        if (idlest := min(self._open.values(), key=lambda connection: connection.since)).since < math.inf:
            idlest.end()
        else:  # all are being answered, and the loop would spin
            time.sleep(0.001)
        return False

    async def keep_deadlines(self, is_stopping: Callable[[], bool]) -> None:
        """A gateway that is stopping waits only for clients that are sending."""
        while True:
            await asyncio.sleep(SWEEP)
            self._forget_closed()
            now = time.monotonic()
            for connection in self._open.values():
                if connection.deadline < now or (is_stopping() and connection.since < now - SWEEP):
                    connection.end()

    def watching(self, app: ASGIApp) -> ASGIApp:
        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            if not (connection := self._open.get(tuple(scope["client"] or ()))):  # it has gone already
                return await app(scope, receive, send)
            allowed = time.monotonic() + TIMEOUT  # for the body, which earns more as it comes

            async def timed_receive() -> Message:
                nonlocal allowed
                connection.wait(min(allowed - time.monotonic(), TIMEOUT))
                message = await receive()
                connection.stop_waiting()
                allowed += len(message.get("body", b"")) / SLOWEST
                return message

            async def timed_send(message: Message) -> None:
                connection.wait(TIMEOUT)
                await send(message)

            connection.stop_waiting()
            try:
                await app(scope, timed_receive, timed_send)
            finally:
                connection.wait(KEEP_ALIVE + 1)

        return watched

    def _forget_closed(self) -> None:
        self._open = {address: one for address, one in self._open.items() if one.socket.fileno() >= 0}


class CountingSocket(socket.socket):
    """It counts a connection from the moment of accepting it, and so also one that stalls in its TLS handshake."""

    def __init__(self, bound: socket.socket, connections: Connections) -> None:
        super().__init__(fileno=bound.detach())
        self._connections = connections

    def accept(self) -> tuple[socket.socket, Address]:
        if not self._connections.make_way():
            raise BlockingIOError  # it is asked again once the loop has turned
        accepted, address = super().accept()
        self._connections.add(accepted, address[:2])
        return accepted, address
