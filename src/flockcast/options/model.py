"""The model's options. Each is declared here once, with its flag, its check and its default.

A new field is at once a flag of each command, a keyword of `flockcast.run`, and part of what is saved.
"""

import math
from functools import partial
from statistics import NormalDist
from typing import Annotated, Self

import msgspec

from flockcast.errors import InputError, whole
from flockcast.options import checks, limits
from flockcast.options.checks import Limit
from flockcast.options.flags import Flag, check_fields
from flockcast.options.trainers import Trainer

SHAPES = ("ring", "complete", "none")

Edges = list[tuple[str, str]]


class Outputs(msgspec.Struct, frozen=True):
    """What is reported of each forecast. None of it changes what is learnt, so it may change at any time."""

    level: Annotated[
        float, Flag("SHARE", "What the interval should hold.", revisable=True), partial(checks.probability, "level")
    ] = 0.9
    quantiles: Annotated[
        tuple[float, ...], Flag("0.1,0.5,0.9", "Add a column for each.", revisable=True), checks.quantiles
    ] = ()
    minimum: Annotated[
        Limit,
        Flag("X|COL", "The least possible value.", default="0 until a value is negative", revisable=True),
        checks.bound,
    ] = msgspec.field(default=None, name="min")
    maximum: Annotated[Limit, Flag("X|COL", "The greatest possible value.", revisable=True), checks.bound] = (
        msgspec.field(default=None, name="max")
    )
    sum_over: Annotated[
        tuple[int, ...],
        Flag("7,28", "Also forecast the sum of that many steps, with its band.", revisable=True),
        checks.sums,
    ] = ()
    sensitivity: Annotated[
        str, Flag("low|normal|high", "How readily an episode is raised.", revisable=True), checks.sensitivity
    ] = "normal"
    alert_above: Annotated[
        Limit, Flag("X|COL", "Warn while a coming step is likely to be above this.", revisable=True), checks.limit
    ] = None
    alert_below: Annotated[
        Limit, Flag("X|COL", "Warn while a coming step is likely to be below this.", revisable=True), checks.limit
    ] = None
    alert_chance: Annotated[
        float,
        Flag("SHARE", "How likely that must be.", revisable=True),
        partial(checks.probability, "the chance to alert at"),
    ] = 0.5
    foundation: Annotated[
        str | None,
        Flag("amazon/chronos-2", "Mix in a foundation model, by name or folder.", revisable=True),
        checks.foundation,
    ] = None

    def __post_init__(self) -> None:
        check_fields(self)
        least, greatest = self.bounds
        if not least < greatest:
            raise InputError(f"the minimum, {self.minimum}, must be below the maximum, {self.maximum}")
        above, below = self.alert_above, self.alert_below
        if isinstance(above, float) and isinstance(below, float) and below >= above:
            raise InputError(f"the limit to alert below, {below:g}, must be under the one to alert above, {above:g}")

    @property
    def is_bounded(self) -> bool:
        return self.minimum is not None or self.maximum is not None

    @property
    def bounds(self) -> tuple[float, float]:
        """Each is infinite unless it was given as a number."""
        least = self.minimum if isinstance(self.minimum, float) else -math.inf
        return least, self.maximum if isinstance(self.maximum, float) else math.inf

    @property
    def bound_columns(self) -> tuple[str | None, str | None]:
        """The columns that hold the least value and the greatest, where they are not numbers."""
        least, greatest = (bound if isinstance(bound, str) else None for bound in (self.minimum, self.maximum))
        return least, greatest

    def with_bounds(self, known: tuple[str, ...]) -> tuple[str, ...]:
        """A column of bounds is also a known covariate."""
        return tuple(dict.fromkeys([*known, *filter(None, self.bound_columns)]))

    @property
    def limit_columns(self) -> tuple[str | None, str | None]:
        """The columns that hold the upper limit and the lower, where they are not numbers."""
        above, below = (limit if isinstance(limit, str) else None for limit in (self.alert_above, self.alert_below))
        return above, below

    @property
    def deviations(self) -> float:
        """How many standard deviations of a normal error lie between a forecast and an end of its interval."""
        return NormalDist().inv_cdf((1 + self.level) / 2)


class SiteOptions(Outputs, frozen=True, kw_only=True):
    """Also what one site learns. These are the options that a `Forecaster` and the commands have in common."""

    horizon: Annotated[
        int,
        Flag("STEPS", "How far to forecast.", revisable=True),
        partial(whole, "horizon", least=1, most=limits.HORIZON),
    ] = 1
    seasons: Annotated[
        tuple[int, ...] | None,
        Flag("24,168", "Periods in steps, or none.", default="the usual, and one found"),
        checks.seasons,
    ] = None
    holidays: Annotated[str | None, Flag("US-CA", "A country or a region, whose holidays are to count.")] = None
    pretrained: Annotated[
        bool, Flag("", "Use the pre-trained network, not only what is learnt from the rows."), bool
    ] = True
    trainer: Annotated[str | Trainer, Flag("ekf|pf|rbpf|sgd", "How each site learns."), checks.trainer] = "ekf"
    hidden: Annotated[
        int, Flag("N", "LSTM units; 0 leaves the linear path."), partial(whole, "hidden", least=0, most=limits.UNITS)
    ] = 4
    seed: Annotated[int, Flag("N", "One seed gives one result."), partial(whole, "seed", least=0, most=2**62)] = 0
    finds_period: bool = False  # no flag: true once the usual seasons have been filled in for none that were given

    def __post_init__(self) -> None:
        super().__post_init__()
        if (longest := max(self.sum_over, default=0)) > self.horizon:
            raise InputError(
                f"a sum over {longest} steps is longer than the horizon, {self.horizon}; "
                f"raise the horizon to {longest}, or shorten the sum"
            )

    def outputs(self) -> Outputs:
        return Outputs(**{name: getattr(self, name) for name in Outputs.__struct_fields__})

    def with_usual_seasons(self, usual: tuple[int, ...]) -> Self:
        """Unless seasons were given."""
        return self if self.seasons is not None else msgspec.structs.replace(self, seasons=usual, finds_period=True)


class Options(SiteOptions, frozen=True, kw_only=True):
    """Also how the sites share. These are the options of `run`, `init` and `serve`."""

    graph: Annotated[
        str | Edges,
        Flag("ring|complete|none|EDGES.csv", "Who shares with whom.", default="complete where it can be, or ring"),
    ] = "ring"
    interval: Annotated[
        int, Flag("ROWS", "How often beliefs are exchanged."), partial(whole, "--interval", least=1, most=10_000)
    ] = 8
    share: Annotated[
        str,
        Flag("models|signals", "Signals add each site's latest errors, which reveal its readings.", revisable=True),
        checks.share,
    ] = "models"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.quantiles)) < len(self.quantiles):
            raise InputError("--quantiles names a level twice; give each once")

    @property
    def has_groups(self) -> bool:
        """Whether a complete graph is one common part for each group. Signals and other trainers need its edges."""
        return self.graph == "complete" and self.trainer == "ekf" and self.share == "models"

    def with_usual_graph(self) -> Self:
        """For new sites in one process, where no graph was given."""
        complete = msgspec.structs.replace(self, graph="complete")
        return complete if complete.has_groups else msgspec.structs.replace(self, graph="ring")
