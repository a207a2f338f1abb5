"""The ensemble's members. docs/members.md shows how to add one."""

from collections.abc import Callable, Sequence

from flockcast.model.design import Design
from flockcast.model.members import (
    autoregression,
    effects,
    events,
    lags,
    multiplicative,
    naive,
    period,
    pretrained,
    signals,
    sparse,
)
from flockcast.model.members.events import flock
from flockcast.model.stage import Column, Stage

Builder = Callable[[Design, Sequence[Column]], Stage | None]

# Each is given the columns before it, which it may read. It returns None where a design has no use for it.
REGISTRY: list[Builder] = [
    effects.member,
    events.stage,  # the members after it learn the readings less their recurring events
    pretrained.on_readings,
    naive.on_readings,
    pretrained.on_effects,
    naive.on_effects,
    multiplicative.member,
    pretrained.on_factors,
    period.member,
    pretrained.on_period,
    lags.member,
    pretrained.on_lags,
    autoregression.member,
    sparse.member,
    flock.member,
    signals.member,
]
