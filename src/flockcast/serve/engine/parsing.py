"""From an object that someone sent to a row, checked."""

import json
import logging
import math
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice

from flockcast.errors import InputError
from flockcast.model.columns import Covariates
from flockcast.options import limits
from flockcast.options.checks import number
from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.rows import Row, Values, finite
from flockcast.serve.engine.times import Arrivals, Times

ARRIVAL = "arrival"  # as the name of the time's key
MEASUREMENT = "_measurement"  # the key of a point's name, in InfluxDB's line protocol
ABSENT = object()
CONTAINERS = 1_000_000  # in one batch of JSON, since each takes far more memory than its text
_LINE = re.compile(rb"\S[^\r\n]*")
_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # control characters, and halves of a character
log = logging.getLogger(__name__)


class TooMany(InputError):
    """A batch is past a limit, and none of it was taken."""


def decode(text: bytes) -> object:
    try:
        return json.loads(text.decode("utf-8-sig", "surrogateescape"))  # so that a bad byte spoils only its own row
    except (ValueError, RecursionError) as error:
        raise InputError(f"the line is not JSON: {error}") from None


def split(body: bytes) -> Sequence[object]:
    """The items of a JSON array, one object, or JSON Lines. A line that is not JSON stands as its InputError."""
    if body.count(b"{") + body.count(b"[") > CONTAINERS:
        raise TooMany(f"the batch has over {CONTAINERS:,} objects and arrays, which is the limit; send smaller ones")
    try:
        whole = decode(body)
        if isinstance(whole, dict) and whole.keys() == {"metrics"}:  # Telegraf's batch
            whole = whole["metrics"]
        items = whole if isinstance(whole, list) else [whole]
    except InputError as error:
        items = [_decoded_or_error(line) for line in _lines(body)]
        if body.lstrip().startswith(b"[") and isinstance(items[0], InputError):
            raise InputError(str(error).replace("the line", "the array")) from None
    check_count(len(items))
    return items


def find(item: object, path: str) -> object:
    """The value at a path such as ENERGY.Power or phases.0.power, or ABSENT. A key that has a dot is tried first."""
    if isinstance(item, list):
        item = {str(index): value for index, value in enumerate(item[:100])}
    if not isinstance(item, dict):
        return ABSENT
    if path in item:
        return item[path]
    end = len(path)
    while (end := path.rfind(".", 0, end)) > 0:
        if path[:end] in item and (value := find(item[path[:end]], path[end + 1 :])) is not ABSENT:
            return value
    return ABSENT


