"""What a regressor knows of its columns' scales."""

import numpy as np

from flockcast.kernels import scaling
from flockcast.storage import Stateful, Tree


class Scaler(Stateful):
    """The kernel's records, held as plain numbers so that they can be stored."""

    saved = ("columns", "totals")

    def __init__(self, inputs: int) -> None:
        self.columns = np.zeros(inputs + 1, scaling.COLUMN).view(float)
        self.totals = np.zeros(1, scaling.TOTALS).view(float)
        self.totals.view(scaling.TOTALS)["damping"] = scaling.DAMPING

    def __call__(self, sequences: np.ndarray, lengths: np.ndarray, labels: np.ndarray) -> scaling.Scaled:
        """Standardise the rows in place, each by the labelled ones before it."""
        columns, totals = self.columns.view(scaling.COLUMN), self.totals.view(scaling.TOTALS)
        return scaling.standardise(columns, totals, sequences, lengths, labels)

    def restore(self, state: Tree) -> None:
        """Kernels check no bounds, and these numbers become indices."""
        super().restore(state)
        witnessed, samples = self.columns.view(scaling.COLUMN)["witnessed"], self.totals.view(scaling.TOTALS)["samples"]
        if not (np.isin(witnessed, range(scaling.WITNESSES + 1)).all() and 0 <= samples[0] < np.inf):
            raise ValueError("its scales do not fit the model")


def from_moments(moments: np.ndarray) -> Tree:
    """The state of a scaler that format 1 kept as counts, means and variances. Its weights met undamped inputs."""
    columns = np.zeros(len(moments), scaling.COLUMN)
    columns["count"], columns["centre"], columns["variance"] = moments.T
    columns["witnessed"] = np.where(columns["count"] < scaling.WITNESSES, 0, scaling.WITNESSES)
    totals = np.zeros(1, scaling.TOTALS)
    totals["samples"] = columns["count"][-1]
    totals["damping"] = 0 if columns["count"].any() else scaling.DAMPING
    return {"columns": columns.view(float), "totals": totals.view(float)}
