"""From items of JSON to rows on the disk, the same for HTTP and MQTT."""

from collections.abc import Sequence

from flockcast.errors import InputError
from flockcast.serve.engine.rows import Row
from flockcast.serve.gateway.desk import Desk
from flockcast.serve.gateway.metrics import Metrics


def keep(read: Sequence[Row | InputError], desk: Desk, metrics: Metrics) -> dict[int, str]:
    """Waits until the rows are on the disk, and returns why each other item was refused, by its index."""
    rows = [row for row in read if isinstance(row, Row)]
    with metrics.waits.time():
        refusals = iter(desk.submit(rows).result() if rows else ())
    metrics.rejected.inc(len(read) - len(rows))
    reasons = (next(refusals) if isinstance(row, Row) else str(row) for row in read)
    return {index: reason for index, reason in enumerate(reasons) if reason}
