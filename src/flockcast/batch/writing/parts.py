"""Results in Parquet. A file of it cannot be appended to, so a history is a folder of numbered parts."""

import glob
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import pandas as pd

from flockcast import storage
from flockcast.batch.writing import output
from flockcast.batch.writing.history import CHECKED, FileEnd, HistoryFile, naming, sync
from flockcast.readings.tables.columns import connect

PART_ROWS = 1_000_000  # that are gathered in memory for one part
_PART = re.compile(r"part-(\d+)\.parquet")


@dataclass
class Parts(HistoryFile):
    """Its size is the number of its last part, so old parts may be moved away."""

    _waiting: list[pd.DataFrame] = field(default_factory=list, init=False)

    @property
    def size(self) -> int:
        return max(self._numbers(), default=0)

    def mark(self, writer: str | None = None) -> FileEnd:
        return FileEnd(self.path.name, self.size, self._checksum(self.size), writer)

    def holds(self, mark: FileEnd) -> bool:
        return mark.name == self.path.name and mark.checksum == self._checksum(mark.size)

    def has_header(self) -> bool:
        try:
            return output.line(list(_read(self._part(self.size), rows=0))) == self.header
        except duckdb.Error:
            return False

    def frame(self) -> pd.DataFrame:
        return pd.concat([pd.DataFrame(), *(_read(self._part(number)) for number in sorted(self._numbers()))])

    def append(self, blocks: Iterable[pd.DataFrame]) -> None:
        """A frame with no rows is kept only to give an empty history its columns."""
        self._waiting += [frame for frame in blocks if len(frame) or not (self._waiting or self.size)]
        if sum(map(len, self._waiting)) >= PART_ROWS:
            self.sync()

    def sync(self) -> None:
        if not self._waiting:
            return
        frames, self._waiting = [frame for frame in self._waiting if len(frame)] or self._waiting, []
        draft = self.path / ".partial"  # readers pass over a hidden file
        with naming(self.path):
            self.path.mkdir(exist_ok=True)
            draft.write_bytes(b"".join(encoded([pd.concat(frames, ignore_index=True)])))
            sync(draft)
            draft.replace(self._part(self.size + 1))
            storage.flush_folder(self.path)

    def end_line(self) -> None:
        """A part is whole, or it is absent."""

    def cut(self, size: int) -> None:
        self._waiting = []
        for number in sorted(self._numbers(), reverse=True):
            if number > size:
                self._part(number).unlink()
        if self.path.is_dir() and not self.size and not self._has_others():
            shutil.rmtree(self.path)

    def _is_empty(self) -> bool:
        return not self.size and not self._has_others()

    def _copy_to(self, copy: Path) -> None:
        shutil.copytree(self.path, copy)
        for part in copy.iterdir():
            sync(part)

    def _part(self, number: int) -> Path:
        return self.path / f"part-{number:06}.parquet"

    def _numbers(self) -> list[int]:
        return [int(match[1]) for path in self.path.glob("part-*") if (match := _PART.fullmatch(path.name))]

    def _has_others(self) -> bool:
        """Whether there is something here that flockcast did not write."""
        names = (path.name for path in self.path.glob("*"))
        return self.path.is_file() or any(not _PART.fullmatch(name) and name[0] != "." for name in names)

    def _checksum(self, number: int) -> int:
        """A part ends with its columns' least and greatest values, which tell one history from another."""
        if self._has_others() or (number and not self._part(number).exists()):
            return -1
        if not number:
            return 0
        with self._part(number).open("rb") as file:
            file.seek(max(self._part(number).stat().st_size - CHECKED, 0))
            return zlib.crc32(file.read())


def encoded(frames: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """One whole file, in pieces. Text is typed as text even where there is none, so that all the parts agree."""
    with tempfile.TemporaryDirectory(prefix="flockcast-") as folder, connect(folder) as database:
        path = Path(folder, "part")
        try:
            for number, frame in enumerate(frames):
                kinds = frame.dtypes.items()
                cells = [f'"{name}"' + "::varchar" * (kind.kind == "O") + f' as "{name}"' for name, kind in kinds]
                database.register("rows", frame)
                into = "insert into whole" if number else "create table whole as"
                database.execute(f"{into} select {', '.join(cells)} from rows")
            target, zones = (duckdb.ConstantExpression(text) for text in (str(path), _zones(frame)))
            options = f"format parquet, compression zstd, kv_metadata {{pandas: {zones}}}"
            database.execute(f"copy whole to {target} ({options})")
        except duckdb.IOException as error:
            raise OSError(str(error)) from None
        with path.open("rb") as file:
            yield from iter(lambda: file.read(2**24), b"")


def _zones(frame: pd.DataFrame) -> str:
    """Parquet keeps moments in UTC. This is how pandas is told of their local clock."""
    columns = [
        {
            "name": name,
            "field_name": name,
            "pandas_type": "datetimetz",
            "numpy_type": f"datetime64[{kind.unit}]",
            "metadata": {"timezone": re.sub(r"^UTC(?=[-+])", "", str(kind.tz))},
        }
        for name, kind in frame.dtypes.items()
        if isinstance(kind, pd.DatetimeTZDtype)
    ]
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": columns})


def _read(part: Path, rows: int | None = None) -> pd.DataFrame:
    with tempfile.TemporaryDirectory(prefix="flockcast-") as folder, connect(folder) as database:
        relation = database.read_parquet(glob.escape(str(part.resolve())), hive_partitioning=False)
        return (relation if rows is None else relation.limit(rows)).df()
