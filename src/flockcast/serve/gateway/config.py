"""service.toml, and how flags, a saved run or a flock's folder make it."""

import secrets
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from flockcast.errors import InputError
from flockcast.model.driver.ensemble import spec_for
from flockcast.options.flags import declared
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.files import GROUPS, NODE, NODE_STATE, SERVICE, Files
from flockcast.serve.engine.from_run import handovers
from flockcast.serve.engine.groups import Groups
from flockcast.serve.flock import config
from flockcast.serve.flock.config import NodeConfig
from flockcast.serve.flock.model import FlockModel, check_gateway_trainer, from_flags, from_replay, revised, saved_run
from flockcast.serve.gateway.serving import FILES, Serving

if TYPE_CHECKING:
    from flockcast.batch.store import State

KEYS = {"site": "site", "time": "time"}  # of a row, unless flags name others


class ServiceConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    identity: str  # at the broker, which keeps a session under it
    serving: Serving
    columns: Layout
    model: Options
    calendar: Calendar
    has_token: bool = False  # so that a start which has lost its environment does not serve everyone


class Plan(msgspec.Struct, frozen=True):
    """What a start has settled. Nothing is written until `commit`."""

    folder: Path
    config: ServiceConfig
    member: NodeConfig | None  # where the gateway is one of a flock
    state: Path | None  # of the run to go on from

    def commit(self) -> None:
        """service.toml comes last, so a first start that was cut short is simply made again."""
        if not (self.folder / SERVICE).exists():
            if self.state:
                self._take_over(self.state)
        elif config.read(self.folder / SERVICE, ServiceConfig) == self.config:
            return  # so that it starts on a full disk too
        config.write(self.folder / SERVICE, self.config)

    def _take_over(self, state: Path) -> None:
        """New sites will join the largest group."""
        files, groups, sizes = Files(self.folder), None, Counter[str]()
        for handover in handovers(state, takes_late_rows=True):
            if self.config.model.has_groups and (own := handover.group_sizes()):
                sizes.update(own)
                trees = handover.groups_tree() | (groups.trees if groups else {})  # a group's first block taught it
                groups = Groups(handover.spec, trees, max(sorted(sizes), key=sizes.__getitem__))
            for name in handover.names:
                files.write(name, handover.checkpoint(name, is_grouped=bool(groups)).to_bytes())
        if groups:
            groups.save(self.folder / GROUPS)


def plan(folder: Path, flags: Mapping[str, object], state: Path | None) -> Plan:
    given = {name: value for name, value in flags.items() if name in declared(Serving)}
    flags = {name: value for name, value in flags.items() if name not in given}
    member = config.read(folder / NODE, NodeConfig) if (folder / NODE).exists() else None
    if (folder / NODE_STATE).exists():
        raise InputError(f"{folder} is a node's folder; start it with flockcast node, or move {NODE_STATE} away")

    if (folder / SERVICE).exists():
        saved = config.read(folder / SERVICE, ServiceConfig)
        model = revised(FlockModel(saved.columns, saved.model, saved.calendar), flags)
        identity, serving, replay, had_token = saved.identity, saved.serving, None, saved.has_token
    else:
        replay = saved_run(state) if state else None
        model = _first_model(flags, member, replay)
        identity, had_token, columns = f"flockcast-{secrets.token_hex(6)}", False, model.columns
        serving = Serving(duplicates=columns.duplicates, fill=columns.fill, lateness=columns.lateness)
    if model.calendar is None or not model.columns.time:
        raise InputError("a gateway needs rows with times; give the step with --every, such as --every 1h")
    if member:
        _check_member(model, member)
    serving = replace(serving, **{name: _setting(name, value) for name, value in given.items()})
    has_token = serving.token() is not None
    if had_token and not has_token and given.get("token_file") != "none":
        raise InputError(
            "this gateway had a token, and now has none; set FLOCKCAST_TOKEN or --token-file, "
            "or drop the token on purpose with --token-file none"
        )
    settled = ServiceConfig(1, identity, serving, model.columns, model.options, model.calendar, has_token)
    return Plan(folder, settled, member, state if replay else None)


def _first_model(flags: dict[str, object], member: NodeConfig | None, replay: "State | None") -> FlockModel:
    site, graph = flags.pop("site", None), {"graph": flags.pop("graph")} if "graph" in flags else {}
    if replay:
        model = from_replay(replay, flags | graph)
    elif member:
        model = revised(FlockModel(member.columns, member.model, member.calendar), flags)
        model = model.on_graph(graph.get("graph"))  # node.toml has the flock's, and this is its own sites'
    elif "every" not in flags:
        raise InputError("a new gateway needs --target and --every, as in --target load --every 1h")
    else:
        model = from_flags({"time": KEYS["time"]} | flags).on_graph(graph.get("graph"))
    own = model.columns.site if "," not in (model.columns.site or "") else None
    model = model._replace(columns=replace(model.columns, site=site or own or KEYS["site"], wide=False))
    model.check_keys(model.columns.site)
    return model


def _check_member(model: FlockModel, member: NodeConfig) -> None:
    check_gateway_trainer(model.options)
    if spec_for(model.options, model.columns, model.calendar) != spec_for(
        member.model, member.columns, member.calendar
    ):
        raise InputError(f"this gateway's model is not that of its flock, in {NODE}; give both the same flags")


def _setting(name: str, value: object) -> object:
    if value == "none":
        return declared(Serving)[name].default
    return str(Path(str(value)).resolve()) if name in FILES and value != "system" else value
