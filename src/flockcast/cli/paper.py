"""`flockcast paper`."""

from pathlib import Path
from typing import Annotated, Any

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
    from flockcast.paper import reproduce

    _show(reproduce(data, out, seeds), out)


def _show(results: dict[str, Any], out: Path) -> None:
    from flockcast.cli.terminal import figure, say, show_table

    names = results["names"]
    rows = [
        [names[key], *(figure(results[task].get(key), ".4g") for task in ("exchange", "sentences"))] for key in names
    ]
    show_table(f"Mean squared error, over {results['seeds']} seeds", ["", "exchange rate", "sentences"], rows)
    growth = [[names[key], f"weights^{power:.2f}"] for key, power in results["growth"].items()]
    show_table("Cost of a sample", ["", "grows as"], growth)
    say(f"\nWrote figure2.png, figure3.png and results.json in {out}")
