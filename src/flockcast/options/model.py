"""The model's options, declared once for `run`, `init` and `serve`.

`--help` reads this file, so the numerics are imported only by the methods that use them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import msgspec

from flockcast.errors import InputError, whole
from flockcast.options import limits
from flockcast.options.flags import Flag
from flockcast.options.layout import Layout, plain_spaces

if TYPE_CHECKING:
    from flockcast.model.columns import Covariates
    from flockcast.model.outputs import Outputs
    from flockcast.model.settings import Settings
    from flockcast.model.spec import Spec
    from flockcast.readings.calendar import Calendar
    from flockcast.sharing import Place, Sharing

SHAPES = ("ring", "complete", "none")

Edges = list[tuple[str, str]]


def passes_signals(share: str) -> bool:
    if share not in ("models", "signals"):
        raise InputError(f"share must be 'models' or 'signals', not {share!r:.40}")
    return share == "signals"


class Options(msgspec.Struct, frozen=True):
    """A new field is at once a flag of each command, a keyword of `flockcast.run`, and part of what is saved."""

    horizon: Annotated[int, Flag("STEPS", "How far to forecast.", revisable=True)] = 1
    seasons: Annotated[
        tuple[int, ...] | None, Flag("24,168", "Periods in steps, or none.", default="the usual, and one found")
    ] = None
    level: Annotated[float, Flag("SHARE", "What the interval should hold.", revisable=True)] = 0.9
    min: Annotated[
        float | None, Flag("X", "The least possible value.", default="0 until a value is negative", revisable=True)
    ] = None
    max: Annotated[float | None, Flag("X", "The greatest possible value.", revisable=True)] = None
    trainer: Annotated[str, Flag("ekf|pf|rbpf|sgd", "How each site learns.")] = "ekf"
    hidden: Annotated[int, Flag("N", "LSTM units; 0 leaves the linear path.")] = 4
    seed: Annotated[int, Flag("N", "One seed gives one result.")] = 0
    graph: Annotated[str | Edges, Flag("ring|complete|none|EDGES.csv", "Who shares with whom.")] = "ring"
    interval: Annotated[int, Flag("ROWS", "How often beliefs are exchanged.")] = 8
    quantiles: Annotated[tuple[float, ...], Flag("0.1,0.5,0.9", "Add a column for each.", revisable=True)] = ()
    holidays: Annotated[str | None, Flag("US-CA", "A country or a region, whose holidays are to count.")] = None
    pretrained: Annotated[bool, Flag("", "Use the pre-trained network, not only what is learnt from the rows.")] = True
    share: Annotated[
        str, Flag("models|signals", "Signals add each site's latest errors, which reveal its readings.", revisable=True)
    ] = "models"
    sum_over: Annotated[
        tuple[int, ...], Flag("7,28", "Also forecast the sum of that many steps, with its band.", revisable=True)
    ] = ()
    sensitivity: Annotated[str, Flag("low|normal|high", "How readily an episode is raised.", revisable=True)] = "normal"
    alert_above: Annotated[
        float | str | None, Flag("X|COL", "Warn while a coming step is likely to be above this.", revisable=True)
    ] = None
    alert_below: Annotated[
        float | str | None, Flag("X|COL", "Warn while a coming step is likely to be below this.", revisable=True)
    ] = None
    alert_chance: Annotated[float, Flag("SHARE", "How likely that must be.", revisable=True)] = 0.5
    foundation: Annotated[
        str | None, Flag("amazon/chronos-2", "Mix in a foundation model, by name or folder.", revisable=True)
    ] = None
    finds_period: bool = False  # no flag: true once the usual seasons have been filled in for none that were given

    def __post_init__(self) -> None:
        settings = self.settings()  # so that a bad option is refused before any table is read
        for name in ("sum_over", "alert_above", "alert_below", "foundation"):  # these have several spellings
            msgspec.structs.force_setattr(self, name, getattr(settings, name))
        if len(set(self.quantiles)) < len(self.quantiles):
            raise InputError("--quantiles names a level twice; give each once")
        whole("--interval", self.interval, 1, 10_000)
        passes_signals(self.share)

    @property
    def limit_columns(self) -> tuple[str | None, str | None]:
        return self.outputs().limit_columns

    def on(self, calendar: "Calendar") -> "Options":
        """With the step's usual seasons, if none were given."""
        if self.seasons is not None:
            return self
        return msgspec.structs.replace(self, seasons=calendar.seasons(), finds_period=True)

    def sharing(self) -> "Sharing":
        from flockcast.sharing import Sharing

        return Sharing(interval=self.interval, log=8 * self.interval, signals=passes_signals(self.share))

    def settings(self) -> "Settings":
        """As a `Forecaster` with these options has them. The covariates and the time grid come from the layout."""
        from flockcast.model.settings import Settings

        of_rows = {"known": (), "categories": (), "every": None, "timezone": None}
        return Settings.checked(msgspec.structs.asdict(self) | of_rows | {"minimum": self.min, "maximum": self.max})

    def outputs(self) -> "Outputs":
        return self.settings().outputs

    @staticmethod
    def covariates(layout: Layout) -> "Covariates":
        from flockcast.model.columns import Covariates

        return Covariates(layout.known, layout.past, layout.categories)

    def spec(self, layout: Layout, calendar: "Calendar | None") -> "Spec":
        from flockcast.model.driver.ensemble import resolve

        return resolve(self.settings().design(self.covariates(layout), calendar))

    def absent(self, names: Sequence[str]) -> set[str]:
        """The ends of edges that are not among `names`."""
        return {end for edge in self._edges(names) for end in edge} - set(names)

    def places(self, names: Sequence[str], strict: bool = True) -> dict[str, "Place"]:
        """Unless `strict`, an edge may name a site that has not joined yet."""
        import networkx as nx

        from flockcast.sharing.graph import places

        if isinstance(self.graph, str):
            if self.graph == "complete":
                limits.check("the number of sites in a complete graph", len(names), limits.COMPLETE)
            graph = {"ring": nx.cycle_graph, "complete": nx.complete_graph, "none": nx.empty_graph}[self.graph](names)
        else:
            graph = nx.empty_graph(names)
            if strict and (absent := self.absent(names)):
                raise InputError(f"--graph has an edge to {min(absent)!r}, which is not a site; remove or correct it")
            graph.add_edges_from(edge for edge in self._edges(names) if edge[0] in graph and edge[1] in graph)
        return {place.name: place for place in places(graph, self.sharing()).values()} if names else {}

    def _edges(self, names: Sequence[str]) -> Edges:
        """The listed ones. An end also matches the name that a table's reader makes of it, with plain spaces."""
        if isinstance(self.graph, str):
            return []
        sites = set(names)
        unmatched = {end for edge in self.graph for end in edge} - sites
        respaced = {end: plain for end in unmatched if (plain := plain_spaces(end)) in sites}
        return [(respaced.get(a, a), respaced.get(b, b)) for a, b in self.graph]
