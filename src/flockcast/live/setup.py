"""`flockcast init`: a new flock's folders, or a change to its members."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from flockcast.calendar import Calendar
from flockcast.errors import InputError, whole
from flockcast.live import authority, config
from flockcast.live.config import FlockConfig, NodeConfig
from flockcast.live.journal import STATE, Checkpoint
from flockcast.live.node import largest_message
from flockcast.replay.flock import Flock
from flockcast.replay.options import configure
from flockcast.replay.store import Store

FLOCK, NODE = "flock.toml", "node.toml"


class Changes(NamedTuple):
    """The flags of those names."""

    nodes: str | None
    listen: str | None
    add: str | None
    remove: str | None
    renew: str | None
    days: int


def initialise(folder: Path, flags: dict[str, Any], state: Path | None, changes: Changes) -> list[str]:
    """Everything is checked before anything is written. Returns what to tell the user."""
    exists, days = (folder / FLOCK).exists(), whole("--days", changes.days, 1, 10_000)
    if exists and (changes.nodes or state):
        raise InputError(f"{folder} already holds a flock; change it with --add, --remove or --renew")
    if not exists and not changes.nodes:
        raise InputError(f"there is no flock in {folder}; start one with --nodes a=HOST:PORT,b=HOST:PORT")
    replay = Store(state).load() if state else None
    if state and not replay:
        raise InputError(f"there is no saved run in {state}; make one with flockcast run --state")
    before = config.read(folder / FLOCK, FlockConfig) if exists else _new(flags, replay)
    _, options = configure(flags, (before.columns, before.model)) if exists else (None, before.model)

    added, listen = _addresses(changes.nodes) | _addresses(changes.add), _addresses(changes.listen)
    removed, renewed = (
        [name.strip() for name in names.split(",")] if names else [] for names in (changes.remove, changes.renew)
    )
    nodes = {name: address for name, address in before.nodes.items() if name not in removed}
    for name, address in added.items():
        if name.casefold() in map(str.casefold, nodes) or address in nodes.values():
            raise InputError(f"the name or the address of {name}={address} is taken; give each node its own")
        nodes[name] = address
    if unknown := ({*listen, *renewed} - {*nodes}) | ({*removed} - {*before.nodes}):
        raise InputError(f"there is no node {min(unknown)!r}; there are {', '.join(nodes)}")
    if replay and not nodes.keys() & replay.sites.keys():
        raise InputError(f"no node is named after a site of the saved run, such as {next(iter(replay.sites))!r}")
    flock, places = (
        replace(before, nodes=nodes, model=options),
        options.places(list(nodes), strict=not (exists or replay)),
    )
    largest_message(options.model(flock.columns, flock.calendar, next(iter(places.values()))))

    folder.mkdir(parents=True, exist_ok=True)
    if not exists:
        authority.create(folder)
    told = []
    for name, place in places.items():
        path = folder / name / NODE
        path.parent.mkdir(mode=0o700, exist_ok=True)
        old = config.read(path, NodeConfig) if path.exists() and name not in added else None
        new = NodeConfig(
            version=1,
            name=name,
            listen=listen.get(name, old.listen if old else nodes[name]),
            exponent=place.exponent,
            neighbours={other: nodes[other] for other in place.neighbours},
            columns=flock.columns,
            model=replace(options, graph="none"),  # a node knows only its neighbours
            calendar=flock.calendar,
        )
        new = replace(new, deadline=old.deadline) if old else new
        if name in added or name in renewed:
            authority.issue(folder, name, config.host(nodes[name]), days)
        if replay and name in replay.sites:
            Checkpoint(replay.sites[name].model, 0).save(path.with_name(STATE))
        config.write(path, new)
        if name in added:
            told.append(
                f"flockcast node {path}"
                + ("  # with no saved site, it starts afresh" if replay and name not in replay.sites else "")
            )
        elif name in renewed or new != old:
            told.append(
                f"{path.parent} has changed: copy node.toml, node.pem and node.key to its machine, and restart it"
            )
    config.write(folder / FLOCK, flock)
    return told or ["Nothing changed; see --add, --remove, --renew and --listen."]


def _new(flags: dict[str, Any], replay: Flock | None) -> FlockConfig:
    if replay:
        layout = replace(replay.layout, target=flags.get("target", "y")) if replay.layout.wide else replay.layout
        graph = {"graph": flags.pop("graph")} if "graph" in flags else {}
        layout, options = configure(flags, (layout, replay.options))
        options = replace(options, graph=configure(graph)[1].graph) if graph else options
        calendar: Calendar | None = replay.calendar
    else:
        layout, options = configure(flags)
        if not layout.target:
            raise InputError("name the value to forecast with --target")
        if bool(layout.time) != bool(layout.every):
            raise InputError("--time and --every go together, as in --time time --every 1h")
        calendar = Calendar.infer([], layout.every, layout.timezone) if layout.every else None
        options = replace(
            options, seasons=calendar.seasons() if calendar and options.seasons is None else options.seasons
        )
    if options.trainer in ("pf", "rbpf") and not layout.time:
        raise InputError("live particles walk once for each point of a time grid, so they need --time and --every")
    names = [name for name in (layout.target, layout.time, *layout.past, *layout.known, "future") if name]
    if len(set(names)) < len(names):
        raise InputError("each column needs its own name and one role, and none may be called 'future'")
    return FlockConfig(1, {}, layout, options, calendar)


def _addresses(text: str | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for part in text.split(",") if text else ():
        name, _, address = (word.strip() for word in part.partition("="))
        if (
            not re.fullmatch(r"\w([\w .+-]*\w)?", name)
            or len(name.encode()) > 64
            or name.endswith((".pem", ".key", ".toml"))
        ):
            raise InputError(f"{name!r} cannot name a node and its folder; use up to 64 letters, digits, - and _")
        if name in found:
            raise InputError(f"the node {name!r} is named twice")
        config.host(address)
        found[name] = address
    return found
