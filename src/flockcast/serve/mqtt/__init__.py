"""A gateway at an MQTT broker. Rows come in and results go out on two connections, so that neither stops the other."""

import logging
import threading
from pathlib import Path

from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.intake import Reception
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue
from flockcast.serve.mqtt.publisher import Publisher
from flockcast.serve.mqtt.subscriber import Subscriber

log = logging.getLogger(__name__)


class Bridge:
    def __init__(
        self, folder: Path, config: ServiceConfig, queue: RequestQueue, intake: Reception, metrics: Metrics
    ) -> None:
        self._stopping = threading.Event()
        self.publisher = Publisher(folder, config, queue, metrics)
        self._subscriber = Subscriber(folder, config, queue, intake, self.publisher)
        self._threads = [
            threading.Thread(target=side.run, args=(self._stopping,), daemon=True)
            for side in (self._subscriber, self.publisher)
        ]

    def start(self) -> None:
        if waiting := self.publisher.waiting:  # a damaged outbox is named here, and not at the first episode
            log.info("%d episodes from before the start wait for the broker", waiting)
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
