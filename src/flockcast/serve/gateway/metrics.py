"""What Prometheus reads. Nothing is labelled by site, so the number of series does not grow with the fleet."""

import collections
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from flockcast.core.screening import KINDS
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.timeline import REFUSED, Fate
from flockcast.serve.gateway import silence

GAUGES = {
    "sites": "Sites.",
    "silent_sites": "Sites whose rows are overdue.",
    "lag_rows": "Rows that wait for the journal, or to be learnt.",
    "neighbours": "Other gateways that can be reached.",
    "dropped_messages": "Messages from other gateways that were refused.",
    "recent_relative_rmse": "Recent RMSE one step ahead, over that of the last value; the sites' geometric mean.",
    "recent_coverage": "The share of recent readings that were within the interval made one step before.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="flockcast", registry=registry)

        self.accepted = counter("rows_accepted", "Rows that are on the disk.")
        self.late = counter("rows_late", "Accepted rows that filled or corrected the past.")
        self.repeated = counter("rows_repeated", "Accepted rows that told nothing new.")
        self.taken_back = counter("rows_taken_back", "Rows whose time the next row showed to be wrong.")
        self.rejected = counter("rows_rejected", "Rows that were refused.")
        self.deferred = counter("requests_deferred", "Requests that were told to come again.")
        self.alerts = counter("alerts", "Alerts.", "kind")
        for kind in KINDS:
            self.alerts.labels(kind)
        self.mqtt = Gauge("flockcast_mqtt_connected", "1 while subscribed at the broker.", registry=registry)
        self.waits = Histogram("flockcast_lag_seconds", "From a batch's arrival to its flush.", registry=registry)
        self._gauges = {name: Gauge(f"flockcast_{name}", text, registry=registry) for name, text in GAUGES.items()}

    def count(self, fates: Iterable[Fate | None]) -> None:
        """None is a row that the service never saw."""
        counts = collections.Counter(fates)
        refused = sum(counts[fate] for fate in (None, *REFUSED))
        self.rejected.inc(refused)
        self.accepted.inc(counts.total() - refused)
        self.late.inc(counts[Fate.LATE])
        self.repeated.inc(counts[Fate.REPEATED])
        self.taken_back.inc(counts[Fate.WENT_BACK])

    def observe(self, service: Service, waiting: int) -> None:
        """In the service's thread."""
        core = service.core
        values = {
            "sites": len(core.sites),
            "silent_sites": len(silence.silent(core)),
            "lag_rows": waiting + core.backlog,
            "neighbours": len(core.neighbours.alive),
            "dropped_messages": core.neighbours.dropped,
            "recent_relative_rmse": core.scores.overall("recent_relative_rmse"),
            "recent_coverage": core.scores.overall("recent_coverage"),
        }
        for name, value in values.items():
            self._gauges[name].set(value)

    def text(self) -> bytes:
        return generate_latest(self._registry)
