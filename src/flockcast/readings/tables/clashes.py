"""Why two rows give one site two values at one time, and which flag mends that."""

import re

import numpy as np
import pandas as pd

from flockcast.options.layout import Layout
from flockcast.readings.calendar import Calendar
from flockcast.readings.coverage import is_irregular
from flockcast.readings.tables.cells import factorize
from flockcast.readings.tables.headers import Roles, is_date
from flockcast.readings.tables.rows import TableRows
from flockcast.readings.tables.times import COMMON_ZONES, TIME_OF_DAY

CANDIDATES = 40  # unused columns that are looked at
WIDESPREAD = 0.2  # the share of rows that repeat a time, above which a column must be missing from the key
LEFT_OVER = 0.02  # and the share that may still do so with it, such as those of the night when the clocks go back
_ISSUE = re.compile(r"issue|vintage|as.?of|run|init|publish", re.IGNORECASE)


def cure(rows: TableRows, roles: Roles, ticks: np.ndarray, row: int, layout: Layout, calendar: Calendar) -> str:
    """The end of the message about a clash in `row`."""
    key = combined(rows.site, pd.factorize(ticks)[0])
    if issued := _column_of_issues(rows, roles, key, layout):
        return (
            f"if {issued!r} is when each forecast of the --known columns was issued, "
            f"give --known-file with this table, and --issued {issued!r}"
        )
    if telling := _telling_columns(rows, roles, key, layout):
        return telling
    time, merge = rows.times[row], "--duplicates mean"
    if _come_on_change(rows, row):
        return (
            f"the rows come at no regular pace, so if each reading stands until the next, give {merge} --fill last; "
            f"if they are samples, give {merge}; for transactions, give --duplicates sum"
        )
    if calendar.unit == "elapsed" and not calendar.zone:
        zone = next((zone for zone in COMMON_ZONES if time.tz_localize(zone, "NaT", "shift_forward") is pd.NaT), None)
        if zone and repeats(key) < WIDESPREAD:
            return f"if the clocks went back, give the zone, as in --timezone {zone}; if not, give {merge}"
        merge += ", or --timezone if the clocks went back"
    if calendar.unit != "number":
        merge += ", or a shorter step with --every"
    if not layout.site and not layout.wide:
        merge += ", or --site if there are several sites"
    return f"remove one, or give {merge}; for transactions, give --duplicates sum"


def _come_on_change(rows: TableRows, row: int) -> bool:
    """Whether this row's site has one row at each of its times, and no usual interval between them."""
    intervals = np.diff(np.sort(rows.counts[rows.site == rows.site[row]]))
    return bool(intervals.all()) and is_irregular(intervals)


def _column_of_issues(rows: TableRows, roles: Roles, key: np.ndarray, layout: Layout) -> str | None:
    """An unused column of times that tells apart rows which have one reading, and differ in a known covariate."""
    differing = {name for name, values in rows.values.items() if pd.Series(values).groupby(key).nunique().max() > 1}
    if not differing <= set(layout.known):
        return None
    names, first = rows.source.names, rows.source.first_row
    for at in unused_columns(rows, roles):
        if is_date(first[at]) or _ISSUE.search(names[at]):
            codes, _ = factorize(rows.source.load({at: "label"})[at].iloc[rows.origin])
            if repeats(combined(key, codes)) <= min(LEFT_OVER, repeats(key) / 2):
                return names[at]
    return None


def unused_columns(rows: TableRows, roles: Roles) -> list[int]:
    used = {*roles.time, *roles.site, *roles.targets, *roles.covariates.values()}
    return [at for at, name in enumerate(rows.source.names) if name and at not in used][:CANDIDATES]


def _telling_columns(rows: TableRows, roles: Roles, by_tick: np.ndarray, layout: Layout) -> str | None:
    """Advice that names the unused columns which tell the rows apart: a time of day, or further parts of the site."""
    names, unused = rows.source.names, unused_columns(rows, roles)
    if not unused:
        return None
    # Several readings to a step have times of their own, and no column could part their ticks.
    key = combined(rows.site, pd.factorize(rows.times)[0])
    if repeats(key) < WIDESPREAD:
        key = by_tick
    if repeats(key) < WIDESPREAD:
        return None
    cells = rows.source.load(dict.fromkeys(unused, "label"))
    spelt = {at: factorize(cells[at].iloc[rows.origin]) for at in unused}
    clocks = [at for at, (_, texts) in spelt.items() if all(TIME_OF_DAY.fullmatch(text) for text in texts if text)]

    def merit(at: int) -> tuple[bool, bool, int]:
        """The first time of day; then words before numbers, and few before many."""
        texts = spelt[at][1]
        if at in clocks:
            return False, False, at
        return True, not any(re.search(r"[^\W\d_]", text) for text in texts), len(texts)

    chosen: list[int] = []
    for at in sorted(unused, key=merit):
        codes, texts = spelt[at]
        if at not in clocks and len(texts) - 1 > len(rows) / 2:  # a measurement or a row number
            continue
        if repeats(finer := combined(key, codes)) < repeats(key) - LEFT_OVER:
            key = finer
            chosen.append(at)
    times, sites = [at for at in chosen if at in clocks][:1], [at for at in chosen if at not in clocks]
    if repeats(key) > LEFT_OVER or (sites and layout.wide):
        return None
    flags = [
        f"--{flag} {','.join(names[at] for at in (*before, *added))!r}"
        for flag, before, added in (("time", roles.time, times), ("site", roles.site, sites))
        if added
    ]
    return f"{' and '.join(repr(names[at]) for at in (*times, *sites))} can tell them apart, so give {' '.join(flags)}"


def combined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A key: one number for each distinct pair of codes."""
    return pd.factorize(one * (other.max() + 1) + other)[0]


def repeats(key: np.ndarray) -> float:
    """The share of rows whose key an earlier row has."""
    return float(1 - (key.max() + 1) / len(key))
