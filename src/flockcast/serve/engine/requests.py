"""A batch of rows on its way into the sites' timelines. Rows of one request count together, in a known order."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from flockcast.readings.calendar import Calendar
from flockcast.readings.placing import instant_of, second_pass
from flockcast.serve.engine.combining import MOMENT, PARTS, READING, SLOT
from flockcast.serve.engine.rows import Row
from flockcast.serve.engine.timeline import REFUSED, Outcome, Rules, Timeline

log = logging.getLogger(__name__)

Timelines = Callable[[str], Timeline]  # by site


@dataclass
class News:
    """What a batch has changed at one site."""

    earliest: int  # tick
    latest_before: int | None  # where its forecasts started from
    has_reading: bool = False


def admit(
    rows: Sequence[Row], rules: Rules, calendar: Calendar | None, timeline_of: Timelines
) -> tuple[list[Outcome], dict[str, News]]:
    news: dict[str, News] = {}
    if not (calendar and any(row.later for row in rows)):
        return _in_order(rows, rules, timeline_of, news), news
    outcomes, summed = [], bool(rules.step and rules.step.duplicates == "sum")
    for _, own in groupby(rows, lambda row: row.request):
        outcomes += _in_order(_in_their_passes([*own], calendar, timeline_of, summed), rules, timeline_of, news)
    return outcomes, news


def by_sites(rows: Sequence[Row], most: int) -> list[list[int]]:
    """The rows' numbers, in parts of so many sites. No site's rows bear on another's."""
    places: dict[str, int] = {}
    parts: dict[int, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        parts[places.setdefault(row.site, len(places)) // most].append(number)
    return list(parts.values())


def _in_order(rows: Sequence[Row], rules: Rules, timeline_of: Timelines, news: dict[str, News]) -> list[Outcome]:
    rows = numbered(rows) if rules.step and rules.step.duplicates else rows
    outcomes, order = [Outcome.NEW] * len(rows), [(row.tick, row.moment or 0) for row in rows]
    for number in sorted(range(len(rows)), key=order.__getitem__):
        row = rows[number]
        line = timeline_of(row.site)
        own = news.get(row.site) or News(row.tick, line.latest)
        outcome = outcomes[number] = line.admit(row, rules)
        if outcome in REFUSED or outcome is Outcome.REPEATED:
            continue
        if outcome in (Outcome.WENT_BACK, Outcome.EARLY) and len(line.held) == 1 and not line.combining:
            log.warning("the site %.60r has a row ahead of its others, which is held until its time", row.site)
        news[row.site], own.earliest = own, min(own.earliest, row.tick)
        own.has_reading |= row.happened
    return outcomes


def numbered(rows: Sequence[Row]) -> list[Row]:
    """Each reading with its place among those that its request has for one site, time and source."""
    keys = [row.happened and row.request and (row.request, row.site, row.tick, row.moment, row.source) for row in rows]
    counts, seen, found = Counter(keys), Counter[object](), list(rows)
    for number, key in enumerate(keys):
        if key and counts[key] > 1:
            found[number] = replace(rows[number], part=seen[key], parts=counts[key])
            seen[key] += 1
    return found


def _in_their_passes(rows: Sequence[Row], calendar: Calendar, timeline_of: Timelines, summed: bool) -> list[Row]:
    """One request's rows, with each local time that the clocks repeat in the pass that it came from."""
    nights, found = defaultdict(list), list(rows)
    for number, row in enumerate(rows):
        if row.later:
            first = instant_of(calendar, row.tick) + (row.moment or 0)
            shift = instant_of(calendar, row.later[0]) + row.later[1] - first
            nights[row.site, row.source, row.happened, first // (1000 * shift)].append((number, first, shift))
    for (site, *_), night in nights.items():
        numbers, firsts, shifts = zip(*night, strict=True)
        own = [rows[number] for number in numbers]
        earlier = {
            instant_of(calendar, tick) + moment: reading for tick, moment, reading in _near(own[0], timeline_of(site))
        }
        readings = [row.reading if row.happened else row.covariates for row in own]
        for number, row, is_second in zip(
            numbers, own, second_pass(firsts, readings, shifts[0], earlier, summed), strict=True
        ):
            assert row.later
            found[number] = replace(row, tick=row.later[0], moment=row.later[1]) if is_second else row
    return found


def _near(row: Row, line: Timeline) -> Iterator[tuple[int, int, float | None]]:
    """The tick, moment and value of each reading that the row's source has given at about its time."""
    assert row.later
    reach = row.later[0] - row.tick + 2
    for tick in range(row.tick - reach, row.later[0] + reach):
        if line.recent and tick in line.recent.steps:
            records = line.recent.steps[tick].records()
            own = records[records[:, SLOT] == row.source * PARTS]
            yield from ((tick, int(moment), reading) for moment, reading in own[:, [MOMENT, READING]].tolist())
        elif not line.recent and (older := line.reading_at(tick)):
            yield tick, older.moment or 0, older.reading
