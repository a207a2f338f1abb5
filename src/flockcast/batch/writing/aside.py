"""set-aside.csv: the rows of the input that were not used."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from flockcast.batch.writing import output
from flockcast.batch.writing.parts import Parts


@dataclass(frozen=True)
class AsideRows:
    rows: pd.DataFrame  # of text

    def __len__(self) -> int:
        return len(self.rows)

    def frame(self) -> pd.DataFrame:
        return self.rows

    def lines(self) -> Iterator[bytes]:
        return map(output.line, self.rows.to_numpy().tolist())

    def not_in(self, listed: Path) -> Self:
        """Less the rows that are listed already, from an export that overlapped this one."""
        if not listed.exists():
            return self
        if listed.suffix == ".parquet":
            return self._without(Parts(listed, b"").frame().to_numpy(), self.rows.to_numpy())
        with listed.open(encoding="utf-8", errors="replace", newline="") as file:
            return self._without(csv.reader(file), csv.reader(line.decode() for line in self.lines()))

    def _without(self, old: Iterable[Sequence[str]], own: Iterable[Sequence[str]]) -> Self:
        """`where` differs from file to file. Without a time, a row that looks the same may be another."""
        known = {tuple(row[1:]) for row in old}
        return type(self)(self.rows[[not time or (site, time, *rest) not in known for _, site, time, *rest in own]])
