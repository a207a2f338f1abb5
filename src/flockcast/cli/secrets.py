"""A URL or a password in the wrong place on the command line, where it would be printed or would name a folder."""

import re
from collections.abc import Sequence

from flockcast.cli.flags import TABLE
from flockcast.errors import InputError, may_hold_password, refuse_password
from flockcast.options import keywords
from flockcast.options.flags import spelt

TAKE_URLS = ("--write-to", "--webhook", "--known-file", "--query")
READ_URLS = ("run", "regress")  # as their FILE
SWITCHES = {spelt(prefix + name) for name in keywords.SWITCHES for prefix in ("", "no_")}
_URL = re.compile(r"[A-Za-z][\w+:]+://")  # a webhook's has its secret in its path
_ADVICE = {
    "--out": "it takes a folder, and --write-to takes a database",
    "--mqtt": "write HOST:PORT, with --mqtt-user and --mqtt-password-file for a login",
}


def check(arguments: Sequence[str]) -> None:
    for before, argument in zip(["", *arguments], arguments, strict=False):
        flag, value = before if before.startswith("--") and "=" not in before else "", argument
        if argument.startswith("--"):
            flag, _, value = argument.partition("=")
        if not flag or flag in SWITCHES:
            if arguments[0] not in READ_URLS:
                refuse_password("an argument", value)
        elif flag not in TAKE_URLS:
            is_column = flag[2:] in TABLE
            if may_hold_password(value) or (_URL.match(value) and not is_column):
                advice = _ADVICE.get(flag, "see flockcast --help")
                raise InputError(f"{flag:.40} takes no URL or password, and this one is not shown; {advice}")


def hidden(message: str, arguments: Sequence[str]) -> str:
    """The parser quotes an argument that it did not expect."""
    for argument in sorted(arguments, key=len, reverse=True):
        if may_hold_password(argument) or _URL.search(argument):
            message = message.replace(argument, "***").replace(repr(argument)[1:-1], "***")
    return message
