"""flock.toml, which `init` keeps, each node's node.toml, and how these and service.toml are read and written."""

from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from flockcast import storage
from flockcast.errors import InputError, positive
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.options.regression import Regression
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.endpoint import DEADLINE
from flockcast.sharing import Place, Sharing
from flockcast.sharing.graph import uniform
from flockcast.transport.addresses import host_and_port

FLOCK = "flock.toml"

Config = TypeVar("Config")


class FlockConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: Literal[1]
    nodes: dict[str, str]  # the address that is dialled, in the ring's order
    columns: Layout
    model: Options
    calendar: Calendar | None = None
    gateways: bool = False  # whether the members are gateways, and not nodes
    regression: Regression | None = None  # where the nodes regress, and do not forecast


class NodeConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: Literal[1]
    name: str
    listen: str
    deadline: float = DEADLINE  # seconds that a round of particles may take
    exponent: float
    neighbours: dict[str, str]
    columns: Layout
    model: Options
    calendar: Calendar | None = None
    regression: Regression | None = None

    def __post_init__(self) -> None:
        positive("deadline", self.deadline)
        positive("exponent", self.exponent)
        for address in (self.listen, *self.neighbours.values()):
            host_and_port(address)

    def place(self) -> Place:
        neighbours = tuple(sorted(self.neighbours))
        return Place(self.name, neighbours, uniform(len(neighbours)), self.exponent, Sharing.of(self.model))


def read(path: Path, kind: type[Config]) -> Config:
    try:
        return msgspec.toml.decode(path.read_bytes(), type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def write(path: Path, config: msgspec.Struct) -> None:
    storage.write(path, msgspec.toml.encode(_without_none(msgspec.to_builtins(config))))


def _without_none(value: object) -> object:
    """TOML has no null."""
    if not isinstance(value, dict):
        return value
    return {key: _without_none(part) for key, part in value.items() if part is not None}
