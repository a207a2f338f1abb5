"""What live sites forecast, and with which model: from flags alone, or from a saved run."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.options.layout import Carryover, Layout
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar, infer_calendar, parse_time
from flockcast.readings.configure import configure
from flockcast.readings.steps import Rule

if TYPE_CHECKING:
    from flockcast.batch.store import State


class FlockModel(NamedTuple):
    columns: Layout
    options: Options
    calendar: Calendar | None  # None where rows have no times

    def on_graph(self, graph: object) -> Self:
        """With None, on the usual one."""
        if graph is None:
            return self._replace(options=self.options.with_usual_graph())
        return self._replace(options=replace(self.options, graph=configure({"graph": graph})[1].graph))

    def check_keys(self, other: str | None) -> None:
        """`other` is one more key that a row has."""
        columns = self.columns
        keys = columns.target, columns.time, *columns.past, *columns.known, columns.censored, other
        names = [key for key in keys if key]
        if len(set(names)) < len(names):
            raise InputError(f"each column needs its own name and one role, and no other may be called {other!r}")


def from_flags(flags: Mapping[str, object]) -> FlockModel:
    origins = [flags["origin"]] if "origin" in flags else []
    columns, options = configure({**flags, "origin": None})
    if not columns.target:
        raise InputError("name the value to forecast with --target")
    if bool(columns.time) != bool(columns.every) or ((origins or columns.timezone) and not columns.time):
        raise InputError("a time grid needs both --time and --every, as in --time time --every 1h")
    if not columns.every:
        return FlockModel(columns, options, None)
    calendar = infer_calendar([parse_time(origin) for origin in origins], columns.every, columns.timezone)
    return FlockModel(columns, options.with_usual_seasons(calendar.seasons()), calendar)


def check_gateway_trainer(options: Options) -> None:
    if options.trainer != "ekf":
        raise InputError("gateways pass beliefs to one another, so a flock of them needs --trainer ekf")


def saved_run(state: Path) -> "State":
    from flockcast.batch.store import replay_store  # which loads the table readers

    if not (replay := replay_store(state).load()):
        raise InputError(f"there is no saved run in {state}; make one with flockcast run --state")
    return replay


def from_replay(replay: "State", flags: Mapping[str, object]) -> FlockModel:
    """The model is the replay's. The graph is free, and so are the keys that its table had no one column for."""
    columns = replace(replay.layout, memory=Carryover(snaps=True) if Rule.of(replay.layout, None).snaps else None)
    if columns.wide:
        columns = replace(columns, target=flags.get("target", "y"))
    if "," in (columns.time or ""):
        columns = replace(columns, time=flags.get("time", "time"))
    model = FlockModel(columns, replay.options, replay.calendar)
    return revised(model.on_graph(flags["graph"]) if "graph" in flags else model, flags)


def revised(model: FlockModel, flags: Mapping[str, object]) -> FlockModel:
    """Flags that are given again must agree with the saved ones, but for those that may change."""
    if "origin" in flags:
        origin = [parse_time(flags["origin"])]
        if (
            not model.columns.every
            or infer_calendar(origin, model.columns.every, model.columns.timezone) != model.calendar
        ):
            raise InputError("the time grid is already laid, so leave out --origin")
    return FlockModel(*configure({**flags, "origin": None}, model), model.calendar)
