"""`flockcast node`: the loop that joins a node to standard input and output, its neighbours and the signals."""

import json
import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from flockcast.errors import InputError, RunError
from flockcast.model import foundation
from flockcast.serve import process
from flockcast.serve.engine.endpoint import Endpoint
from flockcast.serve.engine.files import SERVICE
from flockcast.serve.engine.warm_up import warm_up
from flockcast.serve.flock import authority
from flockcast.serve.flock.config import NodeConfig
from flockcast.serve.flock.sender import Sender
from flockcast.serve.node.node import Node
from flockcast.serve.node.pipes import GRACE, Pipes
from flockcast.sharing import Sharing
from flockcast.storage import locked
from flockcast.transport.webhook import Receiver, Webhook

LONGEST_WAIT = 3_600  # seconds
log = logging.getLogger(__name__)


class Answering(Protocol):
    """A node of either kind, less its sockets and pipes."""

    @property
    def neighbours(self) -> Endpoint: ...

    @property
    def rows(self) -> int: ...

    @property
    def awaited(self) -> object:
        """True while its answer waits for a neighbour."""

    def answer(self, line: bytes, listen: Callable[[], None]) -> dict[str, object]: ...

    def save_some(self) -> None: ...

    def close(self) -> None: ...


Start = Callable[[Path, NodeConfig, bool, Webhook | None], Answering]  # given the folder, and whether to reset it


def serve(folder: Path, config: NodeConfig, start: Start, reset: bool, wait: float, webhook: Receiver) -> None:
    """`wait` is the longest, in seconds, that an answer waits for the neighbours' signals."""
    if not 0 <= wait <= LONGEST_WAIT:
        raise InputError(f"--wait must be a number of seconds from 0 to {LONGEST_WAIT:,}, not {wait:g}")
    if wait and not Sharing.of(config.model).signals:
        raise InputError("--wait is for signals, which this flock does not pass; give flockcast init --share signals")
    if (folder / SERVICE).exists():
        raise InputError(f"{folder} is a gateway's folder; start it with flockcast serve")
    if config.regression and webhook.is_given:
        raise InputError("--webhook is for episodes, and nodes that regress raise none; leave it out")
    if config.regression:
        wait = config.deadline  # for its particles
    if config.model.foundation:
        foundation.load(config.model.foundation)
    authority.expiry(folder)  # a damaged certificate is named before anything is written
    process.log_to_stderr()
    stopping = process.catch_stop_signals()

    with ExitStack() as stack:
        stack.enter_context(locked(folder))
        pipes = stack.enter_context(closing(Pipes(sys.stdin.fileno(), sys.stdout.fileno())))
        if hook := Webhook.open(webhook, folder):
            stack.callback(hook.close, GRACE)
        node = stack.enter_context(closing(start(folder, config, reset, hook)))
        sender = stack.enter_context(closing(Sender(folder, config, node.neighbours, pipes.wake)))

        def listen() -> None:
            deadline = time.monotonic() + wait
            sender.transfer()
            while node.awaited and not stopping and (left := deadline - time.monotonic()) > 0:
                pipes.sleep(min(left, 0.1))
                sender.transfer()

        log.info("%s is listening on %s, with %d rows", config.name, config.listen, node.rows)
        while not (stopping or pipes.broken or (pipes.ended and not pipes.lines and not pipes.blocked)):
            pipes.wait(0.1)
            if pipes.lines and not pipes.blocked:
                _answer(node, pipes, listen)
            sender.transfer()
            node.save_some()
        pipes.finish_line()
        while pipes.lines:  # they have left the pipe, so nobody else can keep them
            _answer(node, pipes, sender.transfer)
            sender.transfer()
    if pipes.broken:
        raise RunError(f"the answers cannot be written ({pipes.broken.strerror}); every row that was read is kept")


def forecasting_node(folder: Path, config: NodeConfig, reset: bool, webhook: Webhook | None) -> Node:
    warm_up(config.columns, config.model, config.calendar)
    return Node(folder, config, reset, webhook)


def _answer(node: Answering, pipes: Pipes, listen: Callable[[], None]) -> None:
    pipes.write(json.dumps(node.answer(pipes.lines.popleft(), listen)).encode() + b"\n")
