"""`flockcast node`: the loop that joins a node to standard input and output, its neighbours and the signals."""

import json
import logging
import signal
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from queue import Queue

import networkx as nx

from flockcast import limits, storage
from flockcast.live import authority
from flockcast.live.config import NodeConfig, read
from flockcast.live.node import Node, largest_message
from flockcast.runtimes.fleet import Fleet
from flockcast.runtimes.link import Credentials, Link
from flockcast.storage import locked

NOTICE = timedelta(days=60)  # before a certificate expires
log = logging.getLogger(__name__)


def serve(path: Path) -> None:
    config, folder = read(path, NodeConfig), path.parent
    expiry = authority.expiry(folder)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: stopping.append(number))
    credentials = Credentials(*(folder / name for name in (authority.AUTHORITY, authority.CERTIFICATE, authority.KEY)))
    news, lines = threading.Event(), Queue[bytes](maxsize=16)

    with locked(folder), closing(Node(folder, config)) as node:
        _warm_up(config)
        largest = largest_message(node.model)
        with closing(Link(config.name, config.listen, config.neighbours, credentials, largest, news.set)) as link:
            threading.Thread(target=_read_lines, args=(lines, news), daemon=True).start()
            log.info("%s is listening on %s, with %d rows", config.name, config.listen, node.rows)
            next_warning = expiry - NOTICE
            while not stopping:
                if (now := datetime.now(UTC)) >= next_warning:
                    verb, next_warning = "expires" if now < expiry else "expired", now + timedelta(days=1)
                    log.warning("the certificate %s on %s; use flockcast init --renew", verb, expiry.date())
                if lines.empty():
                    news.wait(0.1)
                news.clear()
                if not lines.empty():
                    if not (line := lines.get()):
                        break
                    print(json.dumps(node.answer(line)), flush=True)
                _share(node, link)


def _share(node: Node, link: Link) -> None:
    if (alive := link.alive) != node.alive:
        node.meet(alive)
    node.work(time.monotonic())
    node.receive(link.received())
    for letter in node.outbox:
        link.send(letter.receiver, storage.pack(letter))
    node.outbox.clear()


def _read_lines(lines: Queue[bytes], news: threading.Event) -> None:
    """An empty line marks the end. One that is too long is passed on cut, to be refused."""
    with open(sys.stdin.fileno(), "rb", closefd=False) as stream:  # sys.stdin's own lock would hang Python's exit
        line = b"."
        while line:
            line = rest = stream.readline(limits.LINE_BYTES + 1)
            while len(rest) > limits.LINE_BYTES and not rest.endswith(b"\n"):
                rest = stream.readline(limits.LINE_BYTES + 1)
            lines.put(line)
            news.set()


def _warm_up(config: NodeConfig) -> None:
    """Load or compile every kernel now, and not while a line or a neighbour waits."""
    fleet = Fleet(config.model.forecaster(), nx.path_graph(2), interval=1)
    for reading in range(8):
        fleet.learn_one({0: reading % 3, 1: reading % 2})
