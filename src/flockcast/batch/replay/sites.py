"""Some sites of a replay: their models, and the rows that they have yet to learn."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from flockcast.batch.blocks.lessons import Lessons
from flockcast.batch.replay.stretch import Stretch
from flockcast.model.alerts import Alert
from flockcast.model.driver import threads
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.monitored import take_episodes
from flockcast.model.driver.sites import Sites
from flockcast.model.foundation.questions import Asker, Question
from flockcast.model.monitors.episodes import Episode
from flockcast.model.panels import FORECAST, RUN, Issued, spanned
from flockcast.model.rows import Rows
from flockcast.model.spec import Spec
from flockcast.options.model import Outputs
from flockcast.sharing import Place
from flockcast.storage import Tree
from flockcast.transport.shard import Shard


class Task(NamedTuple):
    """One site's part in a run."""

    rows: Rows  # from its next tick
    mixed: np.ndarray | None = None  # whether a foundation model is to be asked at each


class Drained(NamedTuple):
    stretches: dict[str, Stretch]
    alerts: list[Alert]
    episodes: list[Episode]
    questions: list[tuple[str, int, Question]]  # for a foundation model, each with its site and cutoff


class _Piece(NamedTuple):
    numbers: np.ndarray  # of the sites that it has a run for, among those that were fed
    runs: np.ndarray
    issued: Issued


class Replay:
    """`twins` share nothing, to show what sharing gives. The default trainer needs none: its stack tells."""

    def __init__(self, shard: Shard, twins: Sites | None) -> None:
        self.shard, self.twins = shard, twins
        self.lessons: Lessons | None = None  # where these sites are one block of several
        self.feed({})

    @classmethod
    def new(cls, spec: Spec, outputs: Outputs, compare: bool) -> Self:
        twins = None
        if compare and not spec.design.compiled:
            twins = Sites(resolve(replace(spec.design, horizon=1)), _bands_only(outputs))
        return cls(Shard(Sites(spec, outputs), {}), twins)

    def report(self, outputs: Outputs) -> None:
        """Change what is reported of the forecasts."""
        self.shard.sites.outputs = outputs
        if self.twins:
            self.twins.outputs = _bands_only(outputs)

    def join(self, places: Mapping[str, Place]) -> None:
        for name in self.shard.places.keys() - places.keys():
            self.forget(name)
        new = [name for name in places if name not in self.shard.places]
        self.shard.join(places)
        if self.twins:
            self.twins.add(name for name in new if places[name].neighbours)

    def forget(self, name: str) -> None:
        self.shard.join({other: place for other, place in self.shard.places.items() if other != name})
        if self.twins and name in self.twins.index:
            self.twins.remove(name)

    def copies(self, names: Iterable[str]) -> dict[str, Tree]:
        """For `put_back`. Their arrays are views, so pack them before the sites' next rows."""

        def twin(name: str) -> Tree | None:
            return self.twins.to_tree([name]) if self.twins and name in self.twins.index else None

        spec = self.shard.sites.spec
        return {name: {"spec": spec, "site": self.shard.site_tree(name), "twin": twin(name)} for name in names}

    def put_back(self, name: str, copy: Tree | None) -> None:
        """With no copy, the site begins again."""
        if copy is None:
            places = dict(self.shard.places)
            self.forget(name)
            self.join(places)
            return
        self.shard.restore(name, copy["site"], Spec.saved(copy["spec"]))
        if self.twins and (twin := copy["twin"]):
            self.twins.restore(name, twin["sites"][name], Spec.saved(twin["spec"]))

    def feed(self, tasks: Mapping[str, Task]) -> None:
        self._names, self._pieces = list(tasks), list[_Piece]()
        self._panel = self.shard.sites.lay_out({name: task.rows for name, task in tasks.items()})
        self._mixed = np.zeros(len(self._panel.readings), bool)
        for task, row in zip(tasks.values(), self._panel.runs["row"], strict=True):
            if task.mixed is not None:
                self._mixed[row : row + len(task.mixed)] = task.mixed
        self._asker = Asker(self.shard.sites, tasks) if self._mixed.any() else None
        self._left = self._panel.runs.copy()  # what each site has yet to learn

    def learn(self, through: int) -> None:
        left, sites = self._left, self.shard.sites
        counts = np.minimum(through + 1 - left["tick"], left["count"])
        if not len(numbers := np.flatnonzero(counts > 0)):
            return
        runs = left[numbers]
        runs["count"] = counts[numbers]
        self._pieces.append(_Piece(numbers, runs, sites.observe_panel(self._panel, runs)))
        for field, sign in (("tick", 1), ("row", 1), ("count", -1)):
            left[field][numbers] += sign * runs["count"]

    def exchange(self, round: int) -> None:
        if self.lessons:
            self.lessons.take(round)
        self.shard.exchange(round)
        if self.lessons:
            self.lessons.give()
        self.revise(round)

    def revise(self, round: int) -> None:
        """Make the forecasts from `round` again, now that its sharing is over."""
        if not self._pieces:
            return
        _, runs, issued = self._pieces[-1]
        runs = runs[runs["tick"] + runs["count"] - 1 == round]
        for field in ("tick", "row", "out"):
            runs[field] += runs["count"] - 1
        runs["count"] = 1
        runs = runs[self._panel.asked[runs["row"]]]
        if len(rows := runs["out"].copy()):
            issued.bands[:, rows] = self.shard.sites.forecast_panel(self._panel, runs).bands

    def drain(self, through: int) -> Drained:
        """Hand over the forecasts made so far."""
        self.learn(through)
        pieces, self._pieces = self._pieces, []
        if not pieces:
            return Drained({}, [], [], [])
        numbers, runs, issued = _joined(pieces, self.shard.sites.threads)
        names = [self._names[number] for number in numbers]
        self._compare(names, runs, issued)
        sites, panel, stretches = self.shard.sites, self._panel, {}
        for name, (tick, count, row, out) in zip(names, runs[["tick", "count", "row", "out"]].tolist(), strict=True):
            made = slice(out, out + count)
            stretches[name] = Stretch(
                start=tick,
                bands=issued.bands[:, made],
                readings=panel.readings[row : row + count + sites.plan.horizon],
                censored=panel.censored[row : row + count],
                verdicts=issued.verdicts[made],
                alone=issued.alone[made],
                bounds=issued.bounds[:, made, 1:] if issued.bounds.size else None,
            )
        questions = []
        if self._asker:
            questions = self._asker.questions(names, panel, runs, issued, self._mixed[spanned(runs, "row")])
        return Drained(stretches, sites.take_alerts(), take_episodes(sites), questions)

    def gather(self) -> Self:
        """All the sites, up to date."""
        return self

    def to_tree(self, names: Iterable[str] | None = None) -> Tree:
        """Without the rows, which are the user's to keep."""
        names = list(self.shard.places if names is None else names)
        twins = self.twins and self.twins.to_tree(name for name in names if name in self.twins.index)
        return {"shard": self.shard.to_tree(names), "twins": twins}

    @classmethod
    def from_tree(cls, tree: Tree, spec: Spec | None = None) -> Self:
        return cls(Shard.from_tree(tree["shard"], spec), tree["twins"] and Sites.from_tree(tree["twins"]))

    def _compare(self, names: list[str], runs: np.ndarray, issued: Issued) -> None:
        """Leave in `issued.alone` what each site would have forecast with no neighbours, or NaN."""
        if self.shard.sites.spec.design.compiled:
            linked = np.array([self.shard.places[name].shares for name in names])
            issued.alone[~linked.repeat(runs["count"])] = np.nan
            return
        issued.alone[:] = np.nan
        if self.twins and (twinned := np.array([name in self.twins.index for name in names])).any():
            theirs = runs[twinned]
            theirs["site"] = [self.twins.index[name] for name in names if name in self.twins.index]
            bands = self.twins.observe_panel(self._panel, theirs).bands
            issued.alone[twinned.repeat(runs["count"])] = bands[FORECAST, :, 0]
            self.twins.take_alerts()
            take_episodes(self.twins)


