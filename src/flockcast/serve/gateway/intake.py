"""From items of JSON to rows on the disk, the same for HTTP and MQTT."""

import logging
import math
import time
from collections.abc import Sequence
from concurrent.futures import Future

from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.readings.steps import Rule
from flockcast.serve.engine.parsing import MEASUREMENT, Reader
from flockcast.serve.engine.rows import Row
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue

QUIET = 10.0  # seconds between two lines of the log about batches that were rejected whole
log = logging.getLogger(__name__)


class Reception:
    def __init__(self, config: ServiceConfig, queue: RequestQueue, metrics: Metrics) -> None:
        columns, by_source = config.columns, config.serving.duplicates is not None
        containing = Rule.of(replace(columns, duplicates=config.serving.duplicates), config.calendar).containing
        self.reader = Reader(columns, config.calendar, [MEASUREMENT], config.model.limit_columns, containing, by_source)
        self._queue, self._metrics = queue, metrics
        self._logged_at, self._logged = -math.inf, set[str]()

    def keep(self, read: Sequence[Row | InputError], in_line: bool = False) -> Future[dict[int, str]]:
        """It is done once the rows are on the disk, and gives why each other item was refused, by its index."""
        rows, began = [row for row in read if isinstance(row, Row)], time.monotonic()
        kept: Future[dict[int, str]] = Future()
        kept.set_running_or_notify_cancel()

        def finish(refusals: Sequence[str | None]) -> None:
            self._metrics.waits.observe(time.monotonic() - began)
            self._metrics.rejected.inc(len(read) - len(rows))
            of_rows = iter(refusals)
            reasons = (next(of_rows) if isinstance(row, Row) else str(row) for row in read)
            refused = {index: reason for index, reason in enumerate(reasons) if reason}
            if read and len(refused) == len(read):
                self._mention(len(read), refused[0])
            kept.set_result(refused)

        if rows:
            self._queue.submit(rows, in_line).add_done_callback(
                lambda done: kept.set_exception(error) if (error := done.exception()) else finish(done.result())
            )
        else:
            finish([])
        return kept

    def _mention(self, count: int, reason: str) -> None:
        """Its sender may never look at the answer. A hundred new reasons are logged as they come."""
        is_new = reason not in self._logged and len(self._logged) < 100
        if is_new or time.monotonic() > self._logged_at + QUIET:
            if is_new:
                self._logged.add(reason)
            self._logged_at = time.monotonic()
            log.warning("every row of a batch of %d was rejected; the first because %.200a", count, reason)
