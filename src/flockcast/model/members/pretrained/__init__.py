"""A small frozen network that weighs simple guesses. See docs/pretrained.md.

It forecasts the readings, the readings by a period found, and what the effects, the factors or the lags leave of them.
"""

from collections.abc import Sequence

import numpy as np

from flockcast.model.bands import bands, places
from flockcast.model.batch import Batch
from flockcast.model.design import Design
from flockcast.model.members.effects.design import Plan as EffectsPlan
from flockcast.model.members.pretrained import memory, network, stage
from flockcast.model.members.pretrained.stage import Past, Plan
from flockcast.model.stage import Column, Own, SavedStage, Stage, place
from flockcast.model.stages.history import LONGEST_PERIOD
from flockcast.storage import arrays

WEIGHTS = "decoder-4"  # a saved model names its weights, so new ones need a new name

READINGS = Column("pretrained", share=1.0, spread=True)
EFFECTS = Column("effects and pretrained", share=0.55, young=0.0, confidence=1, spread=True)
FACTORS = Column("multiplicative and pretrained", share=0.4, young=0.1, newcomer=0.8, confidence=1, spread=True)
PERIOD = Column("pretrained by period", share=0.1, confidence=1, warm_up=50, spread=True)
LAGS = Column("lags and pretrained", share=0.5, young=0.0, confidence=1, spread=True)


def on_readings(design: Design, before: Sequence[Column]) -> Stage | None:
    return Pretrained(design, READINGS, design.seasons) if design.pretrained else None


def on_effects(design: Design, before: Sequence[Column]) -> Stage | None:
    base = place(before, "effects")
    return Pretrained(design, EFFECTS, _left_by_effects(design), base) if design.pretrained and base >= 0 else None


def on_factors(design: Design, before: Sequence[Column]) -> Stage | None:
    base = place(before, "multiplicative")
    if not design.pretrained or base < 0:
        return None
    member = Pretrained(design, FACTORS, _left_by_effects(design), base, divides=True)
    member.needs_flock = not EffectsPlan(design).is_worthwhile
    return member


def on_lags(design: Design, before: Sequence[Column]) -> Stage | None:
    return Pretrained(design, LAGS, design.seasons, base) if (base := place(before, "lags")) >= 0 else None


def on_period(design: Design, before: Sequence[Column]) -> Stage | None:
    period = place(before, "period")
    return Pretrained(design, PERIOD, (LONGEST_PERIOD,), period=period) if period >= 0 else None


def _left_by_effects(design: Design) -> tuple[int, ...]:
    """The seasons that a remainder may still have. The effects and the events leave nothing of a year of days."""
    calendar = EffectsPlan(design)
    return tuple(season for season in design.seasons if not (calendar.monthly and season > 0.95 * calendar.year))


class Pretrained(Stage):
    def __init__(
        self,
        design: Design,
        column: Column,
        seasons: tuple[int, ...],
        base: int = -1,
        period: int = -1,
        divides: bool = False,
    ) -> None:
        self._seasons = seasons
        pending = np.zeros((1, places(bands(design.horizon))), stage.PENDING)
        past = Past(memory.blank(design.horizon, self._seasons), np.zeros(1, np.int64), pending)
        plan = Plan(network.load(WEIGHTS), base, period, divides)
        super().__init__(column.name, [stage.forecast], [column], plan, past)

    def workspace(self, batch: Batch) -> network.Queue:
        return network.queue(stage.QUEUED + batch.ahead.shape[1])

    def check(self, sites: Own) -> None:
        own = Past(*sites.past).memory
        seasons, starts, phases = own.seasons, own.cycles["start"], own.cycles["phase"]
        is_astray = (starts != seasons.cumsum(axis=1) - seasons) | (phases < 0) | (phases >= seasons)
        if (seasons < 1).any() or (seasons > self._seasons).any() or is_astray[own.series["steps"] != 0].any():
            raise ValueError("its seasons do not fit the model")

    def carry(self, site: Own, saved: SavedStage) -> None:
        """Its memory does not depend on the weights, so new ones cost a site nothing."""
        ours, theirs = Past(*site.past), saved.past["memory"]
        seasons = self._seasons if theirs["seasons"].shape[1] == len(self._seasons) else saved.design.seasons
        earlier = memory.blank(saved.design.horizon, seasons)
        arrays.restore(earlier, theirs)
        memory.carry(earlier, ours.memory)
        arrays.restore(ours, {name: saved.past[name] for name in ("clock", "pending") if name in saved.past}, False)
