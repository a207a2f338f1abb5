"""What the adapters of panels share: the state of `run`, in a temporary folder that lasts as long as its model."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any, Self

import msgspec
import pandas as pd

from flockcast.api.result import run
from flockcast.api.saved import Saved
from flockcast.errors import InputError
from flockcast.model.panels import band_columns
from flockcast.options.layout import plain_spaces
from flockcast.readings.tables.columns import spell
from flockcast.storage import Storable, Tree, temporary_folder


class Fitted(Storable):
    kind = "Fitted"

    def __init__(self) -> None:
        self._folder = temporary_folder(self)
        self._saved: Saved | None = None

    @property
    def saved(self) -> Saved:
        self._saved = self._saved or Saved(self._folder)
        return self._saved

    def learn(self, table: pd.DataFrame, options: Mapping[str, Any]) -> list[str]:
        """Returns the notes. No forecast is made but the latest."""
        learn = self._saved.run if self._saved else run
        return learn(table, state=self._folder, cutoffs="last", score_from="last", **options).notes

    def to_tree(self) -> Tree:
        """Each file has its own version, and is migrated when it is opened."""
        files = (path for path in self._folder.rglob("*") if path.is_file())
        return {path.relative_to(self._folder).as_posix(): path.read_bytes() for path in files}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        fitted = cls()
        for name, data in msgspec.convert(tree, dict[str, bytes]).items():
            path = fitted._folder.joinpath(*PurePosixPath(name).parts).resolve()
            if not path.is_relative_to(fitted._folder.resolve()):
                raise ValueError(f"it names a file outside its own folder, {name!r:.40}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return fitted


def site_names(ids: Iterable[object]) -> list[str]:
    """Of distinct ids, as `run` spells them. A tuple's parts have slashes between."""
    names: dict[str, object] = {}
    for id in ids:
        name = "/".join(plain_spaces(spell(part)) for part in (id if isinstance(id, tuple) else [id]))
        if name in names:
            raise InputError(f"the ids {names[name]!r:.40} and {id!r:.40} would be one site, {name!r:.40}; rename one")
        names[name] = id
    return list(names)


def quantile_column(level: float) -> str:
    return band_columns([level])[-1]
