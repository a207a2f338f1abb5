"""What the neighbours' latest errors say of a site's next one. `sharing.signals` fills its column, where it is on."""

from collections.abc import Sequence

from flockcast.model.design import Design
from flockcast.model.stage import Column, Kind, Stage

COLUMN = Column("neighbours", share=0.8, young=0.5, half_way=300, confidence=10, kind=Kind.CORRECTION, shared=True)


def member(design: Design, before: Sequence[Column]) -> Stage:
    return Stage(COLUMN.name, [], [COLUMN])
