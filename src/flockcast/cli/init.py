"""`flockcast init`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import MODEL, RING, ROWS, Origin, Webhook, WebhookFormat, of_table, option, reworded, taking
from flockcast.errors import require
from flockcast.options.flags import Flag, declared
from flockcast.options.regression import Regression

_INPUTS = Flag("A,B", "Make nodes that regress on sequences of these, and do not forecast.")
_REGRESSION = {name: declared(Regression)[name] for name in ("inputs", "pooling", "networks")}


@taking(ROWS | of_table(["censored"]) | reworded(MODEL | _REGRESSION, {"inputs": _INPUTS, "graph": RING}))
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The flock's folder.")],
    nodes: Annotated[
        str | None, option("a=HOST:PORT,...", "Each node, and the address that its neighbours dial.")
    ] = None,
    listen: Annotated[str | None, option("a=HOST:PORT,...", "Where a node listens, if not at that address.")] = None,
    add: Annotated[str | None, option("c=HOST:PORT,...", "Add nodes to an existing flock.")] = None,
    remove: Annotated[str | None, option("a,b", "Remove nodes from an existing flock.")] = None,
    renew: Annotated[str | None, option("a,b", "Give nodes new keys and certificates.")] = None,
    days: Annotated[int, option("N", "How long new certificates last.")] = 825,
    state: Annotated[Path | None, option("DIR", "Start the nodes from this saved run.")] = None,
    origin: Origin = None,
    webhook: Webhook = None,
    webhook_format: WebhookFormat = None,
    **flags: object,
) -> None:
    """Write a folder for each live node, or with --site for each gateway, or change a flock's members."""
    require("cryptography", "net", "flockcast init")
    from flockcast.regression.node import check_size
    from flockcast.serve.flock.members import Changes
    from flockcast.serve.flock.setup import initialise
    from flockcast.transport.webhook import Receiver

    if origin is not None:
        flags["origin"] = origin
    changes = Changes(nodes, listen, add, remove, renew)
    for line in initialise(folder, flags, state, changes, days, Receiver(webhook, webhook_format), check_size):
        print(line)
