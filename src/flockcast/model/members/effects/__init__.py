"""The effects of the calendar and of known covariates, as one function of what is known about a time.

    effect = level + added + (shape + rest · (Sunday's shape - shape)) · (1 + gain) + gain · LIFT

Each of `added`, `shape`, `gain` and `rest` is a weighted sum of terms. An extended Kalman filter learns the weights.
`recurrence` keeps what comes back on one date, apart from all that. `pooling` passes weights from site to site.
"""

from collections.abc import Sequence

import numpy as np

from flockcast.model.batch import Batch
from flockcast.model.design import Design
from flockcast.model.members.effects import basis, explain, pooling, recurrence, stage, state
from flockcast.model.members.effects.design import Plan, is_worthwhile, terms
from flockcast.model.members.effects.state import Learnt, Shared, Terms
from flockcast.model.stage import Column, Kind, Own, Question, Saved, Stage
from flockcast.storage import arrays

COLUMNS = (
    Column("effects", confidence=8),
    Column("pooled effects", share=0.7, confidence=4, kind=Kind.CORRECTION, shared=True, follows=True),
)


def member(design: Design, before: Sequence[Column]) -> Stage | None:
    return Effects(design, Plan(design), COLUMNS) if is_worthwhile(design) else None


class Effects(Stage):
    plan: Terms

    def __init__(self, design: Design, plan: Plan, columns: Sequence[Column]) -> None:
        self._horizon, made = design.horizon, terms(plan)
        self._widths = {covariate.name: covariate.width for covariate in design.covariates if covariate.known}
        super().__init__(
            name=columns[0].name,
            kernels=[stage.forecast],
            columns=columns,
            plan=made,
            past=state.blank(design.horizon, made),
            learnt=state.prior(
                made, recurrence.blank(plan.span, design.holidays is not None, plan.event_week, design.horizon)
            ),
            names={"terms": tuple(term.name for term in plan.terms)},
            absorb=pooling.contribute,
        )

    def shared(self, log: int | None) -> Shared:
        return state.nothing_shared(self._horizon, 0 if log is None else len(self.plan.products))

    def workspace(self, batch: Batch) -> basis.Expansion:
        return basis.workspace(self.plan)

    def check(self, site: Own) -> None:
        for cells in Learnt(*site.learnt).events[:3]:
            if ((cells["count"] < 0) | (cells["count"] > recurrence.VISITS)).any():
                raise ValueError("its dates do not fit the model")

    def carry(self, site: Own, saved: Saved) -> None:
        """Other terms would need other weights, so those are learnt afresh."""
        if saved.names == self.names:
            arrays.restore(site.learnt, saved.learnt, strict=False)
            arrays.carry_ring(site.past, saved.past, saved.tick)
            shared, theirs = Shared(*site.shared), saved.shared
            if np.shape(theirs.get("pool", ())) == shared.pool.shape:
                shared.pool[:] = theirs["pool"]
                arrays.carry_ring(shared, {name: theirs[name] for name in theirs.keys() - {"pool"}}, saved.tick)

    def parts(self, site: Own, question: Question) -> np.ndarray:
        return explain.parts(self.plan, site, question, self._widths)

    def pools(self, shared: tuple) -> list[np.ndarray]:
        return [Shared(*shared).pool]
