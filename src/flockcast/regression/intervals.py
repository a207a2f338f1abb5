"""From a site's predictions to intervals, by its latest errors on sequences that had not been learnt.

An error's size often depends on the prediction: remaining life is known best near its end. So the errors are put in
bins by their predictions, and each bin has quantiles of its own (Mondrian conformal prediction).
"""

from typing import NamedTuple

import numpy as np

from flockcast.storage import Stateful, Tree

KEPT = 4096  # errors. Of fewer than twice this, the later half count
BINS, BIN_SIZE = 10, 75  # the most bins, and the fewest errors in one of several
SEQUENCES = 20  # that each of several bins must draw on, or else half of all: one sequence's errors are much alike
PILE = 0.02  # the share of labels that makes their largest or least value a bound, as a cap on remaining life is
PREDICTION, LABEL = range(2)
CENTRE, BELOW, ABOVE = range(3)


class Bands(NamedTuple):
    prediction: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Intervals(Stateful):
    saved = ("count", "pairs", "sequences", "bins", "bounds", "reaching")

    def __init__(self, level: float) -> None:
        self.level = level
        self.count = 0
        self.pairs = np.zeros((KEPT, 2))  # a ring, by PREDICTION and LABEL
        self.sequences = np.arange(KEPT)  # a number for the sequence of each pair
        self.bins = np.zeros((3, BINS))  # by CENTRE, BELOW and ABOVE. The last bin in use fills the rest
        self.bounds = np.array([-np.inf, np.inf])
        self.reaching = self.bounds.copy()  # the predictions beyond which an interval reaches each bound

    def restore(self, state: Tree) -> None:
        """Format 3 did not tell the sequences apart."""
        super().restore({"sequences": self.sequences} | state)

    def around(self, predictions: np.ndarray) -> Bands:
        centres, below, above = self.bins
        inside = predictions.clip(*self.bounds)
        lower, upper = (inside + np.interp(inside, centres, offsets) for offsets in (below, above))
        lower[inside <= self.reaching[0]], upper[inside >= self.reaching[1]] = self.bounds
        return Bands(inside, np.minimum(lower, inside).clip(*self.bounds), np.maximum(upper, inside).clip(*self.bounds))

    def learn(
        self, predictions: np.ndarray, unseen: np.ndarray, labels: np.ndarray, sequences: np.ndarray
    ) -> list[Bands]:
        """Bands for each row of `predictions`. Each example's come from the errors of `unseen` before it."""
        bands, start = np.empty((3, *predictions.shape)), 0
        while start < len(labels):
            stride = min(max(2 ** self.count.bit_length() // 32, 1), 256)  # fits grow rarer as errors gather
            part = slice(start, min(start + stride - self.count % stride, len(labels)))
            bands[..., part] = self.around(predictions[:, part])
            places = (self.count + np.arange(part.stop - start)) % KEPT
            self.pairs[places] = np.column_stack([unseen[part], labels[part]])
            self.sequences[places] = sequences[part]
            self.count, start = self.count + len(places), part.stop
            if self.count % stride == 0:
                self.fit()
        return [Bands(*row) for row in bands.swapaxes(0, 1)]

    def fit(self) -> None:
        if not self.count:
            return
        labels = self.pairs[: self.count, LABEL]
        low, high = labels.min(), labels.max()
        is_floor, is_cap = ((labels == end).sum() >= max(PILE * len(labels), 8) for end in (low, high))
        self.bounds[:] = low if is_floor else 0.0 if low >= 0 else -np.inf, high if is_cap else np.inf

        recent = np.arange(max(self.count // 2, self.count - KEPT), self.count) % KEPT
        recent = recent[self.pairs[recent, PREDICTION].argsort(kind="stable")]
        predictions, labels = self.pairs[recent, PREDICTION].clip(*self.bounds), self.pairs[recent, LABEL]
        # An interval that stops just short of a bound would miss all the labels that are piled up there.
        at_floor, at_cap = predictions[is_floor & (labels == low)], predictions[is_cap & (labels == high)]
        self.reaching[0] = np.quantile(at_floor, self.level) if len(at_floor) else -np.inf
        self.reaching[1] = np.quantile(at_cap, 1 - self.level) if len(at_cap) else np.inf
        errors = labels - predictions
        for number, part in enumerate(_binned(self.sequences[recent])):
            self.bins[:, number:] = np.array([np.median(predictions[part]), *self._ends(errors[part])])[:, None]

    def _ends(self, errors: np.ndarray) -> tuple[float, float]:
        tail = (1 - self.level) / 2
        if (len(errors) + 1) * tail < 1:  # too few to show that quantile
            widest = np.abs(errors).max()
            return -widest, widest
        below, above = np.quantile(errors, [tail, 1 - tail], method="weibull")
        return below, above


def _binned(sequences: np.ndarray) -> list[np.ndarray]:
    """The places of the errors in each bin."""
    enough = min(SEQUENCES, len(np.unique(sequences)) / 2)
    for count in range(min(max(len(sequences) // BIN_SIZE, 1), BINS), 0, -1):
        parts = np.array_split(np.arange(len(sequences)), count)
        if np.median([len(np.unique(sequences[part])) for part in parts]) >= enough:
            break
    return parts
