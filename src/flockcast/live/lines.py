"""A line of input, checked."""

import json
import logging
from datetime import UTC, datetime, timedelta
from typing import Any

from flockcast import limits
from flockcast.calendar import parse_time
from flockcast.errors import InputError
from flockcast.layout import Layout
from flockcast.live.journal import Entry
from flockcast.models.covariates import number
from flockcast.models.forecaster import Forecaster

LEEWAY = timedelta(days=1)  # for a wrong clock, or times with no zone
log = logging.getLogger(__name__)


class Lines:
    def __init__(self, columns: Layout, model: Forecaster) -> None:
        self.columns, self.model = columns, model
        self._ignored = {columns.target, columns.time, columns.site, *columns.past, *columns.known, "future"}
        self._first = True

    def parse(self, line: bytes) -> tuple[Entry, list[dict[str, Any]]]:
        """The row, and the future covariates."""
        limits.check("the length of the line", len(line), limits.LINE_BYTES)
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"the line is not JSON: {error}") from None
        columns, covariates = self.columns, self.model.shape.covariates
        for name in filter(None, (columns.target, columns.time)):
            if not isinstance(row, dict) or name not in row:
                raise InputError(f"the line must be an object with the key {name!r}; a missing reading is null")
        future = row.get("future") or []
        if not isinstance(future, list) or not all(isinstance(step, dict) for step in future):
            raise InputError("'future' must be a list with an object for each step")
        future = [{name: step.get(name) for name in columns.known} for step in future[: self.model.settings.horizon]]
        for step in future:
            covariates.row(step, columns.known)
        names = columns.known + columns.past
        reading = number(str(columns.target), row[columns.target])
        values = [reading, *covariates.row({name: row.get(name) for name in names}, names)]
        tick = self._tick(row[columns.time]) if columns.time else self.model.front.tick + 1
        for name in row.keys() - self._ignored if len(self._ignored) < 1000 else ():
            log.warning("the key %.40r is not a column of this flock, and is ignored", name)
            self._ignored.add(name)
        return (tick, values), future

    def _tick(self, time: Any) -> int:
        """One time far in the future would make every true one too old."""
        calendar, last = self.model.shape.calendar, self.model.tick
        tick = calendar.tick(time)
        if last is not None and tick <= last:
            label = calendar.labels([last])[0]
            raise InputError(f"the time {time!s:.40} is not later than the last, {label}, and was not learnt")
        if calendar.unit == "number":
            limits.check("the jump in steps", 0 if last is None else tick - last, limits.JUMP)
        elif calendar.moments([tick - 1])[0].timestamp() > (datetime.now(UTC) + LEEWAY).timestamp():
            raise InputError(f"the time {time!s:.40} is ahead of this machine's clock; correct one or the other")
        if self._first:
            self._first = False
            self._warn_if_off_grid(parse_time(time), tick)
        return tick

    def _warn_if_off_grid(self, time: Any, tick: int) -> None:
        """`init` lays the grid without seeing a row. Jitter is harmless, but a grid in the wrong place is not."""
        calendar = self.model.shape.calendar
        if isinstance(time, datetime):
            snapped = calendar.moments([tick])[0]
            snapped = snapped if time.tzinfo else snapped.tz_localize(None)
        else:
            snapped = calendar.times([tick])[0]
        if snapped != time:
            log.warning("the time %s is taken as %s; if the grid lies elsewhere, see init --origin", time, snapped)
