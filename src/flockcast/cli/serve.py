"""`flockcast serve`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import MODEL, ROWS, Origin, Webhook, WebhookFormat, of_table, option, taking
from flockcast.errors import require
from flockcast.options.flags import declared
from flockcast.serve.gateway.serving import Serving


@taking(ROWS | of_table(["censored"]) | declared(Serving) | MODEL)
def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Holds all its state. A restart needs only this.")],
    state: Annotated[Path | None, option("DIR", "Start the sites from this saved run.")] = None,
    origin: Origin = None,
    webhook: Webhook = None,
    webhook_format: WebhookFormat = None,
    **flags: object,
) -> None:
    """Run a gateway: rows of any number of sites in, over HTTP or MQTT, and forecasts and alerts out."""
    for module in ("fastapi_offline", "uvicorn", "paho", "line_protocol_parser", "prometheus_client", "tomli_w"):
        require(module, "serve", "flockcast serve")
    from flockcast.serve.gateway.main import run
    from flockcast.transport.webhook import Receiver

    if origin is not None:
        flags["origin"] = origin
    run(folder, flags, state, Receiver(webhook, webhook_format))
