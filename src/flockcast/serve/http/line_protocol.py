"""InfluxDB's line protocol, as Telegraf sends it. A point's tags and fields are the keys of a row."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from line_protocol_parser import LineFormatError, parse_line

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.serve.engine.parsing import MEASUREMENT, Reader, check_count
from flockcast.serve.engine.times import Instant

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
# A point ends at a newline that is not within a field's quoted text. Quotes in its measurement and tags are plain.
_POINT = re.compile(rb'(?=[^\n])(?:[^ \n\\]++|\\[^\n]?)*+(?:[^\n=]++|="(?:[^"\\]++|\\.)*+"|=)*+', re.DOTALL)


class Points(NamedTuple):
    items: list[dict[str, object] | InputError]
    lines: list[int]  # where each begins, from 1
    ignored: int  # points with none of the gateway's fields


def read(body: bytes, precision: str, reader: Reader) -> Points:
    """A point with no timestamp is at the time of its arrival."""
    columns, is_dated = reader.columns, reader.calendar is not None and reader.calendar.unit != "number"
    items: list[dict[str, object] | InputError] = []
    lines, ignored = [], 0
    for count, (line, point) in enumerate(_points(body), 1):
        check_count(count)
        if point is None:
            continue
        if isinstance(point, InputError):
            items.append(point)
        elif point["fields"].keys().isdisjoint((columns.target, *columns.known, *columns.past)):
            ignored += 1
            continue
        else:
            if (time := point["time"]) is None:
                time = reader.arrivals.next()
            elif is_dated:
                time = Instant(time * NANOSECONDS[precision] // 1000)
            keys = {MEASUREMENT: point["measurement"], columns.target: None}
            items.append(keys | point["tags"] | point["fields"] | {columns.time: time})
        lines.append(line)
    return Points(items, lines, ignored)


def _points(body: bytes) -> Iterator[tuple[int, dict | InputError | None]]:
    """Each with the number of its line."""
    position, line = 0, 1
    for found in _POINT.finditer(body):
        line, position = line + body.count(b"\n", position, found.start()), found.start()
        if isinstance(point := _parsed(found[0]), dict) or b"\n" not in found[0]:
            yield line, point
        else:  # a stray quote must not cost the lines after it
            yield from enumerate(map(_parsed, io.BytesIO(found[0])), line)


def _parsed(text: bytes) -> dict | InputError | None:
    """None for a comment or a blank line."""
    if not (text := text.strip()) or text.startswith(b"#"):
        return None
    try:
        limits.check("the length of the line", len(text), limits.LINE_BYTES)
        point: dict = parse_line(text.decode())
    except (LineFormatError, ValueError) as error:
        return InputError(f"it is not line protocol: {str(error).rstrip('.'):.100}")
    return point
