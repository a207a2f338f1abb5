"""From an object that someone sent to a row, checked."""

import json
import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec

from flockcast import limits
from flockcast.calendar import Calendar, parse_time
from flockcast.core.columns import Covariates, number
from flockcast.errors import InputError
from flockcast.layout import Layout

LEEWAY = timedelta(days=1)  # for a wrong clock, or times with no zone
_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # control characters, and halves of a character
log = logging.getLogger(__name__)

Values = tuple[float | None, ...]  # None is missing, so that equal rows compare equal


class Row(msgspec.Struct, frozen=True, array_like=True, gc=False):
    site: str
    tick: int
    reading: float | None
    covariates: Values  # as columns of numbers, the known ones first
    happened: bool  # otherwise it only gives covariates, and does not move the site's cutoff

    def over(self, older: "Row | None") -> "Row":
        """This row, with any covariate that it lacks taken from an older one of the same time."""
        if older is None or None not in self.covariates:
            return self
        pairs = zip(self.covariates, older.covariates, strict=True)
        return msgspec.structs.replace(self, covariates=tuple(old if new is None else new for new, old in pairs))


class TooMany(InputError):
    """A batch is past a limit, and none of it was taken."""


def decode(text: bytes) -> Any:
    try:
        return json.loads(text.decode("utf-8-sig", "surrogateescape"))  # so that a bad byte spoils only its own row
    except (ValueError, RecursionError) as error:
        raise InputError(f"the line is not JSON: {error}") from None


def split(body: bytes) -> Sequence[Any]:
    """The items of a JSON array, one object, or JSON Lines. A line that is not JSON stands as its InputError."""
    try:
        whole = decode(body)
        items = whole if isinstance(whole, list) else [whole]
    except InputError as error:
        lines = [line for line in body.splitlines() if line.strip()]
        _check_count(len(lines))
        items = [_decoded_or_error(line) for line in lines]
        if body.lstrip().startswith(b"[") and isinstance(items[0], InputError):
            raise InputError(str(error).replace("the line", "the array")) from None
    _check_count(len(items))
    return items


class Reader:
    """Knows the columns and the grid, but nothing of any site's rows."""

    def __init__(self, columns: Layout, calendar: Calendar | None, also: Iterable[str] = ()) -> None:
        """`also` are further keys that a row may have."""
        self.columns, self.calendar = columns, calendar
        self._covariates = Covariates(columns.known, columns.past, columns.categories)
        self._names = columns.known + columns.past
        self._seen = {columns.target, columns.time, columns.site, *self._names, *also}
        self._tick = lru_cache(maxsize=4096, typed=True)(self._find_tick)  # most rows of a batch share their times
        self._is_first = True
        self._vouched: float = -math.inf  # the latest tick that the clock has allowed

    def batch(self, items: Sequence[Any], site: str | None = None) -> list[Row | InputError]:
        """A gateway's rows. `site` is for those that name none."""
        rows: list[Row | InputError] = []
        for item in items:
            try:
                rows.append(item if isinstance(item, InputError) else self._of_gateway(item, site))
            except (ValueError, OverflowError, RecursionError) as error:
                rows.append(InputError(str(error)))
        return rows

    def of_node(self, item: Any, site: str, next_tick: int) -> Row:
        """A node's row has happened even if its reading is missing. With no time column, it is at `next_tick`."""
        reading = self._reading(item)
        covariates = self.values(item, self._names)
        tick = self._happened_at(item[self.columns.time]) if self.columns.time else next_tick
        return Row(site, tick, reading if math.isfinite(reading) else None, covariates, True)

    def values(self, item: Mapping[str, Any], names: tuple[str, ...]) -> Values:
        if not names:
            return ()
        columns = self._covariates.row({name: item.get(name) for name in names}, names)
        return tuple([value if math.isfinite(_bounded("a covariate", value)) else None for value in columns])

    def _of_gateway(self, item: Any, site: str | None) -> Row:
        reading = self._reading(item)
        if math.isinf(reading):
            raise InputError(f"{self.columns.target} is not finite; a missing reading is null")
        name, time = self._site(item.get(self.columns.site, site)), item[self.columns.time]
        covariates = self.values(item, self._names)
        if math.isnan(reading):
            return Row(name, self._at(time), None, covariates, False)
        return Row(name, self._happened_at(time), reading, covariates, True)

    def _reading(self, item: Any) -> float:
        target = str(self.columns.target)
        for name in (target, self.columns.time):
            if name and not (isinstance(item, dict) and name in item):
                raise InputError(f"a row must be an object with the key {name!r}; a missing reading is null")
        if not self._seen.issuperset(item) and len(self._seen) < 1000:
            for name in list(item.keys() - self._seen)[:100]:
                log.warning("the key %.40r is not one of the columns, and is ignored", name)
                self._seen.add(name)
        return _bounded(target, number(target, item[target]))

    def _site(self, name: Any) -> str:
        if type(name) is int:
            name = str(name)
        if not isinstance(name, str) or not name:
            raise InputError(f"a row must name its site, as text under the key {self.columns.site!r}")
        limits.check("the length of a site's name", len(name), limits.NAME)
        if _UNFIT.search(name):
            raise InputError(f"the site's name {name!a:.40} has a control character")
        return str(name)

    def _at(self, time: Any) -> int:
        short = isinstance(time, int | float) or (isinstance(time, str) and len(time) < 64)
        return self._tick(time) if short else self._find_tick(time)

    def _happened_at(self, time: Any) -> int:
        assert self.calendar
        tick = self._at(time)
        if tick > self._vouched and self.calendar.unit != "number":
            if self.calendar.moments([tick - 1])[0].timestamp() > (datetime.now(UTC) + LEEWAY).timestamp():
                raise InputError(f"the time {time!s:.40} is ahead of this machine's clock; correct one or the other")
            self._vouched = tick
        return tick

    def _find_tick(self, time: Any) -> int:
        assert self.calendar
        tick = self.calendar.tick(time)
        if self._is_first:
            self._is_first = False
            _warn_if_off_grid(self.calendar, parse_time(time), tick)
        return tick


def _bounded(name: str, value: float) -> float:
    if limits.VALUE < abs(value) < math.inf:
        raise InputError(f"{name} is {value:g}, and the limit is {limits.VALUE:g}")
    return value


def _check_count(rows: int) -> None:
    if rows > limits.BATCH_ROWS:
        raise TooMany(f"the batch has {rows:,} rows, and the limit is {limits.BATCH_ROWS:,}; send smaller ones")


def _decoded_or_error(line: bytes) -> Any:
    try:
        return decode(line)
    except InputError as error:
        return InputError(str(error))


def _warn_if_off_grid(calendar: Calendar, time: Any, tick: int) -> None:
    """The grid was laid without seeing a row. Jitter is harmless, but a grid in the wrong place is not."""
    if isinstance(time, datetime):
        snapped = calendar.moments([tick])[0]
        snapped = snapped if time.tzinfo else snapped.tz_localize(None)
    else:
        snapped = calendar.times([tick])[0]
    if snapped != time:
        log.warning("the time %s is taken as %s; if the grid lies elsewhere, see --origin", time, snapped)
