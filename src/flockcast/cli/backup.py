"""`flockcast backup` and `flockcast restore`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.errors import require


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A gateway's folder, or a node's.")],
    copy: Annotated[Path, typer.Argument(metavar="COPY", help="A new folder, which starts by itself.")],
) -> None:
    """Copy a gateway's state, while it runs."""
    from flockcast.serve.engine.backup import back_up

    print(f"Copied {back_up(folder, copy) / 1e6:,.1f} MB to {copy}.")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a gateway that is stopped.")],
    copy: Annotated[Path, typer.Argument(metavar="COPY", help="A backup of it.")],
) -> None:
    """Mend a gateway's damaged or missing sites from a backup."""
    require("tomli_w", "serve", "flockcast restore")
    from flockcast.serve.gateway.restoring import restore

    print(*restore(folder, copy) or ["No site that the backup has is damaged or missing."], sep="\n")
