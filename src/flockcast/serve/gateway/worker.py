"""The loop that owns a gateway's service. Each turn is short: questions, a batch, and a step of learning."""

import heapq
import logging
import time
from collections.abc import Callable, Iterable

from flockcast.model.alerts import Alert
from flockcast.serve.engine import answers
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.journal import NotKept
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import REFUSED, Outcome
from flockcast.serve.gateway import silence
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue, Submission, Unavailable

FLUSH = 2_000  # rows for one flush of the disk, about
# Rows in the journal and not yet learnt, beyond which new ones wait in the queue. A site that is visited for several
# rows at once is read from memory once, so a gateway that falls behind becomes quicker.
BACKLOG, BACKLOG_EACH = 2_000, 8
BACKLOG_IN_LINE = 100_000  # the same for one site, where holding its rows back would hold back the others'
APART = 4  # sites whose long backlogs hold up no rows but their own
TRICKLE = 8  # rows in a batch that such a site may still be given, or one whose forecast is being waited for
PATIENCE = 5.0  # seconds of waiting for a forecast, after which its site is given no rows at all
JOINS = 0.1  # of the time, the most for laying the graph anew, which takes longer the more sites it has
FEW = 300  # sites, among which a join is too quick to be worth putting off
LOADING = 0.02  # seconds of a turn for reading models, after a start
SWEEP = 10.0  # seconds between looks for silent sites
log = logging.getLogger(__name__)

Listener = Callable[[Iterable[str], Iterable[Alert]], None]  # told of the sites with new forecasts, and new alerts


class Worker:
    def __init__(self, service: Service, queue: RequestQueue, metrics: Metrics, capacity: int) -> None:
        self._service, self._queue, self._metrics, self._capacity = service, queue, metrics, capacity
        self.listener: Listener | None = None
        self._swept = time.monotonic()
        self._disk_is_full = self._has_advised = False
        self._next_join = 0.0  # when new sites may have their models, unless a forecast asks for one sooner
        self._is_learning = False
        self._no_room: NotKept | None = None  # for the sites that must leave memory
        self._recovering = service.core.backlog  # rows from before the start, which keep no new ones waiting

    def turn(self) -> None:
        service, core, queue = self._service, self._service.core, self._queue
        is_busy = self._is_learning or queue.waiting or queue.is_answering or core.paging.next_to_read
        queue.wait(0 if is_busy else 0.002 if service.is_saving or core.behind else 0.1)
        queue.answer(service)
        if queue.waiting and not self._is_behind() and (taken := queue.take(FLUSH, self._waiting_rule())):
            self._keep(taken)
            queue.answer(service)
        try:
            self._is_learning = bool(core.behind) and self._learn()
            service.restorer.load_some(LOADING)
            service.save_some()
            self._no_room = None
        except NotKept as error:
            if not self._no_room:
                log.error("rows are being refused, since %s", error)
            self._no_room, self._is_learning = error, False
        core.paging.fold()
        if (now := time.monotonic()) > self._swept + SWEEP:
            alerts = list(filter(core.note, silence.alerts(core, unheard_since=self._swept)))
            core.episodes.note_silences(alerts)
            for alert in alerts:
                service.save_soon(alert.site)
            self._swept = now
        core.neighbours.keep_time(now)
        self._tell()

    def _is_behind(self) -> bool:
        core = self._service.core
        self._recovering = min(self._recovering, backlog := core.backlog)
        excess = backlog - self._recovering - max(BACKLOG, BACKLOG_EACH * len(core.sites))
        return excess >= 0 and excess >= sum(heapq.nlargest(APART, core.behind.values()))

    def _waiting_rule(self) -> Callable[[Submission], bool]:
        """A site is given no more rows than it can catch up with. The other sites' rows go past."""
        core = self._service.core
        busy = self._queue.awaited()
        for name in core.behind if core.backlog > BACKLOG else ():
            if core.behind[name] > BACKLOG and core.sites[name].new_rows > BACKLOG:
                busy.setdefault(name, 0.0)
        allowed = {name: TRICKLE if wait < PATIENCE else 0 for name, wait in busy.items()}
        in_line = {name: rows for name, rows in allowed.items() if core.behind.get(name, 0) > BACKLOG_IN_LINE}
        return lambda batch: any(
            batch.sites[name] > rows for name, rows in (in_line if batch.in_line else allowed).items()
        )

    def _learn(self) -> bool:
        """One step. Returns whether there was anything to do."""
        core, began = self._service.core, time.monotonic()
        models = len(core.models.index)
        has_run = core.step(joins=began >= self._next_join or self._is_behind())
        if core.neighbours.has_edges and len(core.models.index) > models > FEW:
            self._next_join = began + (time.monotonic() - began) / JOINS
        return has_run

    def _keep(self, submissions: list[Submission]) -> None:
        """All with one flush of the disk."""
        surplus = self._surplus_sites(submissions)
        try:
            if self._no_room:
                raise NotKept(str(self._no_room))
            kept = [row for submission in submissions for row in submission.rows if row.site not in surplus]
            outcomes = iter(self._service.submit(kept) if kept else ())
        except NotKept as error:
            if not self._disk_is_full:
                log.error("rows are being refused, since %s", error)
            self._disk_is_full = True
            for submission in submissions:
                submission.refusals.set_exception(Unavailable(f"the batch was refused, since {error}"))
            return
        self._disk_is_full = False
        for submission in submissions:
            own = [None if row.site in surplus else next(outcomes) for row in submission.rows]
            self._metrics.count(own)
            if not self._has_advised and Outcome.REPLACED in own:
                self._advise(submission.rows[own.index(Outcome.REPLACED)])
            submission.refusals.set_result(list(map(self._refusal, submission.rows, own)))

    def _surplus_sites(self, submissions: list[Submission]) -> set[str]:
        sites = self._service.core.sites
        new = list(dict.fromkeys(name for submission in submissions for name in submission.sites if name not in sites))
        return set(new[max(self._capacity - len(sites), 0) :])

    def _refusal(self, row: Row, outcome: Outcome | None) -> str | None:
        if outcome is None:
            return f"the gateway has {self._capacity:,} sites, which is its limit"
        if outcome not in REFUSED:
            return None
        core = self._service.core
        line = core.sites[row.site].timeline
        return answers.refusal(core.spec.design.calendar, row, outcome, line, self._service.window)

    def _advise(self, row: Row) -> None:
        self._has_advised = True
        log.warning(
            "the site %.60r has readings from several times in one step, and only the last is kept; "
            "to combine them, start with --duplicates mean or --duplicates sum",
            row.site,
        )

    def _tell(self) -> None:
        core = self._service.core
        for alert in core.raised:
            self._metrics.alerts.labels(alert.kind).inc()
        if self.listener and (core.updated or core.raised):
            self.listener(core.updated, core.raised)
        core.updated.clear()
        core.raised.clear()
