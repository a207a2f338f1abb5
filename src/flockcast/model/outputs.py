"""What the options ask of each forecast, as kernels read it."""

from flockcast.model.panels import Wanted
from flockcast.model.stages import calibration
from flockcast.options.model import Outputs


def wanted_by(outputs: Outputs) -> Wanted:
    return Wanted(
        positions=calibration.positions([(1 - outputs.level) / 2, (1 + outputs.level) / 2, *outputs.quantiles]),
        one_sided=float(calibration.positions([outputs.level])[0]),
    )
