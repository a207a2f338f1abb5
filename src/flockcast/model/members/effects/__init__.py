"""The effects of the calendar and of known covariates, as one function of what is known about a time.

    effect = level + added + (shape + rest · (Sunday's shape - shape)) · (1 + gain) + gain · LIFT

Each of `added`, `shape`, `gain` and `rest` is a weighted sum of terms. An extended Kalman filter learns the weights.
In a flock, `pooling` learns their prior.
"""

from collections.abc import Sequence

import numpy as np

from flockcast.kernels import kalman
from flockcast.model.batch import Batch
from flockcast.model.design import Design
from flockcast.model.members.effects import basis, explain, pooling, stage, state
from flockcast.model.members.effects.design import Plan, terms
from flockcast.model.members.effects.state import Common, Learnt, Snapshots, Terms
from flockcast.model.stage import Column, Future, Match, Own, SavedStage, Stage
from flockcast.storage import arrays

COLUMN = Column("effects", confidence=8)


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    plan = Plan(design)
    return Effects(design, plan, COLUMN) if plan.is_worthwhile else None


class Effects(Stage):
    plan: Terms

    def __init__(self, design: Design, plan: Plan, column: Column) -> None:
        made = terms(plan)
        self._widths = {covariate.name: covariate.width for covariate in design.covariates if covariate.known}
        super().__init__(
            name=column.name,
            kernels=[stage.forecast],
            columns=[column],
            plan=made,
            past=state.blank(design.horizon, made),
            learnt=state.prior(made),
            names={"terms": tuple(term.name for term in plan.terms)},
            common=Common(np.zeros((1, 3, len(plan.terms)))),
            absorb=pooling.contribute,
            needs_flock=not plan.is_worthwhile,
        )

    def workspace(self, batch: Batch) -> basis.Expansion:
        return basis.workspace(self.plan)

    def carry(self, site: Own, saved: SavedStage) -> None:
        """The weights go by their terms' names. A new term starts at its prior."""
        learnt, memory, match = (
            Learnt(*site.learnt),
            Snapshots(*site.past),
            Match.of(self.names["terms"], saved.names["terms"]),
        )
        arrays.restore(
            learnt, {name: saved.learnt[name] for name in saved.learnt.keys() & {"units", "spans", "dispersion"}}
        )
        arrays.carry_ring(memory, {name: saved.past[name] for name in ("units", "seen")}, saved.tick)
        memory.weights[:] = learnt.weights
        past = np.zeros((*memory.weights.shape[:2], match.size))
        arrays.carry_ring(past, saved.past["weights"], saved.tick)
        memory.weights[..., match.new] = past[..., match.old]
        learnt.weights[:, match.new] = saved.learnt["weights"][:, match.old]
        if "prior" in saved.learnt:
            learnt.prior[..., match.new] = saved.learnt["prior"][..., match.old]
        covariance = kalman.unpacked(learnt.covariance, len(self.plan.products))
        old = kalman.unpacked(saved.learnt["covariance"], match.size)
        covariance[:, match.new[:, None], match.new] = old[:, match.old[:, None], match.old]
        learnt.covariance[:] = kalman.packed(covariance)

    def parts(self, site: Own, question: Future) -> np.ndarray:
        return explain.parts(self.plan, site, question, self._widths)

    def pools(self, common: tuple) -> list[np.ndarray]:
        return [Common(*common).pool]
