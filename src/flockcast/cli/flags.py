"""Gives a command the flags that records declare."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from flockcast.options.flags import Declaration, Flag, declared, spelt
from flockcast.options.layout import OF_ROWS, Layout
from flockcast.options.model import Options

Command = Callable[..., None]


def option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def of_table(names: Iterable[str]) -> dict[str, Declaration]:
    return {name: declared(Layout)[name] for name in names}


def reworded(declarations: Mapping[str, Declaration], flags: Mapping[str, Flag]) -> dict[str, Declaration]:
    """With other help for some of them."""
    return {name: own._replace(flag=flags.get(name, own.flag)) for name, own in declarations.items()}


TABLE = declared(Layout)
_KEYS = {  # a live row has no header to guess from
    "target": Flag("KEY", "The value to forecast."),
    "time": Flag("KEY", "The time of a row.", default="time, at a gateway"),
    "site": Flag("KEY", "The site of a gateway's row.", default="site, in serve"),
}
ROWS = reworded(of_table([*OF_ROWS, "site"]), _KEYS)
RING = Flag("ring|complete|none|EDGES.csv", "Who shares with whom.", default="ring")  # where that is the usual graph
MODEL = {name: declared(Options)[name] for name in ("horizon", "seasons")} | declared(Options)  # the commonest first

Out = Annotated[Path, option("DIR", "The folder for the results.")]
State = Annotated[Path | None, option("DIR", "Go on from the state saved here, and save it again.")]
Query = Annotated[str | None, option("SQL", "The rows to read, where FILE is a database's URL.")]
Report = Annotated[bool, typer.Option(help="Write report.html.")]
Threads = Annotated[int | None, option("N", "Cores to use, or Ray actors. Results do not depend on it.")]
Address = Annotated[str | None, option("HOST:PORT", "A Ray cluster to use, not a private one.")]
Origin = Annotated[str | None, option("TIME", "One time on the grid.  [default: a midnight]")]
Webhook = Annotated[  # no part of `Options`, which is saved and shown, since its URL may hold a secret
    str | None,
    typer.Option(metavar="URL", envvar="FLOCKCAST_WEBHOOK", help="Post each episode here, as it is raised and ends."),
]
WebhookFormat = Annotated[
    str | None, option("json|slack|teams|discord|google", "What the webhook takes.  [default: as its host shows]")
]


def taking(declarations: Mapping[str, Declaration]) -> Callable[[Command], Command]:
    """The command's `**flags` gets those that the user gave, and no defaults, so that saved state can tell."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**arguments: object) -> None:
            left_out = {name for name in declarations if arguments[name] is None}
            command(**{name: value for name, value in arguments.items() if name not in left_out})

        *own, _ = inspect.signature(command).parameters.values()
        added = [_parameter(name, declaration) for name, declaration in declarations.items()]
        call.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]  # what Typer reads
        return call

    return decorate


def _parameter(name: str, declaration: Declaration) -> inspect.Parameter:
    flag, kind, default = declaration.flag, declaration.type, declaration.default
    if kind is bool:
        switch = f"{spelt(name)}/{spelt('no_' + name)}" if default else spelt(name)
        info = typer.Option(switch, help=flag.help, show_default=False)
    else:
        kind = kind if kind in (int, float) else str
        shown = flag.default or (None if default in (None, ()) else default)
        help = flag.help if shown is None else f"{flag.help}  [default: {shown}]"
        info = typer.Option(spelt(name), metavar=flag.metavar, help=help)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, info]
    )
