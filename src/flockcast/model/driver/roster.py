"""Named sites that follow one spec: their arrays, which join, leave, are saved and are restored."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import msgspec
import numpy as np

from flockcast import trainers
from flockcast.model.batch import Batch
from flockcast.model.driver import saving
from flockcast.model.driver.commons import Commons
from flockcast.model.driver.ensemble import Hook, Pipeline, State, ensemble_of, resolve
from flockcast.model.driver.monitoring import Monitoring
from flockcast.model.members import autoregression
from flockcast.model.members.autoregression import carrying, outside
from flockcast.model.spec import Spec
from flockcast.model.stages import queries as intake
from flockcast.model.stages.history import ROWS
from flockcast.model.stages.screening import patience
from flockcast.options.model import Outputs
from flockcast.sharing.messages import Time
from flockcast.storage import Tree, arrays, migrations, pack
from flockcast.trainers import Learner


class Roster:
    """With a `log`, each site keeps that many rows for the common part that it is given; see `Commons`."""

    def __init__(self, spec: Spec, outputs: Outputs, log: int | None = None, threads: int = 1) -> None:
        self.spec, self.log, self.threads = spec, log, threads
        self.plan = ensemble_of(spec.design)
        self.learners: dict[str, Learner] = {}  # of the first step, for a trainer that is not compiled in
        self._store = arrays.SiteArrays(self.plan.blank(log))
        self.commons = Commons(self.plan, self._store, self.pipelines, self._unbind)
        self._names: dict[int, str] = {}
        self._hooks: dict[str, Hook] = {} if spec.design.compiled else {autoregression.NAME: self._learn_first_step}
        self._attached: dict[str, tuple] = {}
        self.monitoring = Monitoring(spec.design, outputs, self._store)
        self._outputs = outputs
        self._unbind()

    @property
    def outputs(self) -> Outputs:
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: Outputs) -> None:
        before, self.monitoring = self.monitoring, Monitoring(self.spec.design, outputs, self._store)
        for name in self.index:
            self.monitoring.restore(name, before.site_tree(name))
        self._outputs = outputs
        self._unbind()

    @property
    def monitors(self) -> Mapping[str, Any]:
        return self.monitoring.monitors

    def monitored(self, kind: str) -> Any:
        """A monitor's arrays, by the sites' places."""
        return self.monitoring.stores[kind].arrays

    @property
    def state(self) -> State:
        return self._store.arrays

    @property
    def index(self) -> Mapping[str, int]:
        """Each site's place along the first axis of the state."""
        return self._store.index

    @property
    def blank(self) -> State:
        """One new site."""
        return self._store.blank

    def site(self, name: str) -> State:
        """Views of one site's arrays."""
        return self._store.site(name)

    def hook(self, stage: str, hook: Hook) -> None:
        """Give Python a part in a stage."""
        self._hooks[stage] = hook
        self._unbind()

    def attach(self, stage: str, attached: tuple | None) -> tuple | None:
        """Give an optional stage its arrays, or with None take them away. Returns those that it had."""
        before = self._attached.pop(stage, None)
        if attached:
            self._attached[stage] = attached
        if attached or before:
            self._unbind()
        return before

    def bytes_each(self, log: int | None, in_group: bool = False) -> int:
        """Of one site at most, with that log. Outside a group, a site that shares has its own common part."""
        blanks = self.plan.blank(log), *(store.blank for store in self.monitoring.stores.values())
        common = () if log is None or in_group else self.commons.store.blank
        size = sum(array.nbytes for array in arrays.leaves((blanks, common)))
        if not self.spec.design.compiled:
            size += len(pack(self._new_learner("").state())) * (1 if log is None else 4)  # copies on their way
        return size

    def start_sharing(self, log: int) -> None:
        """Give every site a log of that length."""
        old, self.log = self._store, log
        self._store = old.beside(self.plan.blank(log))
        for name, place in self.index.items():
            arrays.put(self.state[:2], place, old.site(name)[:2])
        self._unbind()

    def reserve(self, count: int) -> None:
        """Allocate for that many sites, so that no later one has to wait while the others are copied."""
        for store in self.stores:
            store.reserve(count)
        self._unbind()

    def add(self, names: Iterable[str]) -> None:
        names, state = [name for name in names if name not in self.index], self.state
        if not self.spec.design.compiled:
            self.learners.update({name: self._new_learner(name) for name in names})
        for store in self.stores:
            store.add(names)
        self._names.update({self.index[name]: name for name in names})
        if self.state is not state:
            self._unbind()

    def remove(self, name: str) -> None:
        self.commons.unlink(name)
        for store in self.stores:
            store.remove(name)
        self.learners.pop(name, None)

    def tick(self, name: str) -> int | None:
        """Of the site's last row."""
        started, tick, _ = self._past.progress.item(self._store.index[name])
        return tick if started else None

    def patiences(self) -> np.ndarray:
        """By place: the ticks without a reading after which a site counts as silent."""
        return patience.py_func(self._past.watch.view(np.recarray)).astype(int)

    def patience(self, name: str) -> int:
        return int(patience.py_func(self._past.watch.view(np.recarray)[self.index[name]]))

    def pipeline(self, rows: int) -> Pipeline:
        """A new one, for so many rows at once."""
        common, links = self.commons.arrays, self.commons.links.arrays[0]
        return Pipeline(self.plan, self.state, common, links, self._attached, self._hooks, rows)

    def pipelines(self) -> list[Pipeline]:
        """One for each thread."""
        while len(self._pipelines) < self.threads:
            self._pipelines.append(self.pipeline(ROWS))
        return self._pipelines[: self.threads]

    def rewind(self, name: str) -> None:
        """Go back to before the first row, and keep what was learnt. Rows that come again must not be `fresh`."""
        arrays.put(self.state.past, self.index[name], self._store.blank.past)

    def site_tree(self, name: str) -> Tree:
        """Its arrays are views, so pack it before the site's next row. A group's common part is not in it."""
        learner = self.learners[name].state() if name in self.learners else {}
        common = {"common": self.commons.tree(name)} if self.commons.has_own(name) else {}
        return {
            "arrays": arrays.to_tree(self.site(name)) | common,
            "taught": int(self.commons.link_of(name)["taught"][0]),
            "learner": learner.get("own", learner),
            "monitors": self.monitoring.site_tree(name),
        }

    def restore(self, name: str, tree: Tree, spec: Spec) -> None:
        """Add a site from `site_tree`. If that was saved under another `spec`, it is carried over to this one."""
        if name in self.index:
            arrays.put(self.state, self.index[name], self._store.blank)
        self.add([name])
        self.monitoring.restore(name, tree.get("monitors", {}))
        learner = self.learners.get(name) if tree["learner"] else None
        learner = getattr(learner, "own", learner)  # a protocol keeps its own state
        if spec == self.spec:
            saving.restore(self.plan, self.site(name), tree["arrays"])
            self._restore_common(name, tree["arrays"], None, tree.get("taught"))
            if learner:
                learner.restore(tree["learner"])
            return
        saved, named = migrations.site(tree["arrays"], msgspec.to_builtins(spec))
        spec = Spec.saved(named)
        saving.carry(self.plan, self.site(name), saved, spec)
        self._restore_common(name, saved, spec, None)
        if learner:
            names = self.spec.stages[autoregression.NAME], spec.stages[autoregression.NAME]
            carrying.carry_learner(learner, tree["learner"], carrying.first_step(spec.design.hidden, *names))

    def to_tree(self, names: Iterable[str]) -> Tree:
        trees = {name: self.site_tree(name) for name in names}
        return {"spec": self.spec, "outputs": self.outputs, "log": self.log, "sites": trees}

    @classmethod
    def like(cls, tree: Tree, spec: Spec | None = None) -> tuple[Self, Spec]:
        """No sites yet, and the spec that those in `tree` were saved under. By default, their design stays."""
        saved, log = Spec.saved(tree["spec"]), msgspec.convert(tree["log"], int | None)
        saving.check_sizes(saved.design, log, tree["sites"])
        return cls(spec or resolve(saved.design), msgspec.convert(tree["outputs"], Outputs), log), saved

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        sites, saved = cls.like(tree)
        sites.reserve(len(tree["sites"]))
        for name, site in tree["sites"].items():
            sites.restore(name, site, saved)
        return sites

    @property
    def stores(self) -> list[arrays.SiteArrays]:
        """They all have the sites in the same places."""
        return [self._store, self.commons.links, *self.monitoring.stores.values()]

    def _restore_common(self, name: str, saved: Tree, spec: Spec | None, taught: int | None) -> None:
        """A group that has learnt nothing yet starts from the first common part that one of its sites brings."""
        commons = self.commons
        if self.log is not None and "common" in saved:
            if commons.name_of(name) is None:
                commons.link(name, None)
            common = commons.name_of(name)
            assert common is not None
            if commons.has_own(name) or not commons.is_taught(common):
                commons.restore(common, saved["common"], spec)
        if taught is not None:
            commons.link_of(name)["taught"] = msgspec.convert(taught, Time)

    def _new_learner(self, name: str) -> Learner:
        design, member = self.spec.design, self.plan.stages[autoregression.NAME]
        assert isinstance(member, autoregression.Autoregression)
        return trainers.build(design.trainer, member.architecture(), design.seed, name)

    def _learn_first_step(self, batch: Batch, workspace: tuple) -> None:
        width = len(self.spec.stages[autoregression.NAME]["first"])
        outside.learn(
            batch, autoregression.Workspace(*workspace), width, lambda place: self.learners[self._names[place]]
        )

    def _unbind(self) -> None:
        """The arrays, the stages or the outputs have changed."""
        self._past = intake.Past(*self.state.past["intake"])
        self._pipelines: list[Pipeline] = []
