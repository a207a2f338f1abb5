"""`flockcast paper`."""

from pathlib import Path
from typing import Annotated

from flockcast.cli.flags import Out, option
from flockcast.errors import require


def paper(
    data: Annotated[Path, option("DIR", "The folder with the paper's two data sets.")],
    out: Out,
    seeds: Annotated[int, option("N", "Runs of each experiment.")] = 10,
) -> None:
    """Redraw the paper's Figures 2 and 3, and measure Table 1."""
    for module in ("matplotlib", "vaderSentiment"):
        require(module, "paper", "flockcast paper")
    from flockcast.cli.terminal import show_paper
    from flockcast.paper import reproduce

    show_paper(reproduce(data, out, seeds), out)
