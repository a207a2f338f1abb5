"""The stages of one design, and the one loop that takes rows through them.

Each stage is called once for a batch of rows. No function is passed into a kernel, so each compiles by itself.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec
import numpy as np

from flockcast.kernels import chains, preparing
from flockcast.kernels.preparing import Call
from flockcast.model import batch, members
from flockcast.model.bands import bands
from flockcast.model.batch import Arguments, Batch
from flockcast.model.columns import Covariates
from flockcast.model.common import VISIT
from flockcast.model.design import Design
from flockcast.model.members import pretrained
from flockcast.model.panels import Issued, Panel, Wanted, nothing_issued
from flockcast.model.rows import PanelMaker
from flockcast.model.spec import REVISION, Spec
from flockcast.model.stage import Column, Own, Stage, place, priors
from flockcast.model.stages import answers
from flockcast.model.stages.censoring import WANTED
from flockcast.model.stages.queries import Intake, Log, Past
from flockcast.model.stages.stacking import Stacker
from flockcast.options.layout import Layout
from flockcast.options.model import SiteOptions
from flockcast.readings.calendar import Calendar

Hook = Callable[[Batch, tuple], None]  # Python's part in a stage. It is given the stage's workspace


class State(NamedTuple):
    """Each stage's arrays, by its name. See `Stage` for the three parts."""

    past: dict[str, tuple]
    learnt: dict[str, tuple]
    log: dict[str, tuple]

    def of(self, name: str) -> Own:
        return Own(self.past[name], self.learnt[name], self.log[name])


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
        """One new site. It logs `log` rows for its common part, or shares nothing."""
        return State(
            past={name: stage.past for name, stage in self.stages.items()},
            learnt={name: stage.learnt for name, stage in self.stages.items()},
            log={name: stage.log(log or 0) for name, stage in self.stages.items()},
        )

    def blank_common(self) -> dict[str, tuple]:
        return {name: stage.common for name, stage in self.stages.items()}


def ensemble_of(design: Design) -> Ensemble:
    return _ensemble(design, tuple(members.REGISTRY))


_ensemble = lru_cache(maxsize=16)(Ensemble)


def resolve(design: Design) -> Spec:
    names = {name: dict(stage.names) for name, stage in ensemble_of(design).stages.items()}
    return Spec(design, REVISION, pretrained.WEIGHTS if design.pretrained else None, names)


def spec_for(options: SiteOptions, layout: Layout, calendar: Calendar | None) -> Spec:
    return resolve(Design.of(options, Covariates.of_layout(layout), calendar))


class Pipeline:
    """One thread's batch, with every stage bound to it and to the sites' arrays.

    A hook runs just before its stage's last kernel, or in place of kernels where the stage has none.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        state: State,
        common: Mapping[str, tuple],
        links: np.ndarray,
        attached: Mapping[str, tuple],
        hooks: Mapping[str, Hook],
        rows: int,
    ) -> None:
        self._design, self._hooks = ensemble.design, dict(hooks)
        self._shares = Log(*state.log["intake"]).ticks.size > 0
        stages = (stage for stage in ensemble.stages.values() if self._shares or not stage.needs_flock)
        self._stages = [stage for stage in stages if stage.name in attached or not stage.is_optional]
        self._intake, *self._middle, self._calibrator = self._stages
        readings = Past(*state.past[self._intake.name]).history
        self.batch = batch.empty(ensemble.design, ensemble.bands, priors(ensemble.columns), readings, links, rows)
        self._size = self.batch.size
        # An optional stage may read the stack's weights, which must then be those of the row before.
        self._most = 1 if attached else rows
        self._scratch = answers.scratch()
        self._workspaces = {stage.name: stage.workspace(self.batch) for stage in self._middle}
        self._workspaces[self._intake.name] = PanelMaker(ensemble.design).single()  # these two, until it is aimed
        nothing = nothing_issued(ensemble.horizon, WANTED, 0)
        self._workspaces[self._calibrator.name] = answers.Destination(WANTED, nothing, *self._scratch)
        self._arguments: dict[str, Arguments] = {}
        for stage in self._stages:
            own = state.of(stage.name)._asdict() | {"common": common[stage.name]}
            if stage.is_optional:
                own |= {"attached": attached[stage.name], "stacks": state.learnt["stack"]}
            column = place(ensemble.columns, stage.columns[0].name) if stage.columns else -1
            self._arguments[stage.name] = Arguments(
                batch=self.batch, plan=stage.plan, **own, workspace=self._workspaces[stage.name], column=column
            )
        self._steps: list[chains.Step] = []

    def aim(self, panel: Panel, wanted: Wanted, issued: Issued) -> None:
        """Take rows from this panel, and write their forecasts there. Both may be filled again, and used again."""
        if not self._steps:
            self._prepare()
        take = self._aimed(self._intake, panel)
        answer = self._aimed(self._calibrator, answers.Destination(wanted, issued, *self._scratch))
        self._chain = chains.Chain([take, *self._steps, answer])

    def run(self, runs: range, new: bool) -> None:
        """Learn each row of these runs of the panel, and forecast from it. Unless they are `new`, only forecast."""
        self._size[0] = 0, runs.start, 0, runs.stop, self._most, new
        self._chain.run()

    def count(self, visits: np.ndarray) -> None:
        """Fill in what each visit finds in its site's log."""
        self._intake.absorb(self._arguments[self._intake.name], visits)  # type: ignore[misc]

    def absorb(self, visits: np.ndarray) -> None:
        """Teach the common parts, once the visits have been counted."""
        for stage in self._stages[1:]:
            if stage.absorb:
                stage.absorb(self._arguments[stage.name], visits)

    def calls(self) -> list[Call]:
        """Of every kernel that the design uses."""
        calls = []
        for stage in self._stages:
            args = self._arguments[stage.name]
            calls += [Call(stage.name, kernel, (args,)) for kernel in stage.kernels]
            if stage.absorb and self._shares:
                calls.append(Call(f"sharing of {stage.name}", stage.absorb, (args, np.zeros(0, VISIT))))
        return calls

    def _prepare(self) -> None:
        design = msgspec.json.encode(self._design).decode()
        preparing.prepare(
            self.calls(), [sys.executable, "-m", "flockcast.model.driver.first_run", design, str(self._shares)]
        )
        for stage in self._middle:
            steps = [self._arguments[stage.name].bound(kernel) for kernel in stage.kernels]
            if stage.name in self._hooks:
                steps.insert(-1, partial(self._hooks[stage.name], self.batch, self._workspaces[stage.name]))
            self._steps += steps
        if self._calibrator.name in self._hooks:
            self._steps.append(partial(self._hooks[self._calibrator.name], self.batch, ()))

    def _aimed(self, stage: Stage, workspace: tuple) -> chains.Step:
        self._arguments[stage.name].update(workspace=workspace)
        return self._arguments[stage.name].bound(stage.kernels[0])
