"""`flockcast init`: a new flock's folders, or a change to its members."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from flockcast.calendar import infer_calendar, parse_time
from flockcast.configure import configure
from flockcast.errors import InputError, whole
from flockcast.live import authority, config
from flockcast.live.config import FlockConfig, NodeConfig
from flockcast.live.journal import STATE, Checkpoint
from flockcast.live.members import Changes
from flockcast.live.node import largest_message
from flockcast.replay.flock import Flock
from flockcast.replay.store import Store
from flockcast.sharing import Place

FLOCK, NODE = "flock.toml", "node.toml"


def initialise(folder: Path, flags: dict[str, Any], state: Path | None, changes: Changes, days: int) -> list[str]:
    """Everything is checked before anything is written. Returns what to tell the user."""
    whole("--days", days, 1, 10_000)
    exists = (folder / FLOCK).exists()
    if exists and (changes.founding or state):
        raise InputError(f"{folder} already holds a flock; change it with --add, --remove or --renew")
    if not exists and not changes.founding:
        raise InputError(f"there is no flock in {folder}; start one with --nodes a=HOST:PORT,b=HOST:PORT")
    replay = _replay(state, changes) if state else None
    flock = _existing(folder, flags) if exists else _from_replay(replay, flags) if replay else _from_flags(flags)
    flock = replace(flock, nodes=changes.apply(flock.nodes))
    places = flock.model.places(list(flock.nodes), strict=not (exists or replay))
    _check(flock, next(iter(places.values())))

    if not exists:
        folder.mkdir(parents=True, exist_ok=True)
        authority.create(folder)
    told = []
    for name, place in places.items():
        path = folder / name / NODE
        changed = _write_node(path, flock, place, changes)
        if name in changes.added or name in changes.renewed:
            authority.issue(folder, name, config.host(flock.nodes[name]), days)
        if replay and name in replay.sites:
            Checkpoint(replay.sites[name].model, 0).save(path.with_name(STATE))
        if name in changes.added:
            afresh = replay and name not in replay.sites
            told.append(f"flockcast node {path}" + ("  # with no saved site, it starts afresh" if afresh else ""))
        elif changed or name in changes.renewed:
            told.append(f"{path.parent} has changed: copy node.toml, node.pem and node.key over, and restart it")
    config.write(folder / FLOCK, flock)
    return told or ["Nothing changed; see --add, --remove, --renew and --listen."]


def _replay(state: Path, changes: Changes) -> Flock:
    if not (replay := Store(state).load()):
        raise InputError(f"there is no saved run in {state}; make one with flockcast run --state")
    if not changes.added.keys() & replay.sites.keys():
        raise InputError(f"no node is named after a site of the saved run, such as {next(iter(replay.sites))!r}")
    return replay


def _existing(folder: Path, flags: dict[str, Any]) -> FlockConfig:
    flock = config.read(folder / FLOCK, FlockConfig)
    _, options = configure(_without_origin(flags), (flock.columns, flock.model, flock.calendar))
    return replace(flock, model=options)


def _from_replay(replay: Flock, flags: dict[str, Any]) -> FlockConfig:
    """The model is the replay's. The graph is free, and so are the keys that its table had no one column for."""
    layout, options = replace(replay.layout, memory=None), replay.options
    if layout.wide:
        layout = replace(layout, target=flags.get("target", "y"))
    if "," in (layout.time or ""):
        layout = replace(layout, time=flags.get("time", "time"))
    if "graph" in flags:
        options = replace(options, graph=configure({"graph": flags["graph"]})[1].graph)
    return FlockConfig(1, {}, *configure(_without_origin(flags), (layout, options, replay.calendar)), replay.calendar)


def _from_flags(flags: dict[str, Any]) -> FlockConfig:
    origins = [flags["origin"]] if "origin" in flags else []
    layout, options = configure(flags | {"origin": None})
    if not layout.target:
        raise InputError("name the value to forecast with --target")
    if bool(layout.time) != bool(layout.every) or ((origins or layout.timezone) and not layout.time):
        raise InputError("a time grid needs both --time and --every, as in --time time --every 1h")
    if not layout.every:
        return FlockConfig(1, {}, layout, options)
    calendar = infer_calendar([parse_time(origin) for origin in origins], layout.every, layout.timezone)
    seasons = calendar.seasons() if options.seasons is None else options.seasons
    return FlockConfig(1, {}, layout, replace(options, seasons=seasons), calendar)


def _without_origin(flags: dict[str, Any]) -> dict[str, Any]:
    if "origin" in flags:
        raise InputError("the time grid is already laid, so leave out --origin")
    return flags


def _check(flock: FlockConfig, place: Place) -> None:
    columns = flock.columns
    if flock.model.trainer in ("pf", "rbpf") and not columns.time:
        raise InputError("live particles walk once for each point of a time grid, so they need --time and --every")
    names = [name for name in (columns.target, columns.time, *columns.past, *columns.known, "future") if name]
    if len(set(names)) < len(names):
        raise InputError("each column needs its own name and one role, and none may be called 'future'")
    largest_message(flock.model.model(columns, flock.calendar, place))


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
    )
    if old:
        new = replace(new, deadline=old.deadline)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    config.write(path, new)
    return new != old
