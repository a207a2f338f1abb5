"""Tables with a row for each day and a column for each time of day, as meters export them."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from flockcast.layout import Layout, fold
from flockcast.tables.columns import Fault, Kind, Source
from flockcast.tables.layout import TIME_OF_DAY

FEWEST_COLUMNS = 4
CLOCK = "hour"  # the new column of times of day, by a name that joins a date


def unrolled(source: Source, layout: Layout, notes: list[str]) -> Source:
    """The source with a row for each reading, if it is such a table and the flags do not say otherwise."""
    clocks = [at for at, name in enumerate(source.names) if TIME_OF_DAY.fullmatch(name)]
    has_target = fold(layout.target or "y") in map(fold, source.names)
    if len(clocks) < FEWEST_COLUMNS or layout.wide or has_target:
        return source
    notes.append(f"Read the {len(clocks):,} columns named as times of day as one series; --wide makes each a site.")
    others = [at for at in range(len(source.names)) if at not in clocks]
    labels = [source.names[at] for at in clocks]
    if re.fullmatch(r"0?0:00(:00)?", labels[-1]):  # intervals named by their ends finish on the next midnight
        labels[-1] = "24:00"
    width, clock, target = len(clocks), len(others), len(others) + 1

    def load(kinds: dict[int, Kind]) -> dict[int, pd.Series]:
        wanted = {others[at]: kind for at, kind in kinds.items() if at < clock}
        cells = source.load(wanted | dict.fromkeys(clocks, "value"))
        days = len(cells[clocks[0]])
        columns = {at: cells[others[at]].repeat(width) for at in kinds if at < clock}
        columns[clock] = pd.Series(pd.Categorical(labels)[np.tile(np.arange(width), days)])
        columns[target] = pd.Series(np.column_stack([cells[at].to_numpy(na_value=np.nan) for at in clocks]).ravel())
        return {at: columns[at] for at in kinds}

    def of_readings(fault: Fault) -> Fault:
        return replace(fault, rows=(fault.rows[:, None] * width + np.arange(width)).ravel())

    return replace(
        source,
        names=[*(source.names[at] for at in others), CLOCK, layout.target or "y"],
        first_row=[*(source.first_row[at] for at in others), labels[0], source.first_row[clocks[0]]],
        load=load,
        places=lambda rows: source.places(rows // width),
        malformed=lambda: [of_readings(fault) for fault in source.malformed()],
        clock=clock,
    )
