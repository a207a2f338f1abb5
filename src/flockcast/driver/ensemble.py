"""The stages of one design, and the one loop that takes rows through them.

Python calls each stage once for a batch of rows. So no function is passed into a kernel, and each compiles by itself.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numba
import numpy as np

from flockcast import members
from flockcast.core import answers, batch
from flockcast.core.bands import bands
from flockcast.core.batch import Batch, Job
from flockcast.core.blocks import Block, Issued, Wanted, nothing_issued
from flockcast.core.censoring import WANTED
from flockcast.core.design import Design
from flockcast.core.intake import VISIT, Intake, Shared
from flockcast.core.rows import Layout
from flockcast.core.spec import REVISION, Spec
from flockcast.core.stacking import Stacker
from flockcast.core.stages import Column, Own, Stage, priors
from flockcast.kernels import preparing
from flockcast.kernels.compiler import Kernel
from flockcast.kernels.preparing import Call
from flockcast.members import pretrained

Hook = Callable[[Batch, tuple], None]  # Python's part in a stage. It is given the stage's workspace


class State(NamedTuple):
    """Each stage's arrays, by its name. See `Stage` for the three parts."""

    past: dict[str, tuple]
    learnt: dict[str, tuple]
    shared: dict[str, tuple]

    def of(self, name: str) -> Own:
        return Own(self.past[name], self.learnt[name], self.shared[name])


class Ensemble:
    """All that a row passes through, in order. It never changes."""

    def __init__(self, design: Design, registry: Sequence[members.Builder]) -> None:
        self.design, self.horizon, self.known = design, design.horizon, len(design.known_columns)
        self.bands = bands(design.horizon, design.seed)
        self.columns: list[Column] = []
        stages: list[Stage] = [Intake(design)]
        for build in registry:
            if member := build(design, tuple(self.columns)):
                stages.append(member)
                self.columns += member.columns
        stages += Stacker(self.bands, self.columns), answers.Calibrator(design, self.bands)
        self.stages = {stage.name: stage for stage in stages}

    def blank(self, log: int | None) -> State:
        """One new site. It logs `log` rows for its neighbours, or shares nothing."""
        return State(
            past={name: stage.past for name, stage in self.stages.items()},
            learnt={name: stage.learnt for name, stage in self.stages.items()},
            shared={name: stage.shared(log) for name, stage in self.stages.items()},
        )


def ensemble_of(design: Design) -> Ensemble:
    return _ensemble(design, tuple(members.REGISTRY))


_ensemble = lru_cache(maxsize=16)(Ensemble)


def resolve(design: Design) -> Spec:
    names = {name: dict(stage.names) for name, stage in ensemble_of(design).stages.items()}
    return Spec(design, REVISION, pretrained.WEIGHTS if design.pretrained else None, names)


class Pipeline:
    """One thread's batch, with every stage bound to it and to the sites' arrays.

    A hook runs just before its stage's last kernel, or in place of kernels where the stage has none.
    """

    def __init__(self, ensemble: Ensemble, state: State, hooks: Mapping[str, Hook], rows: int) -> None:
        self._design, self._state = ensemble.design, state
        self._shares = Shared(*state.shared["intake"]).ticks.size > 0
        self._intake, *self._members, self._calibrator = stages = ensemble.stages.values()
        readings = state.past[self._intake.name].history  # type: ignore[attr-defined]
        self.batch = batch.empty(ensemble.design, ensemble.bands, priors(ensemble.columns), readings, rows)
        self._size = self.batch.size
        self._columns = dict(
            zip(ensemble.stages, accumulate((len(s.columns) for s in stages), initial=0), strict=False)
        )
        # A member that Python fills may read the stack's weights, which must then be those of the row before.
        self._most = rows if all(ensemble.stages[name].kernels for name in hooks) else 1
        self.jobs = {self._intake.name: self._bind(self._intake, Layout(ensemble.design).single())}
        self._scratch = answers.scratch()
        self._hooks = dict(hooks)
        self._steps: list[Callable[[], object]] = []
        self._workspaces = {stage.name: stage.workspace(self.batch) for stage in self._members}
        self.jobs |= {s.name: self._bind(s, self._workspaces[s.name]) for s in self._members if s.kernels}

    def aim(self, block: Block, wanted: Wanted, issued: Issued) -> None:
        """Take rows from this block, and write their forecasts there. Both may be filled again, and used again."""
        if not self._steps:
            self._prepare()
        self._take = _bound(self._intake.kernels[0], self._bind(self._intake, block))
        sheet = answers.Sheet(wanted, issued, *self._scratch)
        self._answer = _bound(self._calibrator.kernels[0], self._bind(self._calibrator, sheet))

    def calls(self) -> list[Call]:
        """Of every kernel that the design uses."""
        nothing = nothing_issued(self._design.horizon, WANTED, 0)
        jobs = self.jobs | {
            self._calibrator.name: self._bind(self._calibrator, answers.Sheet(WANTED, nothing, *self._scratch))
        }
        stages = self._intake, *self._members, self._calibrator
        calls = [Call(stage.name, kernel, (jobs[stage.name],)) for stage in stages for kernel in stage.kernels]
        for stage in stages if self._shares else ():
            if stage.absorb:
                calls.append(Call(f"sharing of {stage.name}", stage.absorb, (jobs[stage.name], np.zeros(0, VISIT))))
        return calls

    def absorb(self, visits: np.ndarray) -> None:
        for stage in (self._intake, *self._members):
            if stage.absorb:
                stage.absorb(self.jobs[stage.name], visits)

    def run(self, new: bool) -> None:
        """Learn each of the block's rows and forecast from it. Unless they are `new`, only forecast again."""
        self._size[0] = 0, 0, 0, self._most, new
        more = True
        while more:
            more = bool(self._take())
            for step in self._steps:
                step()
            self._answer()

    def _prepare(self) -> None:
        helper = "-m", "flockcast.driver.first_run", msgspec.json.encode(self._design).decode(), str(self._shares)
        preparing.prepare(self.calls(), [sys.executable, *helper])
        for stage in (*self._members, self._calibrator):
            steps = [_bound(kernel, self.jobs[stage.name]) for kernel in stage.kernels if stage.name in self.jobs]
            if stage.name in self._hooks:
                steps.insert(-1, partial(self._hooks[stage.name], self.batch, self._workspaces.get(stage.name, ())))
            self._steps += steps

    def _bind(self, stage: Stage, workspace: tuple) -> Job:
        return batch.bind(self.batch, stage.plan, *self._state.of(stage.name), workspace, self._columns[stage.name])


def _bound(kernel: Kernel, job: Job) -> Callable[[], object]:
    """Its compiled code itself. Numba would otherwise work out the job's type, in Python, at each call."""
    return partial(kernel.compile((numba.typeof(job),)), job)
