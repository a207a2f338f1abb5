"""`flockcast node`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import Webhook, WebhookFormat, option
from flockcast.errors import require


def node(
    config: Annotated[Path, typer.Argument(metavar="NODE.toml", help="Written by flockcast init.")],
    reset: Annotated[bool, typer.Option("--reset", help="Set aside all that it has learnt, and start afresh.")] = False,
    wait: Annotated[float, option("SECONDS", "The longest that an answer waits for the neighbours' signals.")] = 0.0,
    webhook: Webhook = None,
    webhook_format: WebhookFormat = None,
) -> None:
    """Run one live node: rows or examples in on standard input, answers out on standard output, as JSON Lines."""
    for module in ("zenoh", "cryptography"):
        require(module, "net", "flockcast node")
    from flockcast.regression.node import regressing_node
    from flockcast.serve.flock.config import NodeConfig, read
    from flockcast.serve.node.main import forecasting_node, serve
    from flockcast.transport.webhook import Receiver

    settings = read(config, NodeConfig)
    start = regressing_node if settings.regression else forecasting_node
    serve(config.parent, settings, start, reset, wait, Receiver(webhook, webhook_format))
