"""A command's job, from the keywords of a Python call."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from flockcast.batch.job import Job
from flockcast.batch.writing.results import Watcher
from flockcast.options.keywords import check_names, in_keywords
from flockcast.readings.tables.sources import Input

Kind = TypeVar("Kind", bound=Job)


def job_of(kind: type[Kind], table: Input, options: Mapping[str, Any], flags: Collection[str]) -> Kind:
    """Each option is a field of the job, or one of the `flags` of its table and its model."""
    own = {field.name for field in fields(kind)} - {"source", "flags"}
    check_names(options, {*own, *flags})
    given = {name: value for name, value in options.items() if name in own and value is not None}
    given |= {name: Path(given[name]) if given.get(name) else None for name in ("out", "state")}
    return kind(table, {name: value for name, value in options.items() if name not in own}, **given)


class Listener(Watcher):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(in_keywords(text))