class Reader:
    """Knows the columns and the grid, but nothing of any site's rows."""

    def __init__(
        self,
        columns: Layout,
        calendar: Calendar | None,
        also: Iterable[str] = (),
        limits: Sequence[str | None] = (),
        containing: bool = False,
        by_source: bool = False,
    ) -> None:
        """`also` are further keys that a row may have, and `limits` the columns of those above and below.

        A time goes to the nearest tick, or if `containing` to the step that it falls in. If `by_source`, readings
        of one time that differ in their other keys are different readings.
        """
        self.columns, self.calendar = columns, calendar
        self.arrivals = Arrivals()
        self._covariates = Covariates(columns.known, columns.past, columns.categories)
        self._names = columns.known + columns.past
        self._limits = tuple(limits) if any(limits) else ()
        self._times = Times(calendar, containing) if calendar else None
        paths = [columns.target, columns.time, columns.site, columns.censored, *self._names, *limits, *also]
        self._seen = {key for path in paths if path for key in (path, path.partition(".")[0])}
        self._used = {path for path in paths if path and path not in also} if by_source else None
        self._requests = count()

    def batch(
        self, items: Sequence[object], site: str | None = None, at: float | None = None
    ) -> list[Row | InputError]:
        """A gateway's rows. `site` is for those that name none, and `at` is when they came, if that was not now."""
        rows: list[Row | InputError] = []
        request = 1 + next(self._requests) % 2**31
        for item in items:
            try:
                rows.append(item if isinstance(item, InputError) else self._of_gateway(item, site, at, request))
            except (ValueError, OverflowError, RecursionError) as error:
                rows.append(InputError(str(error)))
        return rows

    def of_node(self, item: object, site: str, next_tick: int) -> Row:
        """A node's row has happened even if its reading is missing. With no time column, it is at `next_tick`."""
        reading = self._reading(item)
        tick = self._times.of_reading(self._time(item)).tick if self._times and self.columns.time else next_tick
        covariates = self.values(item, self._names)
        return Row(site, tick, finite(reading), covariates, True, None, self._is_censored(item), self._limits_of(item))

    def values(self, item: object, names: tuple[str, ...]) -> Values:
        if not names:
            return ()
        columns = self._covariates.row({name: _optional(item, name) for name in names}, names)
        return tuple([finite(_bounded("a covariate", value)) for value in columns])

    def _of_gateway(self, item: object, site: str | None, at: float | None, request: int) -> Row:
        assert self._times
        has_covariates = isinstance(item, dict) and any(find(item, name) is not ABSENT for name in self._names)
        reading = self._reading(item, may_lack=has_covariates)
        if math.isinf(reading):
            raise InputError(f"{self.columns.target} is not finite; a missing reading is null")
        time, named = self._time(item, at), find(item, str(self.columns.site))
        name, covariates = self._site(site if named is ABSENT else named), self.values(item, self._names)
        if math.isnan(reading):
            tick, moment, later = self._times.place(time)
            return Row(name, tick, None, covariates, False, moment, request=request, later=later)
        tick, moment, later = self._times.of_reading(time)
        source = self._source(item, None if named is ABSENT else site)
        censored, bounds = self._is_censored(item), self._limits_of(item)
        return Row(name, tick, reading, covariates, True, moment, censored, bounds, request, source, later)

    def _source(self, item: object, topic: str | None) -> int:
        if self._used is None:
            return 0
        others = sorted(_leaves(item, "", self._used), key=lambda leaf: leaf[0])
        return zlib.crc32(ascii((topic, others)).encode()) if others or topic else 0

    def _reading(self, item: object, may_lack: bool = False) -> float:
        target = str(self.columns.target)
        if not isinstance(item, dict) or ((value := find(item, target)) is ABSENT and not may_lack):
            raise InputError(f"a row must be an object with the key {target!r}; a missing reading is null")
        self._mention_others(item)
        return math.nan if value is ABSENT else _bounded(target, number(target, value))

    def _time(self, item: object, at: float | None = None) -> object:
        key = str(self.columns.time)
        if (time := find(item, key)) is not ABSENT:
            return time
        if key != ARRIVAL:
            raise InputError(f"a row must be an object with the key {key!r}; for rows with no time, use --time arrival")
        return self.arrivals.next(at)

    def _is_censored(self, item: object) -> bool:
        if not (key := self.columns.censored):
            return False
        if (value := _optional(item, key)) not in (None, 0, 1):
            raise InputError(f"{key} must be 1 where the reading is only a lower bound, or else 0, not {value!r:.40}")
        return bool(value)

    def _limits_of(self, item: object) -> Values:
        if not self._limits:
            return ()
        return tuple(finite(_bounded(key, number(key, _optional(item, key)))) if key else None for key in self._limits)

    def _mention_others(self, item: Mapping[str, object]) -> None:
        if not self._seen.issuperset(item) and len(self._seen) < 1000:
            for name in list(item.keys() - self._seen)[:100]:
                log.warning("the key %.40r is not one of the columns, and is ignored", name)
                self._seen.add(name)

    def _site(self, name: object) -> str:
        if type(name) is int:
            name = str(name)
        if not isinstance(name, str) or not name:
            raise InputError(f"a row must name its site, as text under the key {self.columns.site!r}")
        limits.check("the length of a site's name", len(name), limits.NAME)
        if _UNFIT.search(name):
            raise InputError(f"the site's name {name!a:.40} has a control character")
        return sys.intern(name)  # a site keeps hundreds of rows


def check_count(rows: int) -> None:
    if rows > limits.BATCH_ROWS:
        raise TooMany(f"the batch has over {limits.BATCH_ROWS:,} rows, which is the limit; send smaller ones")


def _lines(body: bytes) -> list[bytes]:
    lines = [found[0] for found in islice(_LINE.finditer(body), limits.BATCH_ROWS + 1)]
    check_count(len(lines))
    return lines


def _leaves(item: object, prefix: str, used: set[str]) -> Iterator[tuple[str, object]]:
    """The values that are at none of the `used` paths, each with its own."""
    for key, value in item.items() if isinstance(item, dict) else enumerate(item):  # type: ignore[arg-type]
        if (path := f"{prefix}{key}") in used:
            continue
        yield from _leaves(value, f"{path}.", used) if isinstance(value, dict | list) else [(path, value)]


def _optional(item: object, path: str) -> object:
    return None if (value := find(item, path)) is ABSENT else value


def _bounded(name: str, value: float) -> float:
    if limits.VALUE < abs(value) < math.inf:
        raise InputError(f"{name} is {value:g}, and the limit is {limits.VALUE:g}")
    return value


def _decoded_or_error(line: bytes) -> object:
    try:
        return decode(line)
    except InputError as error:
        return InputError(str(error))
