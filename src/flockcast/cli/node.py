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
    from flockcast.serve.node.main import serve
    from flockcast.transport.webhook import Receiver

    serve(config, reset, wait, Receiver(webhook, webhook_format))
