"""What Prometheus reads. Nothing is labelled by site, so the number of series does not grow with the fleet."""

import collections
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from flockcast.model.figures import over_sites
from flockcast.model.monitors import tracker
from flockcast.model.monitors.episodes import Episode
from flockcast.model.stages import screening
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.timeline import REFUSED, Outcome
from flockcast.serve.gateway import silence
from flockcast.transport.webhook import Webhook

GAUGES = {
    "sites": "Sites.",
    "silent_sites": "Sites whose rows are overdue.",
    "lag_rows": "Rows that wait for the journal, or to be learnt.",
    "held_rows": "Rows that are held until their sites reach their times.",
    "damaged_sites": "Sites whose checkpoints were damaged, missing or old.",
    "open_episodes": "Episodes that have not ended.",
    "webhook_waiting": "Messages that the webhook has yet to take.",
    "webhook_failures": "Tries at the webhook that have failed, since the start.",
    "webhook_dropped": "Messages for the webhook that were given up, since the start.",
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
        self.replaced = counter("rows_replaced", "Readings that gave way to one from another time in their step.")
        self.early = counter("rows_early", "Accepted rows that were ahead of the clock.")
        self.taken_back = counter("rows_taken_back", "Rows whose time the next row showed to be wrong.")
        self.rejected = counter("rows_rejected", "Rows that were refused.")
        self.deferred = counter("requests_deferred", "Requests that were told to come again.")
        self.alerts = counter("alerts", "Alerts.", "kind")
        self.episodes = counter("episodes", "Episodes that were raised.", "kind")
        for kind in screening.KINDS:
            self.alerts.labels(kind)
        for kind in tracker.KINDS:
            self.episodes.labels(kind)
        self.webhook: Webhook | None = None
        self.sessions_lost = counter("mqtt_sessions_lost", "Times that the broker had lost the gateway's session.")
        self.unpublished = counter("mqtt_publishes_refused", "Messages of the gateway's that the broker refused.")
        self.mqtt = Gauge("flockcast_mqtt_connected", "1 while subscribed at the broker.", registry=registry)
        self.waits = Histogram("flockcast_lag_seconds", "From a batch's arrival to its flush.", registry=registry)
        self._gauges = {name: Gauge(f"flockcast_{name}", text, registry=registry) for name, text in GAUGES.items()}

    def count(self, outcomes: Iterable[Outcome | None]) -> None:
        """None is a row that the service never saw."""
        counts = collections.Counter(outcomes)
        refused = sum(counts[outcome] for outcome in (None, *REFUSED))
        self.rejected.inc(refused)
        self.accepted.inc(counts.total() - refused)
        self.late.inc(counts[Outcome.LATE])
        self.repeated.inc(counts[Outcome.REPEATED])
        self.replaced.inc(counts[Outcome.REPLACED])
        self.early.inc(counts[Outcome.EARLY])
        self.taken_back.inc(counts[Outcome.WENT_BACK])

    def count_episodes(self, news: Iterable[Episode]) -> None:
        for episode in news:
            self.episodes.labels(episode.kind).inc(episode.ended is None)

    def observe(self, service: Service, waiting: int) -> None:
        """In the service's thread."""
        core, hook = service.core, self.webhook
        recent = core.paging.recent(list(core.sites))
        values = {
            "sites": len(core.sites),
            "silent_sites": len(silence.silent(core)),
            "lag_rows": waiting + core.backlog,
            "held_rows": sum(site.outline.held for site in core.sites.values()),
            "damaged_sites": service.restorer.damaged,
            "open_episodes": len(core.episodes.log.open()),
            "webhook_waiting": hook.waiting if hook else 0,
            "webhook_failures": hook.failures if hook else 0,
            "webhook_dropped": hook.dropped if hook else 0,
            "neighbours": len(core.neighbours.alive),
            "dropped_messages": core.neighbours.dropped,
            "recent_relative_rmse": float(over_sites("relative", recent["recent_relative_rmse"])),
            "recent_coverage": float(over_sites("coverage", recent["recent_coverage"])),
        }
        for name, value in values.items():
            self._gauges[name].set(value)

    def text(self) -> bytes:
        return generate_latest(self._registry)
