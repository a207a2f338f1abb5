"""The long-run mean of a series that is mostly zero, such as the sales of a spare part.

The other members are robust to outliers. Here every sale looks like one, so they forecast too little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import kernel
from flockcast.kernels.records import finite, floats, towards
from flockcast.model.batch import Arguments
from flockcast.model.design import Design
from flockcast.model.rings import as_of, carried_to, ring_length
from flockcast.model.stage import Column, Own, SavedStage, Stage
from flockcast.storage import arrays

# The stack discounts outliers too, so the prior must be firm.
COLUMN = Column("sparse mean", share=0.5, young=0.25, half_way=300, confidence=40)
RATE = 0.002
MOSTLY = 0.85  # the share of zeros below which it abstains

AVERAGES = floats("readings", "mean", "zeros")


class Past(NamedTuple):
    averages: np.ndarray  # a ring of AVERAGES, by tick


class Sparse(Stage):
    def carry(self, site: Own, saved: SavedStage) -> None:
        arrays.carry_ring(site.past, saved.past, saved.tick)


def member(design: Design, before: Sequence[Column]) -> Stage:
    past = Past(np.zeros((1, ring_length(design.horizon + 1)), AVERAGES))
    return Sparse(COLUMN.name, [forecast], [COLUMN], past=past)


@kernel
def forecast(args: Arguments) -> None:
    batch, rings = args.batch, args.past.averages
    for row in batch.rows[: batch.size[0].rows]:
        ring = rings[row.site]
        if row.new:
            now = carried_to(ring, row.tick)
            if finite(row.reading):
                now.readings = 1 if row.restart else now.readings + 1
                now.mean = towards(now.mean, row.reading, RATE, now.readings)
                now.zeros = towards(now.zeros, 1.0 * (row.reading == 0), RATE, now.readings)
        for at in range(row.labels, row.end):
            then = as_of(ring, batch.queries[at].cutoff)
            if then.zeros > MOSTLY:
                batch.forecasts[at, args.column] = then.mean
