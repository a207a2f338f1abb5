"""The loop that owns a gateway's service. Each turn is short: questions, a batch, and a step of learning."""

import logging
import time
from collections.abc import Callable, Iterable

from flockcast import limits, memory
from flockcast.core.sites import Alert
from flockcast.serve.engine import answers
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.journal import NotKept
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import Fate
from flockcast.serve.gateway import silence
from flockcast.serve.gateway.desk import Desk, Submission, Unavailable
from flockcast.serve.gateway.metrics import Metrics
from flockcast.sharing.signals import protocol as signals
from flockcast.storage import arrays

FLUSH = 2_000  # rows for one flush of the disk, about
# Rows in the journal and not yet learnt, beyond which new ones wait at the desk. A site that is visited for several
# rows at once is read from memory once, so a gateway that falls behind becomes quicker.
BACKLOG, BACKLOG_EACH = 2_000, 8
JOINS = 0.1  # of the time, the most for laying the graph anew, which takes longer the more sites it has
FEW = 300  # sites, among which a join is too quick to be worth putting off
SWEEP = 10.0  # seconds between looks for silent sites
BESIDE_MODEL = 100_000  # bytes of a site's rows, marks and alerts
log = logging.getLogger(__name__)

Listener = Callable[[Iterable[str], Iterable[Alert]], None]  # told of the sites with new forecasts, and new alerts


def make_room(core: Core) -> int:
    """Returns how many sites the gateway may have. The room costs no memory until it is used."""
    options, horizon = core.options, core.options.horizon
    most = limits.COMPLETE if options.graph == "complete" else limits.SITES
    each = core.models.bytes_each(core.models.log) + BESIDE_MODEL
    each += sum(array.nbytes for array in arrays.leaves(core.scores.store.blank))
    if options.sharing().signals:
        each += signals.bytes_each(horizon, degree=2 if options.graph == "ring" else most)
    memory.check(each, "one site", "use a shorter horizon or shorter seasons")
    capacity = int(min(most, max((0.9 * memory.available() - memory.BASE) / each, 1)))
    core.models.reserve(capacity + 2)  # with the port and the inbox
    core.scores.store.reserve(capacity)
    return capacity


class Worker:
    def __init__(self, service: Service, desk: Desk, metrics: Metrics, capacity: int) -> None:
        self._service, self._desk, self._metrics, self._capacity = service, desk, metrics, capacity
        self.listener: Listener | None = None
        self._swept = time.monotonic()
        self._disk_is_full = False
        self._next_join = 0.0  # when new sites may have their models, unless a forecast asks for one sooner
        self._is_learning = False

    def turn(self) -> None:
        service, core, desk = self._service, self._service.core, self._desk
        is_busy = self._is_learning or desk.waiting or desk.is_answering
        desk.wait(0 if is_busy else 0.002 if service.is_saving or core.behind else 0.1)
        desk.answer(service)
        # A forecast that is catching up with its rows must not be given more of them.
        if desk.waiting and not desk.is_answering and not self._is_behind():
            self._keep(desk.take(FLUSH))
            desk.answer(service)
        self._is_learning = bool(core.behind) and self._learn()
        service.save_some()
        if (now := time.monotonic()) > self._swept + SWEEP:
            for alert in silence.alerts(core, unheard_since=self._swept):
                core.note(alert)
            self._swept = now
        core.neighbours.keep_time(now)
        self._tell()

    def _is_behind(self) -> bool:
        core = self._service.core
        return core.backlog >= max(BACKLOG, BACKLOG_EACH * len(core.sites))

    def _learn(self) -> bool:
        """One step. Returns whether there was anything to do."""
        core, began = self._service.core, time.monotonic()
        models = len(core.models.index)
        has_run = core.step(joins=began >= self._next_join or self._is_behind())
        if len(core.models.index) > models > FEW:
            self._next_join = began + (time.monotonic() - began) / JOINS
        return has_run

    def _keep(self, submissions: list[Submission]) -> None:
        """All with one flush of the disk."""
        rows = [row for submission in submissions for row in submission.rows]
        no_room = self._without_room(rows)
        try:
            kept = [row for row in rows if row.site not in no_room]
            fates = iter(self._service.submit(kept) if kept else ())
        except NotKept as error:
            if not self._disk_is_full:
                log.error("rows are being refused, since %s", error)
            self._disk_is_full = True
            for submission in submissions:
                submission.refusals.set_exception(Unavailable(f"the batch was refused, since {error}"))
            return
        self._disk_is_full = False
        crowded = f"the gateway has {self._capacity:,} sites, which is its limit"
        for submission in submissions:
            own = [None if row.site in no_room else next(fates) for row in submission.rows]
            self._metrics.count(own)
            submission.refusals.set_result(
                [self._refusal(row, fate) if fate else crowded for row, fate in zip(submission.rows, own, strict=True)]
            )

    def _without_room(self, rows: list[Row]) -> set[str]:
        sites = self._service.core.sites
        new = list(dict.fromkeys(row.site for row in rows if row.site not in sites))
        return set(new[max(self._capacity - len(sites), 0) :])

    def _refusal(self, row: Row, fate: Fate) -> str | None:
        if fate is Fate.NEW:
            return None
        core = self._service.core
        return answers.refusal(
            core.spec.design.calendar, row, fate, core.sites[row.site].timeline, self._service.window
        )

    def _tell(self) -> None:
        core = self._service.core
        for alert in core.raised:
            self._metrics.alerts.labels(alert.kind).inc()
        if self.listener and (core.updated or core.raised):
            self.listener(core.updated, core.raised)
        core.updated.clear()
        core.raised.clear()
