"""Carrying a saved site over to another spec: one with other features, other weights, or a longer horizon.

Weights and covariances go by their names, and a new feature starts near its prior. Rings go by their ticks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.core.heads import Filters, Heads
from flockcast.core.history import Rings
from flockcast.core.spec import Spec
from flockcast.core.state import Past, State
from flockcast.kernels import kalman
from flockcast.kernels.surprise import OVERLAP
from flockcast.members import pretrained
from flockcast.storage import Tree, arrays
from flockcast.trainers import Learner, Swarm

CAUTION = 0.1  # times a new feature's prior variance: beside weights that have settled, a free one mostly adds noise


class Match(NamedTuple):
    """Where the weights that two heads have in common lie in each."""

    new: np.ndarray
    old: np.ndarray
    size: int  # of the old one

    @classmethod
    def of(cls, new: Sequence[str], old: Sequence[str]) -> "Match":
        places = {name: place for place, name in enumerate(old)}
        kept = [place for place, name in enumerate(new) if name in places]
        return cls(np.array(kept, int), np.array([places[new[place]] for place in kept], int), len(old))


def weight_names(spec: Spec, first: bool) -> list[str]:
    """In the order of `kernels.lstm`."""
    if not first:
        return list(spec.later)
    hidden = spec.design.hidden
    sources = [*(f"input {name}" for name in spec.inputs), *(f"output {unit}" for unit in range(hidden)), "bias"]
    gates = [f"gate {gate} from {source}" for source in sources for gate in range(4 * hidden)]
    return [*gates, *(f"read-out {unit}" for unit in range(hidden)), *spec.first]


def carry(tree: Tree, old: Spec, new: Spec, site: State, learner: Learner | None) -> np.ndarray:
    """Fill a new `site` from its saved tree. Returns the readings that the pre-trained network must hear afresh."""
    saved = tree["arrays"]
    first, later = (Match.of(weight_names(new, first), weight_names(old, first)) for first in (True, False))
    _carry_filters(site.learnt.filters, saved["learnt"]["filters"], first, later)
    if learner:
        _carry_learner(learner, tree["learner"], first)
    if site.shared.log.ticks.size and saved["shared"]["log"]["ticks"].size:
        _carry_filters(site.shared.filters, saved["shared"]["filters"], first, later)
        if old.effects == new.effects and "effects" in saved["shared"]:
            arrays.restore(site.shared, {"effects": saved["shared"]["effects"]})
        site.shared.ages[:] = saved["shared"]["ages"]
        site.shared.since[:] = saved["shared"]["since"]  # the log's samples are of the old features, and are dropped

    steps = old.design.horizon
    tallies = arrays.each(lambda array: array[:, :steps], site.learnt.tallies)
    calibration = site.learnt.calibration
    calibration = calibration._replace(sizes=calibration.sizes[:, :steps], nudges=calibration.nudges[:, :steps])
    arrays.restore(tallies, saved["learnt"]["tallies"])
    site.learnt.tallies.effects[:, steps:] = tallies.effects[:, -1:]  # the effects serve a new step at once
    if old.network == new.network:
        arrays.restore(calibration, saved["learnt"].get("calibration", {}), strict=False)
    arrays.restore(site.learnt, {"spikes": saved["learnt"].get("spikes", {})}, strict=False)

    _carry_past(site.past, saved["past"])
    if old.effects == new.effects and "effects" in saved["learnt"]:
        arrays.restore(site.learnt.effects, saved["learnt"]["effects"])
        _carry_rings(site.past.effects, saved["past"]["effects"], _tick(site.past))
    if new.network and old.network != new.network:
        return _readings(site.past)
    if new.network:
        _carry_network(site.past.direct, saved["past"]["direct"], old)
    if new.network and old.effects and new.effects:
        _carry_network(site.past.remainder, saved["past"]["remainder"], old)
    return np.empty(0)


def _tick(past: Past) -> int:
    return int(past.progress["tick"][0])


def _carry_past(past: Past, saved: Tree) -> None:
    arrays.restore(past, {name: saved[name] for name in ("progress", "clock", "watch") if name in saved})
    rings: Rings = past.rings
    for name in ("target", "phases", "covariates"):
        _carry_rings(getattr(rings, name), saved["rings"][name], _tick(past))
    variances = saved["rings"]["variances"][0]
    growth = _growth(_records(past), rings.variances.shape[1])
    rings.variances[0] = variances[-1] * growth / growth[len(variances) - 1]
    rings.variances[0, : len(variances)] = variances
    if "issued" in saved:  # the nearer steps come first
        arrays.restore(past.issued[:, : saved["issued"]["scale"].shape[1]], saved["issued"])


def _growth(records: np.ndarray, horizon: int) -> np.ndarray:
    """How the variance of a change grows with the step: as the ring shows, and beyond its reach by the same power."""
    levels, steps = records["level"][records["readings"] > 0], np.arange(1, horizon + 1)
    reach = min(len(levels) // 2, horizon)
    shown = np.array([np.mean((levels[step:] - levels[:-step]) ** 2) for step in steps[:reach]])
    if reach < 2 or not shown[0] > 0:
        return steps.astype(float)
    shown = np.maximum(shown / shown[0], 0.1)
    power = np.clip(np.log(shown[-1]) / np.log(reach), 0, 1)
    return np.concatenate([shown, shown[-1] * (steps[reach:] / reach) ** power])


def _carry_rings(ours: object, saved: Tree | np.ndarray, tick: int) -> None:
    """Arrays by site and then by tick, modulo their length, which may have changed."""
    if isinstance(saved, dict):
        for name, part in arrays.parts(ours).items():
            if name in saved:
                _carry_rings(part, saved[name], tick)
        return
    assert isinstance(ours, np.ndarray)
    ticks = tick - np.arange(min(ours.shape[1], saved.shape[1]))
    ours[0, ticks % ours.shape[1]] = saved[0, ticks % saved.shape[1]]


def _carry_network(memory: pretrained.Memory, saved: Tree, old: Spec) -> None:
    short = pretrained.blank(1, old.design.horizon, old.design.seasons)
    arrays.restore(short, saved)
    pretrained.lengthen(short, memory)


def _records(past: Past) -> np.ndarray:
    """Of the target, oldest first."""
    ring = past.rings.target[0]
    return ring[(_tick(past) + np.arange(1 - len(ring), 1)) % len(ring)]


def _readings(past: Past) -> np.ndarray:
    records = _records(past)
    return np.where((records["readings"] > 0) & (records["gap"] == 0), records["last"], np.nan)


def _carry_filters(filters: Filters, saved: Tree, first: Match, later: Match) -> None:
    _carry_heads(filters.first, saved["first"], first)
    _carry_heads(filters.later, saved["later"], later)


def _carry_heads(heads: Heads, saved: Tree, match: Match) -> None:
    if not (count := min(saved["weights"].shape[1], heads.weights.shape[1])):
        return
    weights = heads.weights[0, :count]
    _carry_weights(weights.T, saved["weights"][0, :count].T, match)
    matrices = CAUTION * kalman.unpacked(heads.covariance[0, :count], weights.shape[1])
    old = kalman.unpacked(saved["covariance"][0, :count], match.size)
    matrices[:, match.new[:, None], match.new] = old[:, match.old[:, None], match.old]
    heads.covariance[0, :count] = kalman.packed(matrices)
    overlaps = heads.noise[0, :, OVERLAP].copy()
    heads.noise[0, :count] = saved["noise"][0, :count]
    heads.noise[0, :, OVERLAP] = overlaps
    heads.earlier[0, :count] = weights[:, None]


def _carry_weights(new: np.ndarray, old: np.ndarray, match: Match) -> None:
    """The weights lie along the first axis."""
    new[match.new] = old[match.old]


def _carry_learner(learner: Learner, saved: Tree, match: Match) -> None:
    fresh = learner.state()
    if not isinstance(learner, Swarm):
        _carry_weights(fresh["weights"], saved["weights"], match)
        learner.restore(saved | {"weights": fresh["weights"]})
        return
    particles, size, gates = fresh["particles"], learner.architecture.size, learner.architecture.gates
    added = np.setdiff1d(np.arange(size), match.new)
    particles[added] -= particles[added].mean(axis=1, keepdims=True)  # so that they move no forecast yet
    _carry_weights(particles, saved["particles"], match)
    if len(particles) > size:  # each has the triangle of a covariance, of the weights after the gates
        old_gates = match.size - int((np.sqrt(8 * (len(saved["particles"]) - match.size) + 1) - 1) / 2)
        integrated = match.new >= gates
        new, old = _triangle(match.new[integrated] - gates), _triangle(match.old[integrated] - old_gates)
        particles[size + new] = saved["particles"][match.size + old]
    learner.restore(saved | {"particles": particles})


def _triangle(places: np.ndarray) -> np.ndarray:
    """Where each pair of these lies in a lower triangle that is stored row after row."""
    rows, columns = np.maximum.outer(places, places), np.minimum.outer(places, places)
    return (rows * (rows + 1) // 2 + columns).ravel()
