"""`flockcast node`: the loop that joins a node to standard input and output, its neighbours and the signals."""

import json
import logging
import signal
import sys
from contextlib import closing
from pathlib import Path

from flockcast.errors import InputError, RunError
from flockcast.live import authority
from flockcast.live.config import SERVICE, NodeConfig, read
from flockcast.live.courier import Courier
from flockcast.live.node import Node
from flockcast.live.pipes import Pipes
from flockcast.service.warm_up import warm_up
from flockcast.storage import locked

log = logging.getLogger(__name__)


def serve(path: Path, reset: bool = False) -> None:
    config, folder = read(path, NodeConfig), path.parent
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
            log.info("%s is listening on %s, with %d rows", config.name, config.listen, node.rows)
            while not (stopping or pipes.broken or (pipes.ended and not pipes.lines and not pipes.blocked)):
                pipes.wait(0.1)
                if pipes.lines and not pipes.blocked:
                    _answer(node, pipes)
                courier.carry()
                node.service.save_some()
            pipes.finish_line()
            while pipes.lines:  # they have left the pipe, so nobody else can keep them
                _answer(node, pipes)
                courier.carry()
    if pipes.broken:
        raise RunError(f"the answers cannot be written ({pipes.broken.strerror}); every row that was read is kept")


def _answer(node: Node, pipes: Pipes) -> None:
    pipes.write(json.dumps(node.answer(pipes.lines.popleft())).encode() + b"\n")
