"""Messages name flags, since the commands and the gateway share them. Python's callers get them with keywords."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from functools import wraps
from typing import ParamSpec, TypeVar

from flockcast.errors import InputError, RunError
from flockcast.options.flags import declared
from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.options.regression import Regression

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_DECLARED = declared(Layout) | declared(Options) | declared(Regression)
SWITCHES = {name for name, own in _DECLARED.items() if own.type is bool} | {"total", "report", "in_order"}
_CHOICES = {name: own.flag.metavar.split("|") for name, own in _DECLARED.items()} | {"engine": ["local", "ray"]}
# The user's own text is in quotes, and stays as it is. So does a command, which is for a shell.
_PIECE = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*"|flockcast \w+ --[\w-]+)"""
    r"""|(?<![\w/-])--(?P<flag>[a-z][a-z-]*)(?: (?P<word>'[^']*'|"[^"]*"|-?\w(?:\S*\w)?))?"""
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_EXAMPLE = re.compile(r".*[\d/].*|[A-Z-]+")  # a word that is no part of the sentence, as in 15min, Asia/Tokyo or US
# What other libraries, or `Forecaster`, call them.
_SYNONYMS = {
    "h": "horizon",
    "freq": "every",
    "id_col": "site",
    "time_col": "time",
    "target_col": "target",
    "static_features": "group",
    "season_length": "seasons",
    "n_jobs": "threads",
    "random_state": "seed",
    "minimum": "min",
    "maximum": "max",
}


def in_keywords(message: str) -> str:
    """`give --every 1h, or --wide` becomes `give every='1h', or wide=True`."""
    return _PIECE.sub(_as_keyword, message)


def _as_keyword(piece: re.Match[str]) -> str:
    if not piece["flag"]:
        return piece[0]
    name, word = piece["flag"].replace("-", "_"), piece["word"] or ""
    rest = f" {word}" if word else ""
    if name.removeprefix("no_") in SWITCHES:
        return f"{name.removeprefix('no_')}={name in SWITCHES}{rest}"
    if word.startswith(("'", '"')) or _NUMBER.fullmatch(word):
        return f"{name}={word}"
    if word in _CHOICES.get(name, ()) or _EXAMPLE.fullmatch(word):
        return f"{name}={word!r}"
    return f"{name}={rest}"


def naming_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For a public function, whose errors then name keywords."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        try:
            return function(*arguments, **keywords)
        except (InputError, RunError) as error:
            error.args = (in_keywords(str(error)),)
            raise

    return call


def listing(keywords: type) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Show the fields of a TypedDict in place of `**options`, so that a notebook completes them as an editor does."""

    def decorate(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=kind)
            for name, kind in sorted(keywords.__annotations__.items())
        ]
        function.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
        return function

    return decorate


def check_names(given: Iterable[str], names: Collection[str], what: str = "option") -> None:
    for name in given:
        if name not in names:
            near = [_SYNONYMS[name]] if _SYNONYMS.get(name) in names else get_close_matches(name.lower(), names, 1)
            advice = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(sorted(names)) or 'none'}"
            raise InputError(f"there is no {what} {name!r:.40}; {advice}")
