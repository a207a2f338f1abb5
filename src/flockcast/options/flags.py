"""How a field of a record says that it is also a flag of the commands, and a keyword of `flockcast.run`."""

from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec


@dataclass(frozen=True)
class Flag:
    """As in `horizon: Annotated[int, Flag("STEPS", "How far to forecast.")] = 1`. The field gives the rest.

    A tuple is typed with commas. A `bool` is a switch with no metavar, and `--no-name` if it starts as True.
    """

    metavar: str
    help: str
    default: str | None = None  # in words, where the field's own default says too little
    revisable: bool = False  # whether it may differ from that of the saved state


class Declaration(NamedTuple):
    flag: Flag
    type: Any  # without its `| None`
    default: object


@cache
def declared(record: type[msgspec.Struct]) -> dict[str, Declaration]:
    """The fields that are flags, by name."""
    hints = get_type_hints(record, include_extras=True)
    found = {}
    for field in msgspec.structs.fields(record):
        match get_args(hints[field.name]):
            case (kind, Flag() as flag):
                found[field.name] = Declaration(flag, _required(kind), field.default)
    return found


def spelt(name: str) -> str:
    """A field's name on the command line."""
    return "--" + name.replace("_", "-")


def _required(kind: Any) -> Any:
    others = [part for part in get_args(kind) if part is not NoneType]
    return others[0] if isinstance(kind, UnionType) and len(others) == 1 else kind
