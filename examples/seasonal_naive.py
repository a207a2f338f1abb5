"""A member: each step will be as it was a season before. docs/members.md walks through it."""

from collections.abc import Sequence
from typing import NamedTuple

from flockcast.kernels.compiler import kernel
from flockcast.model.batch import Arguments
from flockcast.model.design import Design
from flockcast.model.stage import Column, Stage
from flockcast.model.stages.history import reading_at

COLUMN = Column("seasonal naive", share=0.1, young=0.0)


class Plan(NamedTuple):
    season: int


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    if not design.seasons:
        return None
    return Stage(COLUMN.name, [forecast], [COLUMN], Plan(min(design.seasons)))


@kernel
def forecast(args: Arguments) -> None:
    batch, season = args.batch, args.plan.season
    for row in batch.rows[: batch.size[0].rows]:
        for number in range(row.labels, row.end):
            query = batch.queries[number]
            same_phase = query.cutoff - (-query.step % season)
            batch.forecasts[number, args.column] = reading_at(batch.history, row.site, same_phase)
