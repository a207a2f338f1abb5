"""What the trainers' kernels learn from."""

from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    """A block of samples, one to a row. A NaN label marks a mere question; an infinite one, a row to skip."""

    sequences: np.ndarray  # (rows, longest, inputs), for the LSTM
    lengths: np.ndarray  # (rows,)
    linear: np.ndarray  # (rows, outputs, features), for the linear path
    labels: np.ndarray  # (rows, outputs)
    times: np.ndarray  # (rows,); only the protocols read them

    def take(self, rows: slice | np.ndarray) -> "Samples":
        return Samples(*[field[rows] for field in self])

    def then(self, later: "Samples") -> "Samples":
        longest = max(self.sequences.shape[1], later.sequences.shape[1])
        return Samples(*map(np.concatenate, zip(self._padded(longest), later._padded(longest), strict=True)))

    def unlabelled(self) -> "Samples":
        return self._replace(labels=np.full(self.labels.shape, np.nan))

    def check(self) -> None:
        """For samples from a file: the kernels check no bounds."""
        kinds, longest = "".join(field.dtype.char for field in self), self.sequences.shape[1]
        fits = all(len(field) == len(self.times) for field in self) and kinds.replace("q", "l") == "dlddl"
        if not fits or ((self.lengths < 0) | (self.lengths > longest)).any():
            raise ValueError("its log of samples does not fit the model")

    def _padded(self, longest: int) -> "Samples":
        extra = longest - self.sequences.shape[1]
        return self._replace(sequences=np.pad(self.sequences, ((0, 0), (0, extra), (0, 0)))) if extra else self
