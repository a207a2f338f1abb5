"""The two voices that come before the heads: the pre-trained network on the readings, and the effects of what is known,
with the same network on what they leave.

What the network says at a cutoff is kept until the reading comes. The effects are not, as they depend on the future
covariates that happened to be given; they are made again from the true ones.
"""

from typing import NamedTuple

import numpy as np

from flockcast.core.calibration import LEVELS, MASS, NORMAL
from flockcast.core.history import History, bridged, step_scale, target_at
from flockcast.core.state import Past, Plan
from flockcast.kernels.compiler import allocating, helper, inline
from flockcast.kernels.records import Record
from flockcast.members import effects, pretrained

_MEAN_ERROR = float(MASS @ np.abs(NORMAL))  # of a standard normal distribution
REMAINDER_SHARE = 0.5  # of the quantiles' shape, where the effects have all the blend


class Room(NamedTuple):
    network: np.ndarray
    effects: effects.Work
    direct: np.ndarray  # by step: the network's forecast, and then its quantiles
    remainder: np.ndarray
    effect: effects.ByStep


@allocating
def room(plan: Plan) -> Room:
    return Room(
        network=pretrained.workspace(plan.horizon),
        effects=effects.workspace(plan.terms),
        direct=np.empty((plan.horizon, 1 + len(LEVELS))),
        remainder=np.empty((plan.horizon, 1 + len(LEVELS))),
        effect=effects.ByStep(np.full(plan.horizon, np.nan), np.full(plan.horizon, np.nan)),
    )


@inline
def issue_at(issued: np.ndarray, cutoff: int, step: int) -> Record:
    """Step h has a ring of h records, so each is read for its label just before it is written again."""
    return issued[step * (step - 1) // 2 + cutoff % step]


@helper
def listen(plan: Plan, past: Past, room: Room, site: int, clock: int, reading: float, remainder: float) -> None:
    """The network counts by the site's clock, so it hears a gap where that jumps, and nothing where it repeats."""
    progress = past.progress[site]
    for tick in range(max(progress.heard + 1, clock - 1000), clock + 1):
        now = tick == clock
        pretrained.record(plan.network, past.direct, site, plan.seasons, reading if now else np.nan, room.network)
        if plan.has_effects:
            pretrained.record(
                plan.network, past.remainder, site, plan.seasons, remainder if now else np.nan, room.network
            )
    progress.heard = max(progress.heard, clock)


@inline
def forget(past: Past, site: int, clock: int) -> None:
    pretrained.forget(past.direct, site)
    pretrained.forget(past.remainder, site)
    past.progress[site].heard = clock - 1


@helper
def speak(plan: Plan, past: Past, room: Room, site: int) -> None:
    pretrained.forecast(plan.network, past.direct, site, plan.seasons, room.network, room.direct)
    if plan.has_effects:
        pretrained.forecast(plan.network, past.remainder, site, plan.seasons, room.network, room.remainder)


@inline
def issue_spoken(issue: Record, direct: np.ndarray, remainder: np.ndarray, share: float) -> None:
    """Keep one step of what was spoken. The effects have `share` of the blend."""
    issue.direct = direct[0]
    issue.remainder = remainder[0]
    share *= REMAINDER_SHARE
    width = 0.0
    for level in range(len(LEVELS)):
        width += MASS[level] * abs(_distance(direct, remainder, share, level))
    issue.width = width
    for level in range(len(LEVELS)):
        issue.shape[level] = _distance(direct, remainder, share, level) / width if width > 0 else 0.0


@inline
def issue_unspoken(issue: Record, history: History, tick: int, step: int) -> None:
    """With no network, things stay as they are, give or take a normal error."""
    now, scale = target_at(history, tick), step_scale(history, step)
    issue.direct = bridged(now)
    issue.remainder = now.remainder
    # In a gap the last reading is older than the step, but it cannot be further off than two unrelated values are.
    deviation = min(scale * np.sqrt(1 + now.gap / step), max(np.sqrt(2 * now.spread), scale))
    issue.width = _MEAN_ERROR * (deviation if scale else abs(now.last) / (1 + now.readings) ** 2)
    for level in range(len(LEVELS)):
        issue.shape[level] = NORMAL[level] / _MEAN_ERROR


@inline
def _distance(direct: np.ndarray, remainder: np.ndarray, share: float, level: int) -> float:
    return (1 - share) * (direct[1 + level] - direct[0]) + share * (remainder[1 + level] - remainder[0])
