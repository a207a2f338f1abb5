"""set-aside.csv: the rows of the input that were not used."""

import csv
from pathlib import Path

import pandas as pd

from flockcast.batch import output


def lines(set_aside: pd.DataFrame, listed: Path | None) -> list[bytes]:
    """Less the rows that are in the file `listed` already, from an export that overlapped this one."""
    made = [output.line(row) for row in set_aside.fillna("").astype(str).to_numpy().tolist()]
    if not (listed and listed.exists()):
        return made
    with listed.open(encoding="utf-8", errors="replace", newline="") as file:
        known = {tuple(row[1:]) for row in csv.reader(file)}  # not `where`, which differs from file to file
    rows = csv.reader(line.decode() for line in made)
    # Without a time, a row that looks the same may be another.
    return [
        line
        for line, (_, site, time, *rest) in zip(made, rows, strict=True)
        if not time or (site, time, *rest) not in known
    ]
