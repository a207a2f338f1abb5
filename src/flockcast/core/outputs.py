"""What is reported of a model's forecasts. None of it changes what is learnt."""

import msgspec
import numpy as np

from flockcast.core import calibration
from flockcast.core.blocks import Wanted


class Outputs(msgspec.Struct, frozen=True):
    """What is reported of each forecast. It may change at any time."""

    level: float = 0.9
    quantiles: tuple[float, ...] = ()
    minimum: float | None = None
    maximum: float | None = None

    def wanted(self) -> Wanted:
        return Wanted(
            positions=calibration.positions([(1 - self.level) / 2, (1 + self.level) / 2, *self.quantiles]),
            one_sided=float(calibration.positions([self.level])[0]),
            minimum=-np.inf if self.minimum is None else float(self.minimum),
            maximum=np.inf if self.maximum is None else float(self.maximum),
        )