def _bands_only(outputs: Outputs) -> Outputs:
    return Outputs(outputs.level, outputs.quantiles, outputs.minimum, outputs.maximum)


def _joined(pieces: list[_Piece], workers: int) -> _Piece:
    """One run for each site."""
    numbers = np.concatenate([piece.numbers for piece in pieces])
    runs = np.concatenate([piece.runs for piece in pieces], dtype=RUN)
    distinct, first, which = np.unique(numbers, return_index=True, return_inverse=True)
    whole = runs[first]
    whole["count"] = np.bincount(which, runs["count"])
    whole["out"] = whole["count"].cumsum() - whole["count"]

    like, rows = pieces[0].issued, whole["count"].sum()
    joined = Issued(
        bands=np.empty((len(like.bands), rows, like.bands.shape[2])),
        alone=np.empty(rows),
        verdicts=np.empty(rows, like.verdicts.dtype),
        bounds=np.empty((len(like.bounds), rows, like.bounds.shape[2])) if like.bounds.size else like.bounds,
    )

    def copy(_: int, piece: _Piece) -> None:
        of_sites, issued = whole[distinct.searchsorted(piece.numbers)], piece.issued
        places = spanned(piece.runs, "tick") + (of_sites["out"] - of_sites["tick"]).repeat(piece.runs["count"])
        joined.bands[:, places] = issued.bands
        joined.alone[places] = issued.alone
        joined.verdicts[places] = issued.verdicts
        if joined.bounds.size:
            joined.bounds[:, places] = issued.bounds

    threads.share(copy, range(workers), pieces)
    return _Piece(distinct, whole, joined)
