"""The nodes of a fleet, by name: regressors, which are an object each, or forecasters, which lie in arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from flockcast.api.forecaster import Forecaster
from flockcast.api.group import Group
from flockcast.api.opening import Opening
from flockcast.api.regressor import Regressor
from flockcast.errors import InputError
from flockcast.regression.model import NetworkSettings
from flockcast.sharing import Place
from flockcast.sharing.exchange import Exchange
from flockcast.transport.shard import Shard

Round = Mapping[str, tuple[Any, ...]]  # the arguments of each node's `learn_one`


class NodeError(InputError):
    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(str(cause))
        self.name = name


class Regressors:
    def __init__(self, settings: NetworkSettings, models: dict[str, Regressor]) -> None:
        self.settings, self.models = settings, models

    def join(self, places: Mapping[str, Place]) -> None:
        """Make these the nodes."""
        shape = self._shape()
        self.models = {name: self.models.get(name) or Regressor.from_settings(self.settings) for name in places}
        for name, model in self.models.items():
            model.join(places[name])
            if shape is not None and model.shape is None:
                model.prepare(shape)

    def learn(self, rows: Round, round: int) -> int | None:
        """Check every row, and then learn them. Returns the round's time, or None where none has passed."""
        reader, checked = Regressor.from_settings(self.settings), {}
        reader.shape = self._shape()
        for name, arguments in rows.items():
            with _blaming(name):
                checked[name] = reader.read(*arguments)
            reader.shape = checked[name][0].shape[1]
        for model in self.models.values():  # even a node with no row must be able to hold its neighbours' models
            if model.shape is None and reader.shape is not None:
                model.prepare(reader.shape)
        for name, row in checked.items():
            self.models[name].absorb(row, round)
        return round

    def exchange(self, round: int) -> None:
        Exchange({name: model.learner for name, model in self.models.items() if model.learner}).exchange(round)

    def _shape(self) -> int | None:
        return next((model.shape for model in self.models.values() if model.shape is not None), None)


class Forecasters:
    def __init__(self, group: Group, shard: Shard | None = None) -> None:
        self.group, self.shard = group, shard
        self.models: dict[str, Forecaster] = {}

    def join(self, places: Mapping[str, Place]) -> None:
        self._places = places
        for name in self.models.keys() - places.keys():
            self.models[name].leave()
            self.group.alerts.pop(name, None)
            self.group.episodes.forget(name)
        self.models = {name: self.models.get(name) or Forecaster.member(self.group, name) for name in places}
        self.group.held = {name: self.group.held.get(name, []) for name in places}
        if self.shard:
            self.shard.join(places)
        self.group.on_opening = self._share

    def learn(self, rows: Round, round: int) -> int | None:
        group = self.group
        if group.sites is None:
            opening = Opening(group)
            for name, arguments in rows.items():
                with _blaming(name):
                    opening.add(name, *arguments)
            tick = opening.commit(round)
        else:
            checked = {}
            for name, arguments in rows.items():
                with _blaming(name):
                    checked[name] = group.read(name, *arguments)
            tick = group.learn(checked, round)
        return round if tick is None and group.calendar is None else tick

    def exchange(self, round: int) -> None:
        if self.shard:
            self.shard.exchange(round)

    def _share(self) -> None:
        assert self.group.sites
        self.shard = Shard(self.group.sites, self._places)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, TypeError) as error:
        raise NodeError(name, error) from None
