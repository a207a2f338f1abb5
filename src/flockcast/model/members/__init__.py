"""The ensemble's members. docs/members.md shows how to add one."""

from collections.abc import Callable, Sequence

from flockcast.model.design import Design
from flockcast.model.members import (
    autoregression,
    effects,
    lags,
    multiplicative,
    naive,
    neighbours,
    period,
    pretrained,
    sparse,
)
from flockcast.model.stage import Column, Stage

Builder = Callable[[Design, Sequence[Column]], Stage | None]

# Each is given the columns before it, which it may read. It returns None where a design has no use for it.
REGISTRY: list[Builder] = [
    effects.member,  # first, since the others learn the readings less its recurring events
    pretrained.on_readings,
    naive.on_readings,
    pretrained.on_effects,
    naive.on_effects,
    multiplicative.member,
    multiplicative.carryover,
    period.member,
    pretrained.on_period,
    lags.member,
    pretrained.on_lags,
    autoregression.member,
    sparse.member,
    neighbours.member,
]
