"""Some sites of a replay: their models, the rows that they have yet to learn, and their scores."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from flockcast.core.blocks import FORECAST, RUN, Issued
from flockcast.core.outputs import Outputs
from flockcast.core.scores import Scores
from flockcast.core.sites import Alert, Rows, Sites
from flockcast.core.spec import Spec, resolve
from flockcast.sharing import Place
from flockcast.storage import Tree
from flockcast.transport.shard import Shard


class Stretch(NamedTuple):
    """Some of a site's forecasts."""

    start: int  # the first cutoff
    bands: np.ndarray
    readings: np.ndarray  # from that cutoff to a horizon past the last


class Drained(NamedTuple):
    stretches: dict[str, Stretch]
    alerts: list[Alert]


class _Piece(NamedTuple):
    numbers: np.ndarray  # of the sites that it has a run for, among those that were fed
    runs: np.ndarray
    issued: Issued


class Replay:
    """`twins` share nothing, to show what sharing gives. The default trainer needs none: its blend tells."""

    def __init__(self, shard: Shard, twins: Sites | None) -> None:
        self.shard, self.twins = shard, twins
        design = shard.sites.spec.design
        self.scores = Scores(design.horizon, design.seasons)
        self.scores.store.add(shard.places)
        self.feed({})

    @classmethod
    def new(cls, spec: Spec, outputs: Outputs, compare: bool) -> Self:
        twins = (
            Sites(resolve(replace(spec.design, horizon=1)), outputs) if compare and not spec.design.compiled else None
        )
        return cls(Shard(Sites(spec, outputs), {}), twins)

    def join(self, places: Mapping[str, Place]) -> None:
        for name in self.shard.places.keys() - places.keys():
            self.forget(name)
        new = [name for name in places if name not in self.shard.places]
        self.shard.join(places)
        self.scores.store.add(places)
        if self.twins:
            self.twins.add(name for name in new if places[name].neighbours)

    def forget(self, name: str) -> None:
        self.shard.join({other: place for other, place in self.shard.places.items() if other != name})
        self.scores.store.remove(name)
        if self.twins and name in self.twins.index:
            self.twins.remove(name)

    def feed(self, rows: Mapping[str, Rows]) -> None:
        """Each site's rows start at its next tick."""
        self._names, self._pieces = list(rows), list[_Piece]()
        self._block = self.shard.sites.lay_out(rows)
        self._left = self._block.runs.copy()  # what each site has yet to learn

    def learn(self, through: int) -> None:
        left, sites = self._left, self.shard.sites
        counts = np.minimum(through + 1 - left["tick"], left["count"])
        if not len(numbers := np.flatnonzero(counts > 0)):
            return
        runs = left[numbers]
        runs["count"] = counts[numbers]
        self._pieces.append(_Piece(numbers, runs, sites.observe_block(self._block, runs)))
        for field, sign in (("tick", 1), ("row", 1), ("count", -1)):
            left[field][numbers] += sign * runs["count"]

    def exchange(self, round: int) -> None:
        self.shard.exchange(round)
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
        if len(rows := runs["out"].copy()):
            issued.bands[:, rows] = self.shard.sites.forecast_block(self._block, runs).bands

    def drain(self, through: int) -> Drained:
        """Score the forecasts made so far, and hand them over."""
        self.learn(through)
        pieces, self._pieces = self._pieces, []
        if not pieces:
            return Drained({}, [])
        numbers, runs, issued = _joined(pieces)
        names = [self._names[number] for number in numbers]
        self._compare(names, runs, issued)
        scored = runs.copy()
        scored["site"] = [self.scores.store.index[name] for name in names]
        self.scores.add_runs(scored, self._block.readings, issued)
        horizon, readings = self.scores.horizon, self._block.readings
        stretches = {
            name: Stretch(tick, issued.bands[:, out : out + count], readings[row : row + count + horizon])
            for name, (_, tick, count, row, _, out) in zip(names, runs.tolist(), strict=True)
        }
        return Drained(stretches, self.shard.sites.take_alerts())

    def gather(self) -> Self:
        """All the sites, up to date."""
        return self

    def to_tree(self, names: Iterable[str] | None = None) -> Tree:
        """Without the rows, which are the user's to keep."""
        names = list(self.shard.places if names is None else names)
        twins = self.twins and self.twins.to_tree(name for name in names if name in self.twins.index)
        scores = {name: self.scores.site_tree(name) for name in names}
        return {"shard": self.shard.to_tree(names), "twins": twins, "scores": scores}

    @classmethod
    def from_tree(cls, tree: Tree, spec: Spec | None = None) -> Self:
        replay = cls(Shard.from_tree(tree["shard"], spec), tree["twins"] and Sites.from_tree(tree["twins"]))
        for name in replay.shard.places:
            replay.scores.restore(name, tree["scores"][name])
        return replay

    def _compare(self, names: list[str], runs: np.ndarray, issued: Issued) -> None:
        """Leave in `issued.alone` what each site would have forecast with no neighbours, or NaN."""
        if self.shard.sites.spec.design.compiled:
            linked = np.array([bool(self.shard.places[name].neighbours) for name in names])
            issued.alone[~linked.repeat(runs["count"])] = np.nan
            return
        issued.alone[:] = np.nan
        if self.twins and (twinned := np.array([name in self.twins.index for name in names])).any():
            theirs = runs[twinned]
            theirs["site"] = [self.twins.index[name] for name in names if name in self.twins.index]
            issued.alone[twinned.repeat(runs["count"])] = self.twins.observe_block(self._block, theirs).bands[
                FORECAST, :, 0
            ]
            self.twins.take_alerts()


def _joined(pieces: list[_Piece]) -> _Piece:
    """One run for each site."""
    numbers = np.concatenate([piece.numbers for piece in pieces])
    runs = np.concatenate([piece.runs for piece in pieces], dtype=RUN)
    order = np.argsort(numbers.repeat(runs["count"]), kind="stable")
    bands, alone, verdicts = zip(*(piece.issued for piece in pieces), strict=True)
    issued = Issued(
        np.concatenate(bands, axis=1).take(order, axis=1), np.concatenate(alone)[order], np.concatenate(verdicts)[order]
    )
    distinct, first, which = np.unique(numbers, return_index=True, return_inverse=True)
    whole = runs[first]
    whole["count"] = np.bincount(which, runs["count"])
    whole["out"] = whole["count"].cumsum() - whole["count"]
    return _Piece(distinct, whole, issued)
