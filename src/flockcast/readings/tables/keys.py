"""The unused columns that tell a file's rows of one site and time apart, such as a receipt's number or a till's name.

With them, a later file's row adds to that time, or corrects its own earlier self. Without, it replaces all of them.
"""

import numpy as np
import pandas as pd

from flockcast.readings.tables.cells import factorize
from flockcast.readings.tables.clashes import LEFT_OVER, combined, repeats, unused_columns
from flockcast.readings.tables.headers import Header, Roles
from flockcast.readings.tables.rows import TableRows

SAMPLE = 50_000  # the latest rows among those that share a site and a time
FEWEST = 5  # such rows, which any column may tell apart by chance
RELATED = 0.5  # the correlation with the target above which a column of whole numbers is an amount, such as revenue
_FRACTION = r"[^\w.,]*[\d ']*[.,]\d+\W*"


def find_keys(rows: TableRows, roles: Roles) -> tuple[str, ...]:
    """The fewest that leave next to no two rows alike, or else none."""
    places = combined(rows.site, pd.factorize(rows.times)[0])
    shared = np.flatnonzero(np.bincount(places)[places] > 1)
    if len(shared) < FEWEST or not (unused := unused_columns(rows, roles)):
        return ()
    shared = shared[np.argsort(rows.counts[shared], kind="stable")[-SAMPLE:]]
    cells = rows.source.load(dict.fromkeys(unused, "label"))
    key, target = pd.factorize(places[shared])[0], rows.values[rows.source.names[roles.targets[0]]][shared]
    spelt = {at: factorize(cells[at].iloc[rows.origin[shared]]) for at in unused}
    codes = {at: own for at, (own, texts) in spelt.items() if not _is_amount(own, texts, target, key)}

    chosen: list[str] = []
    allowed = LEFT_OVER * repeats(key)
    while codes and repeats(key) > allowed:
        best = min(codes, key=lambda at: repeats(combined(key, codes[at])))
        finer = combined(key, codes.pop(best))
        if repeats(finer) == repeats(key):
            break
        key, chosen = finer, [*chosen, rows.source.names[best]]
    return tuple(chosen) if repeats(key) <= allowed else ()


def read_keys(rows: TableRows, names: tuple[str, ...], is_first: bool) -> np.ndarray | None:
    """A number for each row's keys, if the file has them."""
    columns = Header(rows.source.names)
    if not all(name in columns for name in names):
        return None
    positions = [columns.find("duplicates", name) for name in names]
    cells, hashes = rows.source.load(dict.fromkeys(positions, "label")), np.zeros(len(rows), np.uint64)
    for at in positions:
        codes, texts = factorize(cells[at].iloc[rows.origin])
        if not is_first and _numbers_the_rows(codes, texts, rows):
            return None
        hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(texts.to_numpy())[codes]
    return (hashes >> 32).astype(float)


def _is_amount(codes: np.ndarray, texts: pd.Index, target: np.ndarray, places: np.ndarray) -> bool:
    """One that is corrected with the target would make the row seem another."""
    if texts.str.fullmatch(_FRACTION).any():
        return True
    pairs = pd.DataFrame({"column": pd.to_numeric(texts, errors="coerce").to_numpy(float)[codes], "target": target})
    ranks = pairs.groupby(places).rank()
    within = ranks - ranks.groupby(places).transform("mean")
    return bool(abs(within.corr().to_numpy()[0, 1]) > RELATED)


def _numbers_the_rows(codes: np.ndarray, texts: pd.Index, rows: TableRows) -> bool:
    """Such a column starts again in each file, so it says nothing of an earlier one's rows."""
    ends = [texts[codes[0]], texts[codes[-1]]]
    positions = rows.source.positions(rows.origin[[0, -1]])
    return any(ends == list(map(str, positions + first)) for first in (0, 1))
