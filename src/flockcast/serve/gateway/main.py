"""Starting a gateway, and stopping it."""

import gc
import logging
import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from flockcast.errors import require
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Files, Service
from flockcast.serve.engine.neighbours import Membership
from flockcast.serve.engine.shelf import Shelf
from flockcast.serve.engine.warm_up import warm_up
from flockcast.serve.gateway import config as configuration
from flockcast.serve.gateway import views
from flockcast.serve.gateway.desk import Desk
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.worker import Worker, make_room
from flockcast.serve.http.routes import Routes, application
from flockcast.serve.http.web import listening
from flockcast.serve.mqtt import Bridge
from flockcast.storage import locked

log = logging.getLogger(__name__)


def run(folder: Path, flags: Mapping[str, Any], state: Path | None) -> None:
    """Until SIGTERM or SIGINT. A mistake in the flags is found before anything is written."""
    plan = configuration.plan(folder, flags, state)
    config, member = plan.config, plan.member
    membership = None
    if member:
        require("zenoh", "net", "a gateway in a flock")
        membership = Membership(member.place(), is_gateway=True)
    shelf = Shelf(folder)
    core = Core(config.columns, config.model, config.calendar, membership, shelf)
    capacity = make_room(core)
    desk, metrics = Desk(), Metrics()
    bridge = Bridge(config, desk, metrics) if config.serving.mqtt else None
    routes = Routes(config, desk, metrics, forgotten=lambda site: bridge.tell([site]) if bridge else None)

    with ExitStack() as stack:
        url = stack.enter_context(listening(application(routes, config), config.serving))
        stack.enter_context(locked(folder))
        stopping = _take_over_process()
        stack.enter_context(closing(shelf))
        plan.commit()
        del plan  # and the saved run in it
        service = stack.enter_context(closing(Service(Files(folder), core, window=config.serving.lateness + 1)))
        views.reported(warm_up(config.columns, config.model, config.calendar), ["a"])
        worker, courier = Worker(service, desk, metrics, capacity), None
        if member:
            from flockcast.serve.flock.sender import Courier

            courier = stack.enter_context(closing(Courier(folder, member, core.neighbours, desk.wake)))
        gc.freeze()  # or each full collection would go through Numba's objects while requests wait
        desk.closed = None
        if bridge:
            worker.listener = bridge.tell
            stack.enter_context(closing(bridge)).start()
        stack.callback(desk.close)
        log.info("serving %s, with %d sites and room for %d", url, len(core.sites), capacity)
        while not stopping:
            worker.turn()
            if courier:
                courier.carry()


def _take_over_process() -> list[int]:
    """Returns a list that fills when a signal says to stop."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    sys.setswitchinterval(0.0005)  # a request changes threads several times, and waits this long at each
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: stopping.append(number))
    return stopping
