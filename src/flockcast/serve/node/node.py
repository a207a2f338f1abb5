"""One live node, less its sockets and pipes: a service with one site, whose rows must come in order."""

import secrets
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from flockcast.errors import InputError
from flockcast.model import foundation
from flockcast.model.driver.monitored import sum_bands
from flockcast.model.monitors.episodes import Episode, record
from flockcast.options import limits
from flockcast.serve.engine import answers
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.files import Files
from flockcast.serve.engine.journal import JOURNAL, NotKept
from flockcast.serve.engine.neighbours import Membership
from flockcast.serve.engine.parsing import Reader, decode
from flockcast.serve.flock.config import NodeConfig
from flockcast.transport.webhook import Webhook


class Node:
    def __init__(self, folder: Path, config: NodeConfig, reset: bool = False, webhook: Webhook | None = None) -> None:
        self.config, files = config, Files(folder, config.name)
        if reset:
            set_aside(folder, config.name)
        member = Membership(config.place(), is_gateway=False, deadline=config.deadline)
        self.core = Core(config.columns, config.model, config.calendar, member)
        self.neighbours = self.core.neighbours
        self._webhook, self._episodes = webhook, list[Episode]()  # those that no answer has had yet
        self.core.episodes.listener = self._announce
        # Rows with no times are counted from 0 again on a new disk. A random life tells the new ones from the old.
        life = secrets.randbits(60) if reset or not config.columns.time else 0
        self.service = Service(files, self.core, window=0, life=life)
        self._reader = Reader(config.columns, config.calendar, also=["future"], limits=config.model.limit_columns)
        self._timeline = self.core.sites[config.name].timeline
        self.core.catch_up(config.name)
        self.core.raised.clear()  # they were told before the restart
        self._episodes.clear()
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

    def answer(self, line: bytes, listen: Callable[[], None] | None = None) -> answers.Json:
        """`listen` is called between learning the row and forecasting from it, to let signals go and come."""
        name, calendar, neighbours = self.config.name, self.config.calendar, self.core.neighbours
        try:
            known = self._accept(line)
        except (ValueError, OverflowError, RecursionError) as error:
            return {"error": str(error), "rows": self.rows}
        self.core.catch_up(name)
        if listen and neighbours.shard.signals:
            listen()
        inputs, options = self.core.inputs(name, known), self.config.model
        cutoff, bands = inputs.cutoff, foundation.forecast(inputs.models, inputs.key, inputs.known)
        raised, self.core.raised = self.core.raised, []
        episodes, self._episodes = self._episodes, []
        answer: answers.Json = {
            "time": answers.label(calendar, cutoff),
            "forecasts": answers.steps(calendar, cutoff, bands, options.quantiles),
            "alerts": [answers.alert(calendar, alert) for alert in raised],
            "episodes": [record(episode, calendar) for episode in episodes],
            "rows": self.rows,
            "neighbours": sorted(neighbours.alive),
            "dropped": neighbours.dropped,
        }
        if options.sum_over:
            sums = sum_bands(inputs.models, inputs.key, inputs.known, bands)
            answer["sums"] = answers.sums(options.sum_over, sums, options.quantiles)
        if options.trainer == "ekf":
            answer["heard"] = self._heard()
        return answer

    def save_some(self) -> None:
        self.service.save_some()

    def close(self) -> None:
        self.service.touch(self.config.name)  # for what it has adopted since its last row
        self.service.close()

    def _announce(self, episodes: list[Episode]) -> None:
        self._episodes += episodes
        if self._webhook:
            self._webhook.post(episodes, self.config.calendar)

    def _accept(self, line: bytes) -> np.ndarray:
        """Check the line, and keep its row. Returns its future covariates."""
        limits.check("the length of the line", len(line), limits.LINE_BYTES)
        item, latest = decode(line), self._timeline.latest
        row = self._reader.of_node(item, self.config.name, 0 if latest is None else latest + 1)
        assert isinstance(item, dict)  # or the reader would have refused it
        future = item.get("future") or []
        if not isinstance(future, list) or not all(isinstance(step, dict) for step in future):
            raise InputError("'future' must be a list with an object for each step")
        known = [self._reader.values(step, self.config.columns.known) for step in future[: self.config.model.horizon]]
        try:
            (outcome,) = self.service.submit([row])
        except NotKept as error:
            raise InputError(f"the row was refused, since {error}") from None
        if refusal := answers.refusal(self.config.calendar, row, outcome, self._timeline, window=0):
            raise InputError(refusal)
        return np.array(known, float)

    def _heard(self) -> dict[str, int]:
        name, beliefs = self.config.name, self.core.neighbours.shard.beliefs
        marks = beliefs.marks_of(name) if beliefs else {}
        return {other: mark.passed for other, mark in sorted(marks.items())} or {name: self.rows}


def set_aside(folder: Path, name: str) -> None:
    """Move a node's checkpoint and journal into a new folder, so that a reset by mistake can be undone."""
    paths = [Files(folder, name).of(name), *folder.glob(f"{JOURNAL}*")]
    if not (found := [path for path in paths if path.exists()]):
        return
    names = (f"before-reset-{number}" if number > 1 else "before-reset" for number in count(1))
    aside = next(folder / name for name in names if not (folder / name).exists())
    aside.mkdir()
    for path in sorted(found, key=lambda path: path.suffix == ".state"):
        path.rename(aside / path.name)
