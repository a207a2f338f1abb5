"""`flockcast forget`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import option


def forget(
    sites: Annotated[list[str], typer.Argument(metavar="SITE...", help="Their names.")],
    state: Annotated[Path, option("DIR", "The folder of flockcast run --state.")],
) -> None:
    """Drop sites from a saved state. One whose rows come again starts afresh."""
    from flockcast.batch import saved
    from flockcast.cli.terminal import say

    left = saved.forget(state, sites).names
    say(f"Forgot {', '.join(map(repr, sites))}. Sites left in {state}: {len(left):,}.")
