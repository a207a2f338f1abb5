"""How a field of a record says that it is also a flag of the commands, and a keyword of `flockcast.run`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import msgspec

Declared = TypeVar("Declared", bound=msgspec.Struct)


@dataclass(frozen=True)
class Flag:
    """As in `horizon: Annotated[int, Flag("STEPS", "How far to forecast.")] = 1`. The field gives the rest.

    A function may follow the flag. It checks the field's value, and returns it in one spelling.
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
    field: str  # its name in Python, where the flag's is shorter
    check: Callable[[Any], object] | None


@cache
def declared(record: type[msgspec.Struct]) -> dict[str, Declaration]:
    """The fields that are flags, by the name of the flag."""
    hints = get_type_hints(record, include_extras=True)
    found = {}
    for field in msgspec.structs.fields(record):
        match get_args(hints[field.name]):
            case (kind, Flag() as flag, *checks):
                check = checks[0] if checks else None
                found[field.encode_name] = Declaration(flag, _required(kind), field.default, field.name, check)
    return found


def check_fields(record: msgspec.Struct) -> None:
    for declaration in declared(type(record)).values():
        if declaration.check:
            value = declaration.check(getattr(record, declaration.field))
            msgspec.structs.force_setattr(record, declaration.field, value)


def flags_of(record: msgspec.Struct) -> dict[str, Any]:
    return {name: getattr(record, own.field) for name, own in declared(type(record)).items()}


def with_flags(record: Declared, flags: Mapping[str, object]) -> Declared:
    """A copy with those of `flags` that are its own."""
    own = declared(type(record))
    given = {own[name].field: flags[name] for name in flags.keys() & own.keys()}
    return type(record)(**msgspec.structs.asdict(record) | given)


def spelt(name: str) -> str:
    """A field's name on the command line."""
    return "--" + name.replace("_", "-")


def _required(kind: Any) -> Any:
    others = [part for part in get_args(kind) if part is not NoneType]
    return others[0] if isinstance(kind, UnionType) and len(others) == 1 else kind
