"""A live node that regresses, less its sockets and pipes. An example is in the journal before it is learnt."""

import logging
import secrets
import sqlite3
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast import storage
from flockcast.errors import InputError
from flockcast.regression.intervals import Bands, Intervals
from flockcast.regression.lines import Example, read_example
from flockcast.regression.network import NO_FOLD, Course, Network, combined, held_out
from flockcast.regression.peers import Peers
from flockcast.serve.engine.files import Files
from flockcast.serve.engine.journal import Journal, NotKept
from flockcast.serve.flock.config import FlockConfig, NodeConfig
from flockcast.serve.node.node import set_aside
from flockcast.sharing import Place
from flockcast.storage import Storable, Tree
from flockcast.trainers.base import key

CHECKPOINT = 256  # examples in the journal before one is due
log = logging.getLogger(__name__)


class RegressionCheckpoint(Storable):
    kind = "RegressingNode"

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def to_tree(self) -> Tree:
        return self.tree

    @classmethod
    def from_tree(cls, tree: Tree) -> "RegressionCheckpoint":
        return cls(tree)


class RegressingNode:
    def __init__(self, folder: Path, config: NodeConfig) -> None:
        assert config.regression
        options, regression = config.model, config.regression
        self._inputs, self._target = regression.inputs, config.columns.target
        self._path, self._journal = Files(folder, config.name).of(config.name), Journal(folder)
        saved = RegressionCheckpoint.load(self._path).tree if self._path.exists() else None
        # Its rounds are counts, which start again with a new disk. A random life tells the new ones from the old.
        self._life = saved["life"] if saved else secrets.randbits(60)
        place = replace(config.place(), life=self._life)
        self._networks = [
            Network(options, regression, len(self._inputs), number, place) for number in range(regression.networks)
        ]
        self._intervals = Intervals(options.level)
        self._fingerprint = str(key(options.trainer, options.hidden, options.seed, msgspec.to_builtins(regression)))
        if saved:
            self._restore(saved)
        self.neighbours = Peers(
            place, self._networks, self._fingerprint, config.deadline, saved["round"] if saved else 0
        )
        self._recover(saved["number"] if saved else 0)

    @property
    def rows(self) -> int:
        """Labelled examples, ever."""
        return self._intervals.count

    @property
    def awaited(self) -> bool:
        return self.neighbours.walking

    def answer(self, line: bytes, listen: Callable[[], None] | None = None) -> dict[str, object]:
        """`listen` is called once the example is learnt, to let its particles walk."""
        try:
            example = read_example(line, self._inputs, self._target)
            if example.y is not None:
                self._journal.append(storage.pack(example))
        except NotKept as error:
            return {"error": f"the example was refused, since {error}", "rows": self.rows}
        except (ValueError, OverflowError, RecursionError) as error:
            return {"error": str(error), "rows": self.rows}
        bands = self._predict_and_learn(example)
        if listen:
            listen()
        return {name: None if np.isnan(value) else float(value) for name, (value,) in bands._asdict().items()} | {
            "rows": self.rows,
            "heard": self.neighbours.heard(self.rows),
            "neighbours": sorted(self.neighbours.alive),
            "dropped": self.neighbours.dropped,
        }

    def save_some(self) -> None:
        if self._journal.last >= self._due:
            self._save(self._trim)

    def close(self) -> None:
        self._save(lambda: self._journal.clear({}))
        self._journal.close()

    def _predict_and_learn(self, example: Example) -> Bands:
        counts = np.array([[network.count] for network in self._networks])
        spread = self._networks[0].scaler.label_deviation
        if example.y is None:
            predictions = [network.predict([example.x]) for network in self._networks]
            return self._around(combined(np.array(predictions), counts), spread)
        label, round = np.array([example.y]), np.array([self.neighbours.round + 1])
        count = len(self._networks)
        fold = NO_FOLD if example.sequence is None or count == 1 else example.sequence % count  # so no name is kept
        is_held_out = np.arange(count)[:, None] == fold
        courses = [Course([example.x], label, round, ~held, held | (fold == NO_FOLD)) for held in is_held_out]
        made = np.array([network.learn(course) for network, course in zip(self._networks, courses, strict=True)])
        bands = self._around(combined(made, counts), spread)
        self.neighbours.open(self.neighbours.round + 1)
        _, unseen = held_out(made, counts, np.array([fold]))
        self._intervals.learn(unseen[None], unseen, label, np.array([example.sequence or self.rows]))
        return bands

    def _around(self, prediction: np.ndarray, spread: float) -> Bands:
        """With no error of its own yet, a node goes by the `spread` of its neighbours' labels, if they have told it."""
        if self.rows:
            return self._intervals.around(prediction)
        prediction = np.where(spread, prediction, np.nan)
        reach = NormalDist().inv_cdf((1 + self._intervals.level) / 2) * spread
        return Bands(prediction, prediction - reach, prediction + reach)

    def _restore(self, saved: Tree) -> None:
        if saved["fingerprint"] != self._fingerprint:
            raise InputError(f"{self._path} does not hold the model of node.toml; undo the edit, or give --reset")
        try:
            for network, state in zip(self._networks, saved["networks"], strict=True):
                network.restore(state)
            self._intervals.restore(saved["intervals"])
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"cannot load {self._path}: {error}. The file was left as it is") from None

    def _recover(self, held: int) -> None:
        """Learn the journal's examples past number `held`. Nothing is written until all are found sound."""
        for number, data in self._journal.entries():
            if self._journal.first > held + 1:
                raise self._journal.not_following(self._path)
            try:
                example = storage.unpack(data, Example)
            except ValueError as error:
                raise self._journal.unusable(error) from None
            if example.x.shape[1:] != (len(self._inputs),):
                raise self._journal.unusable("it holds examples with other inputs")
            if number > held:
                self._predict_and_learn(example)
        self.neighbours.outbox.clear()
        self._journal.open(held)
        self._save(self._trim)

    def _trim(self) -> None:
        self._journal.trim(self._journal.last, {})

    def _save(self, shorten_journal: Callable[[], None]) -> None:
        tree = {
            "fingerprint": self._fingerprint,
            "life": self._life,
            "number": self._journal.last,
            "round": self.neighbours.round,
            "networks": [network.state() for network in self._networks],
            "intervals": self._intervals.state(),
        }
        self._due = self._journal.last + CHECKPOINT
        try:
            RegressionCheckpoint(tree).save(self._path)
            if not self._journal.is_being_copied:
                shorten_journal()
        except (OSError, sqlite3.Error) as error:
            log.error("the journal keeps its examples: %s", error)


def regressing_node(folder: Path, config: NodeConfig, reset: bool, webhook: object) -> RegressingNode:
    """It raises no episodes, so it has no use for a webhook."""
    if reset:
        set_aside(folder, config.name)
    return RegressingNode(folder, config)


def check_size(flock: FlockConfig, place: Place) -> None:
    """A network that is too large refuses to be made."""
    if flock.regression:
        Network(flock.model, flock.regression, len(flock.regression.inputs), 0, place)
