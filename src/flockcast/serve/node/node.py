"""One live node, less its sockets and pipes: a service with one site, whose rows must come in order."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from flockcast import limits
from flockcast.errors import InputError
from flockcast.serve.engine import answers
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Files, Service
from flockcast.serve.engine.journal import JOURNAL, NotKept
from flockcast.serve.engine.neighbours import Membership
from flockcast.serve.engine.rows import Reader, decode
from flockcast.serve.flock.config import NodeConfig


class Node:
    def __init__(self, folder: Path, config: NodeConfig, reset: bool = False) -> None:
        self.config, files = config, Files(folder, config.name)
        if reset:
            _set_aside([files.of(config.name), *folder.glob(f"{JOURNAL}*")], folder)
        member = Membership(config.place(), is_gateway=False, deadline=config.deadline)
        self.core = Core(config.columns, config.model, config.calendar, member)
        # Times name their rows for good. Mere counts start again with a new disk, so that life needs a new name.
        life = secrets.randbits(60) if reset or not config.columns.time else 0
        self.service = Service(files, self.core, window=0, life=life)
        self._reader = Reader(config.columns, config.calendar, also=["future"])
        self._timeline = self.core.sites[config.name].timeline
        self.core.catch_up(config.name)
        self.core.raised.clear()  # they were told before the restart
        self.service.touch(config.name)
        self.service.save_all()

    @property
    def rows(self) -> int:
        """Accepted, ever."""
        return self._timeline.accepted

    @property
    def awaited(self) -> set[str]:
        """The neighbours that can be reached, and whose signal for the last row has yet to come."""
        neighbours, line = self.core.neighbours, self._timeline
        if line.doubtful or line.cutoff is None:
            return set()
        return set(neighbours.shard.awaited(self.config.name, line.cutoff)) & neighbours.alive

    def answer(self, line: bytes, listen: Callable[[], None] | None = None) -> dict[str, Any]:
        """`listen` is called between learning the row and forecasting from it, to let signals go and come."""
        name, calendar, neighbours = self.config.name, self.config.calendar, self.core.neighbours
        try:
            known = self._accept(line)
        except (ValueError, OverflowError, RecursionError) as error:
            return {"error": str(error), "rows": self.rows}
        self.core.catch_up(name)
        if listen and neighbours.shard.signals:
            listen()
        cutoff, bands = self.core.forecast(name, known=known)
        raised, self.core.raised = self.core.raised, []
        answer: answers.Json = {
            "time": answers.label(calendar, cutoff),
            "forecasts": answers.steps(calendar, cutoff, bands, self.core.models.outputs.quantiles),
            "alerts": [answers.alert(calendar, alert) for alert in raised],
            "rows": self.rows,
            "neighbours": sorted(neighbours.alive),
            "dropped": neighbours.dropped,
        }
        if self.config.model.trainer == "ekf":
            answer["heard"] = self._heard()
        return answer

    def close(self) -> None:
        self.service.touch(self.config.name)  # for what it has adopted since its last row
        self.service.close()

    def _accept(self, line: bytes) -> np.ndarray:
        """Check the line, and keep its row. Returns its future covariates."""
        limits.check("the length of the line", len(line), limits.LINE_BYTES)
        item, latest = decode(line), self._timeline.latest
        row = self._reader.of_node(item, self.config.name, 0 if latest is None else latest + 1)
        future = item.get("future") or []
        if not isinstance(future, list) or not all(isinstance(step, dict) for step in future):
            raise InputError("'future' must be a list with an object for each step")
        known = [self._reader.values(step, self.config.columns.known) for step in future[: self.config.model.horizon]]
        try:
            (fate,) = self.service.submit([row])
        except NotKept as error:
            raise InputError(f"the row was refused, since {error}") from None
        if refusal := answers.refusal(self.config.calendar, row, fate, self._timeline, window=0):
            raise InputError(refusal)
        return np.array(known, float)

    def _heard(self) -> dict[str, int]:
        name, beliefs = self.config.name, self.core.neighbours.shard.beliefs
        marks = beliefs.marks_of(name) if beliefs else {}
        return {other: mark.passed for other, mark in sorted(marks.items())} or {name: self.rows}


def _set_aside(paths: list[Path], folder: Path) -> None:
    """Into a folder of their own, so that a reset by mistake can be undone."""
    aside = folder / "before-reset"
    aside.mkdir(exist_ok=True)
    if found := [path for path in paths if path.exists()]:
        for old in aside.iterdir():
            old.unlink()
    for path in sorted(found, key=lambda path: path.suffix == ".state"):
        path.rename(aside / path.name)
