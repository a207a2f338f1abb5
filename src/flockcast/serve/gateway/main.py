"""Starting a gateway, and stopping it."""

import gc
import logging
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from flockcast.errors import require
from flockcast.model import foundation
from flockcast.model.monitors.episodes import Episode
from flockcast.options import memory
from flockcast.readings.calendar.holidays import regions_note
from flockcast.serve import process
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.files import Files, make_folder
from flockcast.serve.engine.neighbours import Membership
from flockcast.serve.engine.spill import SpillFile
from flockcast.serve.engine.warm_up import warm_up
from flockcast.serve.gateway import capacity, page
from flockcast.serve.gateway import config as configuration
from flockcast.serve.gateway.intake import Reception
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue
from flockcast.serve.gateway.worker import Worker
from flockcast.serve.http.application import application
from flockcast.serve.http.web import listening
from flockcast.serve.mqtt import Bridge
from flockcast.storage import locked
from flockcast.transport.webhook import Receiver, Webhook

log = logging.getLogger(__name__)


def run(folder: Path, flags: Mapping[str, object], state: Path | None, webhook: Receiver) -> None:
    """Until SIGTERM or SIGINT. A mistake in the flags is found before anything is written."""
    memory.share_one_heap()
    plan = configuration.plan(folder, flags, state)
    config, member, serving = plan.config, plan.member, plan.config.serving
    membership = Membership(member.place(), is_gateway=True) if member else None
    if member:
        require("zenoh", "net", "a gateway in a flock")
    if config.model.foundation:
        foundation.load(config.model.foundation)
    store = SpillFile(folder)
    core = Core(config.columns, config.model, config.calendar, membership, store)
    bytes_each = capacity.bytes_each(core, serving)
    queue, metrics = RequestQueue(), Metrics()
    intake = Reception(config, queue, metrics)
    bridge = Bridge(folder, config, queue, intake, metrics) if serving.mqtt else None
    app = application(config, queue, intake, metrics, lambda site: bridge.publisher.tell([site]) if bridge else None)

    def announce(episodes: list[Episode]) -> None:
        metrics.count_episodes(episodes)
        if metrics.webhook:
            metrics.webhook.post(episodes, config.calendar)
        if bridge:
            bridge.publisher.announce(episodes)

    with ExitStack() as stack:
        url = stack.enter_context(listening(app, serving))
        make_folder(folder)
        stack.enter_context(locked(folder))
        process.log_to_stderr()
        stopping = process.catch_stop_signals()
        sys.setswitchinterval(0.0005)  # a request changes threads several times, and waits this long at each
        stack.enter_context(closing(store))
        plan.commit()
        del plan  # and the saved run in it
        if hook := Webhook.open(webhook, folder):
            metrics.webhook = stack.enter_context(closing(hook))
        page.reported(warm_up(config.columns, config.model, config.calendar), "a")
        most = capacity.reserve(core, bytes_each)
        in_memory = core.paging.room.models
        core.episodes.listener = announce
        gc.freeze()  # or each full collection would go through Numba's objects while requests wait
        service = Service(Files(folder), core, serving.lateness + 1, duplicates=serving.duplicates, fill=serving.fill)
        stack.enter_context(closing(service))
        worker, sender = Worker(service, queue, metrics, most), None
        if member:
            from flockcast.serve.flock.sender import Sender

            sender = stack.enter_context(closing(Sender(folder, member, core.neighbours, queue.wake)))
        gc.freeze()
        queue.closed = None
        if bridge:
            worker.listener = bridge.publisher.tell
            stack.enter_context(closing(bridge)).start()
        stack.callback(queue.close)
        log.info(
            "serving %s, with %d sites and room for %d, %d of them in memory", url, len(core.sites), most, in_memory
        )
        if config.model.holidays and (note := regions_note(config.model.holidays)):
            log.warning("%s", note)
        while not stopping:
            worker.turn()
            if sender:
                sender.transfer()
