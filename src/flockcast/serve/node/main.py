"""`flockcast node`: the loop that joins a node to standard input and output, its neighbours and the signals."""

import json
import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from flockcast.errors import InputError, RunError
from flockcast.serve.engine.warm_up import warm_up
from flockcast.serve.flock import authority
from flockcast.serve.flock.config import SERVICE, NodeConfig, read
from flockcast.serve.flock.sender import Courier
from flockcast.serve.node.node import Node
from flockcast.serve.node.pipes import Pipes
from flockcast.storage import locked

LONGEST_WAIT = 3_600  # seconds
log = logging.getLogger(__name__)


def serve(path: Path, reset: bool = False, wait: float = 0.0) -> None:
    """`wait` is the longest, in seconds, that an answer waits for the neighbours' signals."""
    config, folder = read(path, NodeConfig), path.parent
    if not 0 <= wait <= LONGEST_WAIT:
        raise InputError(f"--wait must be a number of seconds from 0 to {LONGEST_WAIT:,}, not {wait:g}")
    if wait and not config.model.sharing().signals:
        raise InputError("--wait is for signals, which this flock does not pass; give flockcast init --share signals")
    if (folder / SERVICE).exists():
        raise InputError(f"{folder} is a gateway's folder; start it with flockcast serve")
    authority.expiry(folder)  # a damaged certificate is named before anything is written
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: stopping.append(number))

    with (
        locked(folder),
        closing(Pipes(sys.stdin.fileno(), sys.stdout.fileno())) as pipes,
        closing(Node(folder, config, reset)) as node,
    ):
        warm_up(config.columns, config.model, config.calendar)
        with closing(Courier(folder, config, node.core.neighbours, pipes.wake)) as courier:

            def listen() -> None:
                deadline = time.monotonic() + wait
                courier.carry()
                while node.awaited and not stopping and (left := deadline - time.monotonic()) > 0:
                    pipes.doze(min(left, 0.1))
                    courier.carry()

            log.info("%s is listening on %s, with %d rows", config.name, config.listen, node.rows)
            while not (stopping or pipes.broken or (pipes.ended and not pipes.lines and not pipes.blocked)):
                pipes.wait(0.1)
                if pipes.lines and not pipes.blocked:
                    _answer(node, pipes, listen)
                courier.carry()
                node.service.save_some()
            pipes.finish_line()
            while pipes.lines:  # they have left the pipe, so nobody else can keep them
                _answer(node, pipes, courier.carry)
                courier.carry()
    if pipes.broken:
        raise RunError(f"the answers cannot be written ({pipes.broken.strerror}); every row that was read is kept")


def _answer(node: Node, pipes: Pipes, listen: Callable[[], None]) -> None:
    pipes.write(json.dumps(node.answer(pipes.lines.popleft(), listen)).encode() + b"\n")
