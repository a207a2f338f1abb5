"""`flockcast backup`."""

from pathlib import Path
from typing import Annotated

import typer


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A gateway's folder, or a node's.")],
    copy: Annotated[Path, typer.Argument(metavar="COPY", help="A new folder, which starts by itself.")],
) -> None:
    """Copy a gateway's state, while it runs."""
    from flockcast.serve.engine.backup import back_up

    print(f"Copied {back_up(folder, copy) / 1e6:,.1f} MB to {copy}.")
