"""Tables with a row for each day and a column for each time of day, as meters export them."""

import re
from dataclasses import replace

from flockcast.options.layout import Layout, fold
from flockcast.readings.tables.columns import Source, stacked
from flockcast.readings.tables.times import TIME_OF_DAY

FEWEST_COLUMNS = 4
CLOCK = "hour"  # the new column of times of day, by a name that joins a date


def unrolled(source: Source, layout: Layout, notes: list[str]) -> Source:
    """The source with a row for each reading, if it is such a table and the flags do not say otherwise."""
    clocks = [at for at, name in enumerate(source.names) if TIME_OF_DAY.fullmatch(name)]
    has_target = fold(layout.target or "y") in map(fold, source.names)
    if len(clocks) < FEWEST_COLUMNS or layout.wide or has_target:
        return source
    notes.append(f"Read the {len(clocks):,} columns named as times of day as one series; --wide makes each a site.")
    labels = [source.names[at] for at in clocks]
    if re.fullmatch(r"0?0:00(:00)?", labels[-1]):  # intervals named by their ends finish on the next midnight
        labels[-1] = "24:00"
    long = stacked(source, clocks, labels, (CLOCK, layout.target or "y"))
    return replace(long, clock=len(long.names) - 2)
