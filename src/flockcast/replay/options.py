"""The options that `run` and `init` have in common, and what they make."""

from collections.abc import Iterable, Sequence
from datetime import tzinfo
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import networkx as nx
from msgspec.structs import asdict, replace

from flockcast import limits, tables
from flockcast.calendar import Calendar
from flockcast.errors import InputError, whole
from flockcast.models.covariates import Covariates
from flockcast.models.forecaster import Forecaster, Shape
from flockcast.sharing import Place, Sharing
from flockcast.sharing.graph import places
from flockcast.tables import Layout
from flockcast.tables.layout import fold

_SHAPES = {"ring": nx.cycle_graph, "complete": nx.complete_graph, "none": nx.empty_graph}
_OF_THE_FILE = ("encoding", "dates", "decimal", "duplicates", "missing", "sheet")  # may differ from night to night


class Options(msgspec.Struct, frozen=True):
    """Each field is the flag of the same name."""

    horizon: int = 1
    seasons: tuple[int, ...] | None = None
    level: float = 0.9
    min: float | None = None
    max: float | None = None
    trainer: str = "ekf"
    hidden: int = 4
    seed: int = 0
    graph: str | list[tuple[str, str]] = "ring"
    interval: int = 8

    def __post_init__(self) -> None:
        self.forecaster()  # so that a bad option is refused before any table is read
        whole("--interval", self.interval, 1, 10_000)

    def sharing(self) -> Sharing:
        return Sharing(interval=self.interval, log=8 * self.interval)

    def forecaster(self, known: tuple[str, ...] = ()) -> Forecaster:
        bounds: dict[str, Any] = {"minimum": self.min, "maximum": self.max, "level": self.level}
        return Forecaster(
            self.horizon, self.seasons, trainer=self.trainer, hidden=self.hidden, known=known, seed=self.seed, **bounds
        )

    def model(self, layout: Layout, calendar: Calendar | None, place: Place) -> Forecaster:
        model = self.forecaster(layout.known)
        model.join(place)
        model.prepare(Shape(Covariates(layout.known, layout.past, layout.categories), calendar))
        return model

    def absent(self, names: Sequence[str]) -> set[str]:
        """The ends of edges that are not among `names`."""
        return set() if isinstance(self.graph, str) else {name for edge in self.graph for name in edge} - set(names)

    def places(self, names: Sequence[str], strict: bool = True) -> dict[str, Place]:
        """Unless `strict`, an edge may name a site that has not joined yet."""
        if isinstance(self.graph, str):
            if self.graph == "complete":
                limits.check("the number of sites in a complete graph", len(names), limits.COMPLETE)
            graph = _SHAPES[self.graph](names)
        else:
            graph = nx.empty_graph(names)
            if strict and (absent := self.absent(names)):
                raise InputError(f"--graph has an edge to {min(absent)!r}, which is not a site; remove or correct it")
            graph.add_edges_from(edge for edge in self.graph if edge[0] in graph and edge[1] in graph)
        return {place.name: place for place in places(graph, self.sharing()).values()}


def configure(
    flags: dict[str, Any], saved: tuple[Layout, Options, Calendar | None] | None = None
) -> tuple[Layout, Options]:
    """Sort the flags that were given. On top of `saved` ones, a flag that would change the model is refused."""
    flags = {name: _tidy(name, value, flags.get("encoding")) for name, value in flags.items() if value is not None}
    layout, options, calendar = saved or (Layout(), Options(), None)
    before = asdict(layout) | asdict(options)
    del before["usual_decimal"]
    if calendar and layout.time:  # the step and the zone may have been inferred
        before |= {"every": calendar, "timezone": calendar.zone}
    for name, value in flags.items():
        if name not in before:
            raise InputError(f"there is no option {name!r}; there are {', '.join(before)}")
        if saved and name not in _OF_THE_FILE and not _same(name, value, before[name]):
            was = _shown(before[name])
            raise InputError(f"--{name} differs from the saved state ({was}); leave it out, or start a new --state")
    changes = {name: value for name, value in flags.items() if not saved or name in (*_OF_THE_FILE, "graph")}
    return (
        replace(layout, **{name: value for name, value in changes.items() if name in layout.__struct_fields__}),
        replace(options, **{name: value for name, value in changes.items() if name in options.__struct_fields__}),
    )


def _tidy(name: str, value: Any, encoding: str | None) -> Any:
    if name in ("past", "known", "missing", "categories"):
        if isinstance(value, str):
            return tuple(filter(None, map(str.strip, value.split(","))))
        return tuple(map(str, value if isinstance(value, Iterable) else [value]))
    if name == "time" and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if name in Layout.__struct_fields__ and name != "wide":
        if not isinstance(value, str | Real | tzinfo):
            raise InputError(f"{name} must be one name or word, not {value!r:.40}")
        return str(value)
    if name == "seasons":
        return _seasons(value)
    return _graph(value, encoding) if name == "graph" else value


def _seasons(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, str):
        try:
            value = [] if value == "none" else [int(word) for word in value.split(",") if word.strip()]
        except ValueError:
            raise InputError(f"--seasons must be numbers of steps, such as 24,168, or none, not {value!r}") from None
    return Forecaster(seasons=value).settings.seasons


def _graph(value: Any, encoding: str | None) -> Any:
    """The name of a shape, or a list of edges."""
    if isinstance(value, nx.Graph):
        return [(str(a), str(b)) for a, b in value.edges()]
    if not isinstance(value, str | PathLike):
        raise InputError(f"graph must be ring, complete, none, a file or a NetworkX graph, not {value!r:.40}")
    if str(value) in _SHAPES:
        return value
    if not Path(value).exists():
        raise InputError(f"--graph must be ring, complete, none or a file of edges; there is no {str(value)!r}")
    return tables.read_edges(value, encoding)


def _shown(saved: Any) -> str:
    if isinstance(saved, Calendar):
        return saved.describe()
    return "an edge list" if isinstance(saved, list) else repr(saved)


def _same(name: str, given: Any, saved: Any) -> bool:
    if name == "graph" and isinstance(given, list):
        return isinstance(saved, list)  # a new site needs new edges
    if name == "every" and saved:
        return bool(saved.has_step(given))
    if name in ("target", "time", "site"):
        return saved is not None and fold(given) == fold(saved)
    if name == "categories":
        return set(given) <= set(saved)
    return set(given) == set(saved) if name in ("past", "known") else bool(given == saved)
