"""Series whose course follows from what they are: running totals, and things that catch on and die away."""

import numpy as np
from numpy.random import Generator

from pretrain.processes import Plan, between, chance, cycles, regimes, shocks, wander


def running_total(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """A meter, a counter or a store. It may be reset by a timetable, by accident, or when it is full."""
    rate = wander(rng, length, between(rng, 5, 2000)) * between(rng, 0.002, 0.5)
    if chance(rng, 0.6):
        rate += cycles(rng, plan._replace(seasons=plan.seasons[: rng.integers(1, 3)]), length, 1.2)
    noise = shocks(rng, length) * between(rng, 0.01, 1)
    use = np.exp(rate) * (np.exp(noise) if chance(rng, 0.7) else 1 + noise)
    total = np.cumsum(use)

    kind, resets, left = rng.random(), np.zeros(length, bool), np.zeros(length)
    if kind < 0.15 and plan.seasons:
        resets[rng.integers(plan.seasons[0]) :: plan.seasons[0]] = True
    elif kind < 0.45:
        resets = rng.random(length) < between(rng, 1, 6) / max(length, 100)
    elif kind < 0.65:
        capacity = np.abs(use).mean() * between(rng, 20, 600)
        resets = np.diff(total // capacity, prepend=0) > 0
        left = capacity * rng.random(length) * rng.random()
    start = np.maximum.accumulate(np.where(resets, np.arange(length), 0))
    values = total - (total - use - left)[start]
    if chance(rng, 0.6):
        values += np.abs(use).mean() * between(rng, 10, 1e5) * (start == 0 if 0.15 < kind < 0.45 else 1)
    return values.max() * 1.1 - values if chance(rng, 0.1) else values


def life_cycle(rng: Generator, plan: Plan, length: int) -> np.ndarray:
    """A product, a technology or an epidemic: it grows by a steady factor, levels off, and may then decline."""
    time, logarithm = np.arange(length), np.zeros(length)
    pace = min(between(rng, 1, 25) / length, 0.4)
    if chance(rng, 0.45):
        middle = length * rng.uniform(0, 1.3)
        if chance(rng, 0.7):
            logarithm -= np.logaddexp(0, pace * (middle - time))  # Verhulst
        else:
            logarithm -= np.exp(np.minimum(pace * (middle - time) / 2, 2.0))  # Gompertz
    if not logarithm.any() or chance(rng, 0.25):
        turn, softness = length * rng.uniform(-0.1, 0.85), between(rng, 0.1, length / 10)
        logarithm -= min(between(rng, 0.7, 12) / length, 0.3) * softness * np.logaddexp(0, (time - turn) / softness)
    unrest = between(rng, 0.004, 0.25)
    logarithm += wander(rng, length, between(rng, 3, 100)) * unrest * between(rng, 0.03, 3)
    if chance(rng, 0.4):
        logarithm += np.cumsum(regimes(rng, length, between(rng, 8, 100))) * pace * between(rng, 0.02, 0.6)
    if chance(rng, 0.4):
        logarithm += cycles(rng, plan, length, 0.4)
    values = np.exp(np.maximum(logarithm - logarithm.max(), -12) + shocks(rng, length) * unrest)
    return rng.poisson(values * between(rng, 20, 1e5)) * 1.0 if chance(rng, 0.3) else values
