"""Signals: each site sends its neighbours its latest error and level, and corrects its forecast by theirs.

`state` has the arrays, `telling` makes and delivers a signal, `hearing` turns those heard into features, and
`correcting` learns a correction from them. The arrays follow the graph, so `driver.signals` keeps them.
"""

from collections.abc import Sequence

from flockcast.model.design import Design
from flockcast.model.members.signals import correcting
from flockcast.model.stage import Column, Kind, Stage

NAME = "neighbours"
COLUMN = Column(NAME, share=0.8, young=0.5, half_way=300, confidence=10, kind=Kind.CORRECTION, shared=True)


def member(design: Design, before: Sequence[Column]) -> Stage:
    return Stage(NAME, [correcting.correct], [COLUMN], is_optional=True)
