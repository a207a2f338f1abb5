"""Carrying a saved autoregression over to other features, or to a longer horizon.

Weights and covariances go by their names, and a new feature starts near its prior. Rings go by their ticks.
"""

import numpy as np

from flockcast.kernels import filters, kalman
from flockcast.kernels.filters import Filters
from flockcast.kernels.surprise import OVERLAP
from flockcast.model.bands import bands
from flockcast.model.design import Design
from flockcast.model.members.autoregression.state import Steps
from flockcast.model.members.autoregression.statistics import Rings
from flockcast.model.stage import Match, Names, Own, SavedStage
from flockcast.storage import Tree, arrays
from flockcast.trainers import Learner, Swarm

CAUTION = 0.1  # times a new feature's prior variance: beside weights that have settled, a free one mostly adds noise


def first_step(hidden: int, new: Names, old: Names) -> Match:
    """The weights are in the order of `kernels.lstm`."""

    def weights(names: Names) -> list[str]:
        sources = [
            *(f"input {name}" for name in names["inputs"]),
            *(f"output {unit}" for unit in range(hidden)),
            "bias",
        ]
        gates = [f"gate {gate} from {source}" for source in sources for gate in range(4 * hidden)]
        return [*gates, *(f"read-out {unit}" for unit in range(hidden)), *names["first"]]

    return Match.of(weights(new), weights(old))


def carry_filters(ours: Steps, saved: Tree, hidden: int, names: Names, old: Names) -> None:
    shapes = (len(names["inputs"]), hidden), (len(old["inputs"]), hidden)
    _carry_filters(ours.first, saved["first"], first_step(hidden, names, old), *shapes)
    _carry_filters(ours.later, saved["later"], Match.of(names["later"], old["later"]), (0, 0), (0, 0))


def carry_rings(site: Own, saved: SavedStage, design: Design) -> None:
    rings = Rings(*site.past)
    for name in ("target", "trail", "phases", "shorter_phases", "covariates"):
        arrays.carry_ring(getattr(rings, name), saved.past[name], saved.tick)
    known = saved.past["variances"][0, saved.tick % saved.past["variances"].shape[1]]
    records = rings.trail[0, (saved.tick + np.arange(1 - rings.trail.shape[1], 1)) % rings.trail.shape[1]]
    growth = _growth(records, design.horizon)[bands(design.horizon)["middle"] - 1]
    rings.variances[0] = known[-1] * growth / growth[len(known) - 1]
    rings.variances[0, :, : len(known)] = known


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


def _carry_filters(
    ours: Filters, saved: Tree, match: Match, shape: tuple[int, int], old_shape: tuple[int, int]
) -> None:
    """A shape is the LSTM's inputs and units. A new band starts from its prior."""
    slots = slice(min(ours.weights.shape[1], saved["weights"].shape[1]))
    if not slots.stop:
        return
    ours = Filters(*(array[:, slots] for array in ours))
    weights = ours.weights[0]
    _carry_weights(weights.T, saved["weights"][0, slots].T, match)

    order, decoupled = filters.order(weights.shape[1], *shape)
    was_decoupled = kalman.decoupled_in(saved["covariance"], match.size)
    rows = order.argsort()[match.new]
    old_rows = filters.order(match.size, *old_shape)[0].argsort()[match.old] if was_decoupled else match.old
    matrices = CAUTION * kalman.unpacked(ours.covariance[0], weights.shape[1])
    old = kalman.unpacked(saved["covariance"][0, slots], match.size)
    matrices[:, rows[:, None], rows] = old[:, old_rows[:, None], old_rows]
    ours.covariance[0] = kalman.packed(matrices, decoupled)
    overlaps = ours.noise[0, :, OVERLAP].copy()
    ours.noise[0] = saved["noise"][0, slots]
    ours.noise[0, :, OVERLAP] = overlaps
    ours.earlier[0] = weights[:, None]


def _carry_weights(new: np.ndarray, old: np.ndarray, match: Match) -> None:
    """The weights lie along the first axis."""
    new[match.new] = old[match.old]


def carry_learner(learner: Learner, saved: Tree, match: Match) -> None:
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
