"""`flockcast init`: a new flock's folders, or a change to its members."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flockcast.errors import InputError, whole
from flockcast.model import foundation
from flockcast.options.flags import declared, spelt
from flockcast.options.regression import OF_MODEL, Regression
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.files import NODE, Files, make_folder
from flockcast.serve.engine.from_run import handovers
from flockcast.serve.engine.neighbours import Membership
from flockcast.serve.flock import authority, config, model
from flockcast.serve.flock.config import FLOCK, FlockConfig, NodeConfig
from flockcast.serve.flock.members import Changes
from flockcast.sharing import Place
from flockcast.sharing.graph import node_places
from flockcast.storage import flush_folder
from flockcast.transport.addresses import host_and_port
from flockcast.transport.webhook import Receiver

if TYPE_CHECKING:
    from flockcast.batch.store import State


def initialise(
    folder: Path,
    flags: dict[str, object],
    state: Path | None,
    changes: Changes,
    days: int,
    webhook: Receiver,
    check_regression: Callable[[FlockConfig, Place], None],
) -> list[str]:
    """Everything is checked before anything is written. Returns what to tell the user."""
    whole("--days", days, 1, 10_000)
    url = webhook.url
    if webhook.format and url is None:
        raise InputError("--webhook-format needs --webhook")
    exists = (folder / FLOCK).exists()
    if exists and (changes.founding or state):
        raise InputError(f"{folder} already holds a flock; change it with --add, --remove or --renew")
    if not exists and not changes.founding:
        raise InputError(f"there is no flock in {folder}; start one with --nodes a=HOST:PORT,b=HOST:PORT")
    if state and "inputs" in flags:
        raise InputError("nodes that regress start afresh, so leave out --state")
    replay = _replay(state, changes) if state else None
    flock = _existing(folder, flags) if exists else _new(flags, replay)
    flock = replace(flock, nodes=changes.apply(flock.nodes))
    places = node_places(flock.model, list(flock.nodes), strict=not (exists or replay))
    if url is not None and flock.regression:
        raise InputError("--webhook is for episodes, and nodes that regress raise none; leave it out")
    if flock.model.foundation and "foundation" in flags:
        foundation.load(flock.model.foundation)
    (check_regression if flock.regression else _check)(flock, next(iter(places.values())))

    if not exists:
        make_folder(folder)
        authority.create(folder)
    told = []
    for name, place in places.items():
        path = folder / name / NODE
        changed = _write_node(path, flock, place, changes)
        if url is not None:
            webhook.remembered_in(path.parent)
        if name in changes.added or name in changes.renewed:
            authority.issue(folder, name, host_and_port(flock.nodes[name])[0], days)
        if name in changes.added and flock.gateways:
            told.append(f"flockcast serve {shlex.quote(str(path.parent))}")
        elif name in changes.added:
            remark = "  # with no saved site, it starts afresh" if replay and name not in replay.names else ""
            told.append(f"flockcast node {shlex.quote(str(path))}{remark}")
        elif changed or name in changes.renewed or url is not None:
            files = "node.toml" if url in (None, "none") else "node.toml, webhook.url"
            told.append(f"{path.parent} has changed: copy {files}, node.pem and node.key over, and restart it")
    for handover in handovers(state, places.keys()) if state else ():
        for name in places.keys() & handover.names:
            Files(folder / name, name).write(name, handover.checkpoint(name).to_bytes())
    config.write(folder / FLOCK, flock)
    return told or ["Nothing changed; see --add, --remove, --renew and --listen."]


def _replay(state: Path, changes: Changes) -> "State":
    replay = model.saved_run(state)
    if not changes.added.keys() & {*replay.names}:
        raise InputError(f"no node is named after a site of the saved run, such as {next(iter(replay.names), '')!r}")
    return replay


def _existing(folder: Path, flags: dict[str, object]) -> FlockConfig:
    flock = config.read(folder / FLOCK, FlockConfig)
    if flock.regression:
        Regression.of(flags, flock.regression)
    flags = _of_model(flags, regresses=flock.regression is not None)
    return replace(
        flock, model=model.revised(model.FlockModel(flock.columns, flock.model, flock.calendar), flags).options
    )


def _new(flags: dict[str, object], replay: "State | None") -> FlockConfig:
    """Rows that name their site are for gateways."""
    regression = Regression.of(flags) if "inputs" in flags else None
    flags, gateways = _of_model(flags, regresses=regression is not None), "site" in flags
    if regression:
        if not regression.inputs or flags.get("target") == "x":
            raise InputError("name the inputs, as in --inputs a,b, and give the target another name than x")
        return FlockConfig(1, {}, *model.from_flags(flags), regression=regression)
    if gateways and replay:
        raise InputError("a gateway starts from a saved run with flockcast serve --state, so leave it out here")
    if gateways:
        flags = {"time": "time"} | flags
    made = model.from_replay(replay, flags) if replay else model.from_flags(flags)
    made.check_keys(made.columns.site if gateways else "future")
    return FlockConfig(1, {}, *made, gateways)


def _of_model(flags: dict[str, object], regresses: bool) -> dict[str, object]:
    """Less those of the regression. A flag for the other kind of node is refused."""
    others = {name: value for name, value in flags.items() if name not in declared(Regression)}
    if regresses and (unused := others.keys() - {"target", *OF_MODEL}):
        raise InputError(f"{spelt(min(unused))} is for nodes that forecast, and these regress; leave it out")
    if not regresses and (unused := flags.keys() - others.keys()):
        raise InputError(f"{spelt(min(unused))} is for a new flock of nodes that regress, which --inputs starts")
    return others


def _check(flock: FlockConfig, place: Place) -> None:
    if flock.model.trainer in ("pf", "rbpf") and not flock.columns.time:
        raise InputError("live particles walk once for each point of a time grid, so they need --time and --every")
    if flock.gateways:
        model.check_gateway_trainer(flock.model)
    core = Core(flock.columns, flock.model, flock.calendar, Membership(place, is_gateway=False))
    core.add(place.name, life=0)
    core.neighbours.largest_message()


def _write_node(path: Path, flock: FlockConfig, place: Place, changes: Changes) -> bool:
    """Whether node.toml has changed. Its `listen` and `deadline` stay as the user left them."""
    name = place.name
    old = config.read(path, NodeConfig) if path.exists() and name not in changes.added else None
    new = NodeConfig(
        version=1,
        name=name,
        listen=changes.listen.get(name, old.listen if old else flock.nodes[name]),
        exponent=place.exponent,
        neighbours={other: flock.nodes[other] for other in place.neighbours},
        columns=flock.columns,
        model=replace(flock.model, graph="none"),  # a node knows only its neighbours
        calendar=flock.calendar,
        regression=flock.regression,
    )
    if old:
        new = replace(new, deadline=old.deadline)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    flush_folder(path.parent.parent)
    config.write(path, new)
    return new != old
