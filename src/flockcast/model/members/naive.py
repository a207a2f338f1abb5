"""With no pre-trained network, things stay as they are, give or take a normal error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import kernel
from flockcast.kernels.levels import NORMAL
from flockcast.kernels.records import finite, floats, mean_square
from flockcast.model.bands import bands
from flockcast.model.batch import Arguments
from flockcast.model.design import Design
from flockcast.model.rings import as_of, carried_to, ring_length
from flockcast.model.stage import Column, Own, SavedStage, Stage, place
from flockcast.storage import arrays

RATE = 0.002
WILDEST = 15.0  # usual changes that one counts for, at most

LAST = floats("value", "gap", "readings")  # the last value, the ticks since, and how many there have been
CHANGE = floats("square", "count")  # over one band's steps


class Plan(NamedTuple):
    base: int  # the column that is taken off the readings, or -1


class Past(NamedTuple):
    last: np.ndarray  # a ring of LAST, by tick
    changes: np.ndarray  # CHANGE, by band


class Naive(Stage):
    def carry(self, site: Own, saved: SavedStage) -> None:
        own, bands = Past(*site.past), saved.past["changes"]["count"].shape[1]
        arrays.carry_ring(own.last, saved.past["last"], saved.tick)
        arrays.restore(own.changes[:, :bands], saved.past["changes"])
        own.changes[:, bands:] = own.changes[:, bands - 1]


def on_readings(design: Design, before: Sequence[Column]) -> Stage | None:
    return _member(design, Column("last value", share=1.0, spread=True), base=-1)


def on_effects(design: Design, before: Sequence[Column]) -> Stage | None:
    column = Column("last remainder", share=0.9, young=0.0, confidence=1, spread=True)
    return _member(design, column, base) if (base := place(before, "effects")) >= 0 else None


def _member(design: Design, column: Column, base: int) -> Stage | None:
    past = Past(np.zeros((1, ring_length(design.horizon + 1)), LAST), np.zeros((1, len(bands(design.horizon))), CHANGE))
    return None if design.pretrained else Naive(column.name, [forecast], [column], Plan(base), past)


@kernel
def forecast(args: Arguments) -> None:
    batch, base, past, column = args.batch, args.plan.base, args.past, args.column
    for number, row in enumerate(batch.rows[: batch.size[0].rows]):
        ring, changes = past.last[row.site], past.changes[row.site]
        value = row.reading - (batch.fitted[number, base] if base >= 0 else 0.0)
        if row.new:
            now = carried_to(ring, row.tick)
            now.gap += 1
            if finite(value):
                now.value = value
                now.gap = 0
                now.readings = 1 if row.restart else now.readings + 1
            for change in changes[: len(changes) * row.restart]:
                change.count = 0

        for at in range(row.labels, row.end):
            query = batch.queries[at]
            then, change = as_of(ring, query.cutoff), changes[query.band]
            if not then.readings:
                continue
            batch.forecasts[at, column] = then.value + (batch.forecasts[at, base] if base >= 0 else 0.0)
            deviation = np.sqrt(change.square * min(1 + then.gap / query.step, 4.0))
            if not change.count:
                deviation = abs(then.value) / (1 + then.readings)
            for level in range(len(NORMAL)):
                batch.spreads[at, column, level] = deviation * NORMAL[level]
            if at < row.questions and finite(value) and query.age >= 0:
                change.count += 1
                change.square = mean_square(change.square, value - then.value, WILDEST, RATE, change.count)
