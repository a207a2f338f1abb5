"""The ways in which something outside the program can be wrong, and checks that find them."""

import math
import re
from collections.abc import Sequence
from importlib.util import find_spec
from numbers import Integral, Real

from flockcast.pickling import public

# user:password@host, with or without a scheme; or a connection string's password=. A Path keeps one of two slashes.
_PASSWORD = re.compile(r"(?i)\w\w:/+[^/:]*:.*@|^[\w.-]{2,}:[^\s\\]*@|^jdbc:|(password|passwd|pwd)\s*=")


@public
class InputError(ValueError):
    """The user's mistake. The message is one line that names the cause and the cure."""


class PeerError(ValueError):
    """A neighbour's message that cannot be used. It has changed nothing."""


class OtherVersionError(PeerError):
    """A message from a neighbour that runs another release, as during an upgrade."""


class RunError(RuntimeError):
    """Nobody's mistake: something that the run depends on has failed."""


def first_few(names: Sequence[str], most: int, ellipsis: str = "…") -> str:
    """Names for a message, quoted and cut short."""
    shown = [f"{name!r:.40}" for name in names[:most]]
    return ", ".join([*shown, ellipsis] if len(names) > most else shown)


def may_hold_password(value: object) -> bool:
    return bool(_PASSWORD.search(str(value)))


def refuse_password(what: str, value: object) -> None:
    """For a place that takes no password, where one would be printed, or would name a folder."""
    if may_hold_password(value):
        raise InputError(f"{what} seems to hold a password, which does not belong there; it is not shown or saved")


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the extra '{extra}': install flockcast[{extra}], as in pip install '.[{extra}]'"
        )


def whole(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def positive(name: str, value: object, zero: bool = False) -> None:
    """Check a setting that may be left as None."""
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf and (value or zero)):
        raise InputError(f"{name} must be a number {'from zero up' if zero else 'above zero'}, not {value!r}")
