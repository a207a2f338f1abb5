"""What is reported of a model's forecasts. None of it changes what is learnt."""

import msgspec
import numpy as np

from flockcast.model.blocks import Wanted
from flockcast.model.stages import calibration

SENSITIVITIES = ("low", "normal", "high")

Limit = float | str | None  # a number, or the name of the column that has it


class Outputs(msgspec.Struct, frozen=True):
    """What is reported of each forecast. It may change at any time."""

    level: float = 0.9
    quantiles: tuple[float, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    sum_over: tuple[int, ...] = ()  # in rising order
    sensitivity: str = "normal"
    alert_above: Limit = None
    alert_below: Limit = None
    alert_chance: float = 0.5
    foundation: str | None = None

    @property
    def limit_columns(self) -> tuple[str | None, str | None]:
        """The columns that hold the upper limit and the lower, where they are not numbers."""
        above, below = (limit if isinstance(limit, str) else None for limit in (self.alert_above, self.alert_below))
        return above, below

    @property
    def deviations(self) -> float:
        """How many standard deviations of a normal error lie between a forecast and an end of its interval."""
        return float(calibration.normal([(1 + self.level) / 2])[0])

    def wanted(self) -> Wanted:
        return Wanted(
            positions=calibration.positions([(1 - self.level) / 2, (1 + self.level) / 2, *self.quantiles]),
            one_sided=float(calibration.positions([self.level])[0]),
            minimum=-np.inf if self.minimum is None else float(self.minimum),
            maximum=np.inf if self.maximum is None else float(self.maximum),
        )
