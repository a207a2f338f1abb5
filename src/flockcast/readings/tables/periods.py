"""Tables with a row for each site and a column for each period, as statistics offices publish them."""

import re

import msgspec
import numpy as np
import pandas as pd

from flockcast.options.layout import Layout, fold
from flockcast.readings.tables.cells import factorize
from flockcast.readings.tables.columns import Source, stacked
from flockcast.readings.tables.headers import names_a_time

FEWEST_COLUMNS = 4
_YEAR = r"(1[89]|2[01])\d\d"
_PERIOD = re.compile(
    rf"({_YEAR}([-/ .]?[QMW]?\d\d?([-/.]\d\d?( 00:00:00)?)?| [a-z]{{3,9}})?"  # 1995, 1995Q1, 1995-01-31, 1995 Jan
    rf"|(Q[1-4]|[a-z]{{3,9}}|\d\d?)[-/ .]{_YEAR}"  # Q1 1995, Jan 1995, 01/1995
    r"|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)"  # 1/22/20
    r"( \[YR\d{4}\])?",  # as the World Bank adds
    re.IGNORECASE,
)


def by_period(source: Source, layout: Layout, notes: list[str]) -> tuple[Source, Layout]:
    """The source with a row for each reading, if it is such a table and the flags do not say otherwise."""
    periods = [at for at, name in enumerate(source.names) if _PERIOD.fullmatch(name)]
    others = [at for at, name in enumerate(source.names) if name and at not in periods]
    names = {fold(source.names[at]) for at in others}
    fewest = 1 if layout.memory and layout.time == "period" else FEWEST_COLUMNS  # a later night may bring only one
    has_target = fold(layout.target or "y") in map(fold, source.names)
    has_time = fold(layout.time) in names if layout.time else any(map(names_a_time, names))
    if len(periods) < fewest or layout.wide or has_target or has_time:
        return source, layout

    labels = [source.names[at].partition(" [")[0] for at in periods]
    time, site = layout.time or "period", layout.site or _naming_columns(source, others)
    notes.append(
        f"Read the {len(periods):,} columns named as periods as times, and each row as a site"
        + (f", named by {site!r}; --site chooses another column." if site and not layout.site else ".")
    )
    long = stacked(source, periods, labels, (time, layout.target or "y"))
    return long, msgspec.structs.replace(layout, time=time, site=site)


def _naming_columns(source: Source, others: list[int]) -> str | None:
    """The first column that tells the rows apart; or else the first few that do so together."""
    if not others:
        return None
    cells = source.load(dict.fromkeys(others, "label"))
    spelt = {at: factorize(cells[at]) for at in others}
    # A footnote under the table has only its first cell.
    filled = np.sum([(texts != "")[codes] for codes, texts in spelt.values()], axis=0)
    codes = pd.DataFrame({at: codes for at, (codes, _) in spelt.items()})[filled > (len(others) > 1)]
    varying = [at for at in others if codes[at].nunique() > 1] or others
    choices = [*([at] for at in varying), *(varying[:count] for count in range(2, len(varying) + 1))]
    chosen = next((choice for choice in choices if not codes.duplicated(choice).any()), varying[:1])
    return ",".join(source.names[at] for at in chosen)
