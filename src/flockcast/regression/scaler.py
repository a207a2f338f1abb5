"""What a regressor knows of its columns' scales."""

import numpy as np

from flockcast.kernels import scaling
from flockcast.storage import Stateful, Tree

NEAR = 0.5  # standard deviations between two centres that are alike,
SIMILAR = 2.0  # and the ratio of their standard deviations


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

    @property
    def label_deviation(self) -> float:
        return float(np.sqrt(self.columns.view(scaling.COLUMN)["variance"][-1]))

    def damp(self, power: float) -> None:
        """How strongly inputs that are many or slow are scaled down. Set it before the first row."""
        self.totals.view(scaling.TOTALS)["damping"] = power

    def moments(self) -> np.ndarray:
        """Two rows, of centres and of variances: for each input, for the label, and last for the inputs' energy."""
        columns, (energy,) = self.columns.view(scaling.COLUMN), self.totals.view(scaling.TOTALS)["energy"]
        return np.column_stack([[columns["centre"], columns["variance"]], [energy, energy**2]])

    def approach(self, others: list[np.ndarray]) -> None:
        """Take the mean of these `moments` and its own, in each column of those that are alike.

        Weights that travel must meet the same scales everywhere, but a site with its own units keeps them.
        """
        ours, (samples,) = self.moments(), self.totals.view(scaling.TOTALS)["samples"]
        total, count = ours.copy(), np.ones(ours.shape[1])
        near = max(NEAR, 4 / np.sqrt(max(samples, 1)))  # a mean of few samples is far off by chance
        for theirs in others:
            least, most = np.minimum(ours[1], theirs[1]), np.maximum(ours[1], theirs[1])
            alike = ((ours[0] - theirs[0]) ** 2 < near**2 * least) & (most < SIMILAR**2 * least)
            total += np.where(alike, theirs, 0.0)
            count += alike
        self._set(total / count)

    def adopt(self, moments: np.ndarray) -> None:
        """For a scaler that has had no sample. Its first ones will only adjust these."""
        self._set(moments)
        columns = self.columns.view(scaling.COLUMN)
        columns["count"], columns["witnessed"] = scaling.WITNESSES, scaling.WITNESSES

    def _set(self, moments: np.ndarray) -> None:
        columns = self.columns.view(scaling.COLUMN)
        columns["centre"], columns["variance"] = moments[:, :-1]
        self.totals.view(scaling.TOTALS)["energy"] = moments[0, -1]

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
