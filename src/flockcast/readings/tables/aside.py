"""Rows that cannot be used: they stop the run, or are set aside and listed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.readings.tables.columns import Fault, Source, spell
from flockcast.readings.tables.headers import SITE_JOINER, Roles

COLUMNS = ["where", "site", "time", "value", "reason"]


@dataclass
class Sieve:
    """The cells of the columns in use, and the rows of them that have been set aside so far."""

    source: Source
    roles: Roles
    cells: Mapping[int, pd.Series]
    wide: bool
    skip: bool  # whether bad rows are set aside
    _taken: list[pd.DataFrame] = field(default_factory=list)

    @property
    def used(self) -> bool:
        return bool(self._taken)

    def refuse(self, fault: Fault) -> None:
        """Stop, unless the user has asked for bad rows to be set aside."""
        if self.skip or not len(fault.rows):
            return self.set_aside(fault)
        count, total = len(fault.rows), len(self.cells[self.roles.targets[0]])
        message = self.source.where(int(fault.rows[0])) + fault.problem
        if count == 1:
            message += ", or give --skip-bad-rows to set it aside"
        elif count <= total / 2 and not fault.habit:
            message += f", or give --skip-bad-rows to set these {count:,} rows aside"
        raise InputError(message)

    def set_aside(self, fault: Fault) -> None:
        if not len(fault.rows):
            return
        rows, roles = fault.rows, self.roles
        columns: dict[str, list[str] | str] = {"site": "", "time": self._spelt(roles.time, rows), "value": ""}
        if not self.wide:
            columns["site"] = self._spelt(roles.site, rows, SITE_JOINER) or "all"
            columns["value"] = self._spelt(roles.targets, rows)
        elif fault.column in roles.targets:
            columns["site"] = self.source.names[fault.column]
            columns["value"] = self._spelt([fault.column], rows)
        columns["reason"] = fault.reason
        self._taken.append(pd.DataFrame(columns, index=fault.rows))

    def listed(self) -> pd.DataFrame:
        """What was set aside, in the order of the file. A row with two faults is listed for the first."""
        if not self._taken:
            return pd.DataFrame(columns=COLUMNS)
        taken = pd.concat(self._taken).rename_axis("row").reset_index()
        taken = taken.drop_duplicates(["row", "site"]).sort_values("row", kind="stable", ignore_index=True)
        return taken.assign(where=self.source.places(taken["row"].to_numpy()))[COLUMNS]

    def _spelt(self, columns: list[int], rows: np.ndarray, joiner: str = " ") -> list[str] | str:
        parts = [["" if pd.isna(cell) else spell(cell) for cell in self.cells[at].iloc[rows]] for at in columns]
        return [joiner.join(cells).strip() for cells in zip(*parts, strict=True)] or ""


def describe(listed: pd.DataFrame) -> list[str]:
    """A note, if anything was set aside."""
    if listed.empty:
        return []
    first = listed.iloc[0]
    when = f" ({first['time']!r:.40})" if first["time"] else ""
    count = "1 row," if len(listed) == 1 else f"{len(listed):,} rows, the first"
    return [f"Set aside {count} at {first['where']}{when}: {first['reason']}."]
