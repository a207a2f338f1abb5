"""One live node, less its sockets and threads: lines and letters come in, answers and letters go out."""

import logging
import secrets
import sqlite3
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flockcast import limits, storage
from flockcast.errors import InputError, PeerError
from flockcast.live.config import NodeConfig
from flockcast.live.journal import JOURNAL, STATE, Checkpoint, Entry, Journal
from flockcast.live.lines import Lines
from flockcast.models.forecaster import Forecaster, Row
from flockcast.sharing import Beliefs, Protocol
from flockcast.sharing.messages import Mail
from flockcast.sharing.post import Letter, ask, deliver, unseal

CHECKPOINT = 256  # rows
log = logging.getLogger(__name__)


class Node:
    def __init__(self, folder: Path, config: NodeConfig) -> None:
        self.config, self._path = config, folder / STATE
        self.alive: frozenset[str] = frozenset()
        self.dropped = 0
        self.outbox: list[Letter] = []
        self._deadlines: deque[tuple[float, int]] = deque(maxlen=64)
        self._unshared: int | None = None  # the tick of a row whose round is still to be opened

        # Times name their rows for good. Mere counts start again with a new disk, so that life needs a new name.
        life = 0 if config.columns.time else secrets.randbits(60)
        self.model, self.rows = config.model.model(config.columns, config.calendar, config.place(life)), 0
        if self._path.exists():
            saved = Checkpoint.load(self._path)
            if _identity(saved.model) != _identity(self.model):
                raise InputError(f"{self._path} does not hold the model of node.toml; undo the edit, or move it away")
            self.model, self.rows = saved.model, saved.rows
            self.model.join(config.place(saved.model.place.life))
        self._lines, self._journal = Lines(config.columns, self.model), Journal(folder / JOURNAL)
        for entry in self._journal.after(self.rows):
            self._learn(entry)
        self.checkpoint()

    def answer(self, line: bytes) -> dict[str, Any]:
        try:
            entry, future = self._lines.parse(line)
            self._journal.append(self.rows + 1, entry)
        except InputError as error:
            return {"error": str(error), "rows": self.rows}
        self._learn(entry)
        self._unshared = tick = entry[0]
        calendar, ticks = self.config.calendar, range(tick, tick + self.config.model.horizon + 1)
        time, *times = calendar.labels(ticks).tolist() if calendar else ticks
        bands = zip(times, *(band.tolist() for band in self.model.forecast(future)), strict=True)
        forecasts = [
            {"time": when, "step": step, "forecast": mean, "lower": lower, "upper": upper}
            for step, (when, mean, lower, upper) in enumerate(bands, 1)
        ]
        answer = {
            "time": time,
            "forecasts": forecasts,
            "rows": self.rows,
            "neighbours": sorted(self.alive),
            "dropped": self.dropped,
        }
        if self.config.model.trainer == "ekf":
            answer["heard"] = self._heard()
        return answer

    def work(self, now: float) -> None:
        """What can wait until a row has been answered. `now` is in seconds, on any steady clock."""
        if (tick := self._unshared) is not None:
            self._unshared = None
            self._ask(lambda lane: lane.open(tick))
            self._deadlines.append((now + self.config.deadline, tick))
            if self.rows % CHECKPOINT == 0:
                self.checkpoint()
        while self._deadlines and self._deadlines[0][0] <= now:
            self._ask(lambda lane: lane.expire(self._deadlines[0][1]))
            self._deadlines.popleft()

    def meet(self, alive: frozenset[str]) -> None:
        for name in sorted(alive ^ self.alive):
            log.info("the neighbour %s is %s", name, "here" if name in alive else "gone")
        self.alive = alive
        self._ask(lambda lane: lane.meet(alive))

    def receive(self, messages: list[tuple[str, bytes | None]]) -> None:
        letters = []
        for sender, data in messages:
            try:
                if data is None:
                    raise PeerError("it is too large for this model")
                letters.append(unseal(data, sender, self.model.lanes))
            except PeerError as error:
                self.dropped += 1
                if self.dropped <= 100 or self.dropped % 1000 == 0:  # a broken neighbour must not fill the disk
                    log.warning("dropped a message from %s: %.200s (%d so far)", sender, error, self.dropped)
        self.outbox += deliver(self.model.lanes, letters)

    def checkpoint(self) -> None:
        try:
            Checkpoint(self.model, self.rows).save(self._path)
            self._journal.trim(self.rows)
        except (OSError, sqlite3.Error) as error:
            log.error("no checkpoint was made, so the journal keeps its rows: %s", error)

    def close(self) -> None:
        self.checkpoint()
        self._journal.close()

    def _heard(self) -> dict[str, int]:
        lane = self.model.lanes[0]
        if isinstance(lane, Beliefs) and lane.marks.by_node:
            return {name: mark.passed for name, mark in sorted(lane.marks.by_node.items())}
        return {self.config.name: self.rows}

    def _learn(self, entry: Entry) -> None:
        self.model.absorb(Row(self.model.shape.covariates, entry[1], entry[0]))
        self.rows += 1

    def _ask(self, action: Callable[[Protocol], Mail]) -> None:
        self.outbox += ask(self.model.lanes, action)


def _identity(model: Forecaster) -> tuple[Any, ...]:
    return model.settings, model.shape, model.place and model.place.name


def largest_message(model: Forecaster) -> int:
    """In bytes. A belief is as large as a learner, and the particles that meet at a hub may be several times that."""
    size = max(len(storage.pack((lane.own if isinstance(lane, Protocol) else lane).state())) for lane in model.lanes)
    limits.check("the size of a message in bytes", size, limits.MESSAGE_BYTES)
    return min(8 * size + 65_536, limits.MESSAGE_BYTES + 65_536)
