"""A regressor's front end: inputs and labels standardised by the rows before them.

A wild value is clipped before it reaches the moments. Among the first rows nothing is known to clip it by, so each
column also keeps its first distinct values as witnesses, and starts afresh from them if they belie its moments.
"""

from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import helper, inline, kernel
from flockcast.kernels.lstm import pool
from flockcast.options.limits import VALUE

LARGEST = 8.0  # standard deviations
YOUNG = 16  # samples. So few leave the weights free to bend to one clipped value, and they do not bend back
WITNESSES = 32
FENCE = 10.0  # median absolute deviations: about seven standard deviations of a normal variable
ENERGY, DAMPING = 10.0, 0.75  # see `_gain`
_GOLDEN = (5**0.5 - 1) / 2

COLUMN = np.dtype(
    [
        ("count", float),
        ("centre", float),
        ("variance", float),
        ("strays", float),  # successive samples that lay beyond the clip
        ("median", float),  # of the witnesses
        ("fence", float),  # how far from their median a value is still of their kind
        ("witnessed", float),
        ("witnesses", float, WITNESSES),  # in rising order
    ]
)
TOTALS = np.dtype(
    [
        ("samples", float),
        ("energy", float),  # the mean over the samples of |sum of the standardised steps|² / length
        ("damping", float),
    ]
)


class Scaled(NamedTuple):
    centre: np.ndarray  # for each row; with `spread`, it turns a prediction back into the label's unit
    spread: np.ndarray
    gain: np.ndarray  # by which to multiply the row's sequence for the LSTM


@kernel
def standardise(
    columns: np.ndarray, totals: np.ndarray, sequences: np.ndarray, lengths: np.ndarray, labels: np.ndarray
) -> Scaled:
    """Scale sequences and labels in place. `columns` has a record for each input, and a last one for the label.

    A row is marked to be skipped if its label has no scale yet, or if it is one of the first and had to be clipped.
    """
    scaled = Scaled(np.empty(len(labels)), np.empty(len(labels)), np.empty(len(labels)))
    target, total = columns[-1], totals[0]
    for row in range(len(labels)):
        scaled.centre[row] = target.centre
        scaled.spread[row] = np.sqrt(target.variance)
        scaled.gain[row] = _gain(total)
        labelled, length = np.isfinite(labels[row, 0]), lengths[row]
        witness = int(total.samples * _GOLDEN % 1 * length)  # a step, so that in time all have their turn
        energy = 0.0
        for index in range(sequences.shape[2]):
            column, values = columns[index], sequences[row, :length, index]
            centre, spread = column.centre, np.sqrt(column.variance)
            if labelled:
                _learn(column, values, witness)
            energy += _rescale(values, centre, spread) ** 2 / length
        if labelled:
            total.samples += 1
            _learn(target, labels[row], 0)
            _rescale(labels[row], scaled.centre[row], scaled.spread[row])
            doubtful = total.samples <= YOUNG and _clipped(sequences[row, :length], labels[row, 0])
            if doubtful or not scaled.spread[row]:
                labels[row, 0] = np.inf
            else:
                total.energy += (energy - total.energy) / total.samples
    return scaled


@kernel
def pooled(sequences: np.ndarray, lengths: np.ndarray, pooling: int, width: int) -> np.ndarray:
    """The linear path's `width` features: the pooled inputs, and then a constant."""
    linear = np.ones((len(lengths), 1, width))
    for row in range(len(lengths)):
        for step in range(lengths[row]):
            for index in range(min(width, sequences.shape[2])):
                linear[row, 0, index] = pool(linear[row, 0, index], sequences[row, step, index], step, pooling)
    return linear


@inline
def _gain(total: np.record) -> float:
    """A gate sums its inputs, and a cell sums its steps. Where inputs are many or change slowly, the sums are large,
    and random first weights saturate the LSTM or let it tell streams apart by heart. So such inputs are damped."""
    return (ENERGY / max(total.energy, ENERGY)) ** total.damping


@helper
def _rescale(values: np.ndarray, centre: float, spread: float) -> float:
    """Zero for a missing value, or for a column that has not varied yet. Returns the sum of the results."""
    total = 0.0
    for step, value in enumerate(values):
        known = np.isfinite(value) and spread > 0
        values[step] = min(max((value - centre) / spread, -LARGEST), LARGEST) if known else 0.0
        total += values[step]
    return total


@helper
def _clipped(sequence: np.ndarray, label: float) -> bool:
    largest = abs(label)
    for value in sequence.flat:
        largest = max(largest, abs(value))
    return largest == LARGEST


@helper
def _learn(column: np.record, values: np.ndarray, witness: int) -> None:
    """Welford's recurrence on clipped values. The clip widens while a column stays beyond it, to follow a real move."""
    limit = max(LARGEST * np.sqrt(column.variance), column.fence) * (1 + column.strays) if column.variance else np.inf
    column.strays = column.strays + 1 if abs(values[witness] - column.centre) > limit else 0
    for value in values:
        if abs(value) <= VALUE:
            _add(column, min(max(value - column.centre, -limit), limit))
    if column.witnessed < WITNESSES:
        if abs(values[witness]) <= VALUE:
            _witness(column, values[witness])
        if np.sqrt(column.variance) > column.fence > 0:
            _start_afresh(column)


@inline
def _add(column: np.record, gap: float) -> None:
    column.count += 1
    share = 1 / column.count
    column.centre += share * gap
    column.variance = (1 - share) * (column.variance + share * gap * gap)


@helper
def _witness(column: np.record, value: float) -> None:
    """Only distinct values count, so a column that is mostly zero has a fence, and a repeated sentinel one vote."""
    witnesses, place = column.witnesses, int(column.witnessed)
    for known in witnesses[:place]:
        if known == value:
            return
    column.witnessed += 1
    while place and witnesses[place - 1] > value:
        witnesses[place] = witnesses[place - 1]
        place -= 1
    witnesses[place] = value

    count = int(column.witnessed)
    column.median = (witnesses[(count - 1) // 2] + witnesses[count // 2]) / 2
    deviation = np.inf  # the least distance from the median that holds a majority
    for first in range(count - count // 2):
        deviation = min(deviation, max(column.median - witnesses[first], witnesses[first + count // 2] - column.median))
    column.fence = FENCE * deviation


@helper
def _start_afresh(column: np.record) -> None:
    column.count = 0
    column.centre = column.median
    for value in column.witnesses[: int(column.witnessed)]:
        if abs(value - column.median) <= column.fence:
            _add(column, value - column.centre)
