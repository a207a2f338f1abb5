"""What a node keeps on disk: a checkpoint of its model, and a journal of the rows since."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flockcast import storage
from flockcast.errors import InputError
from flockcast.models.forecaster import Forecaster
from flockcast.storage import Storable, Tree

STATE, JOURNAL = "node.state", "journal.sqlite"

Entry = tuple[int, list[float]]  # a row's tick, and its reading and covariates


@dataclass
class Checkpoint(Storable):
    kind = "node"

    model: Forecaster
    rows: int  # accepted, ever

    def to_tree(self) -> Tree:
        return {"model": self.model.to_tree(), "rows": self.rows}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(Forecaster.from_tree(tree["model"]), int(tree["rows"]))


class Journal:
    """Rows are numbered from 1, so those that a checkpoint already holds are never replayed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "PRAGMA wal_autocheckpoint = 128;"
                "CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, row BLOB NOT NULL)"
            )
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def after(self, number: int) -> list[Entry]:
        try:
            rows = self._database.execute(
                "SELECT number, row FROM journal WHERE number > ? ORDER BY 1", [number]
            ).fetchall()
            if rows and rows[-1][0] != number + len(rows):
                raise ValueError(f"it does not follow on from {STATE}, which is missing or old")
            return [storage.unpack(row, Entry) for _, row in rows]
        except (sqlite3.Error, ValueError) as error:
            raise self._unusable(error) from None

    def append(self, number: int, entry: Entry) -> None:
        try:
            self._database.execute("INSERT OR REPLACE INTO journal VALUES (?, ?)", [number, storage.pack(entry)])
        except sqlite3.Error as error:
            raise InputError(f"the row was refused, since it cannot be kept in {self.path}: {error}") from None

    def trim(self, number: int) -> None:
        self._database.execute("DELETE FROM journal WHERE number <= ?", [number])

    def close(self) -> None:
        self._database.close()

    def _unusable(self, error: Exception) -> InputError:
        return InputError(f"cannot load {self.path}: {error}. The file was left as it is")
