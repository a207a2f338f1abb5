"""What the commands show."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

if TYPE_CHECKING:
    from flockcast.replay.flock import Flock
    from flockcast.replay.job import Job

SHOWN = 30  # sites in a table; metrics.json has them all


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)  # a user's text stays text


def say(text: str) -> None:
    console().print(_printable(text), soft_wrap=True)


def watch(job: "Job", title: str = "Replaying", quiet: bool = False) -> "Flock":
    screen = console()
    with Progress(console=screen, transient=screen.is_terminal) as bar:
        task = bar.add_task(title, total=1, visible=False)
        return job.run(
            lambda text: None if quiet else screen.print(_printable(text), soft_wrap=True),
            lambda share, _: bar.update(task, completed=share, visible=True),
        )


def show_table(title: str, headings: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(heading, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    console().print("", title, table, sep="\n")


def show_scores(metrics: dict[str, Any]) -> None:
    sites, overall, level = list(metrics["sites"].items()), metrics["overall"], metrics["options"]["level"]
    for step in dict.fromkeys(("1", str(metrics["options"]["horizon"]))):
        rows = [
            [name, *(figure(steps[step].get(key), form) for key, form in _COLUMNS.values())]
            for name, steps in [*sites[:SHOWN], *[("all sites", overall)] * (len(sites) > 1)]
        ]
        if len(sites) > SHOWN:
            rows.insert(-1, [f"and {len(sites) - SHOWN:,} more"])
        show_table(
            f"RMSE {step} step{'s' * (step != '1')} ahead", ["site", *(name.format(level) for name in _COLUMNS)], rows
        )
    if (overall["1"]["relative_rmse"] or 0) > 0.99:
        say("\nOne step ahead, repeating the last value would have done as well.")


def show_written(out: Path, report: bool) -> None:
    say(f"\nWrote latest.csv, forecasts.csv{', report.html' * report} and metrics.json in {out}")


def show_paper(results: dict[str, Any], out: Path) -> None:
    names = results["names"]
    rows = [
        [names[key], *(figure(results[task].get(key), ".4g") for task in ("exchange", "sentences"))] for key in names
    ]
    show_table(f"Mean squared error, over {results['seeds']} seeds", ["", "exchange rate", "sentences"], rows)
    growth = [[names[key], f"weights^{power:.2f}"] for key, power in results["growth"].items()]
    show_table("Cost of a sample", ["", "grows as"], growth)
    say(f"\nWrote figure2.png, figure3.png and results.json in {out}")


def figure(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


_COLUMNS = {
    "flockcast": ("rmse", ".4g"),
    "last value": ("last_value_rmse", ".4g"),
    "seasonal naive": ("seasonal_naive_rmse", ".4g"),
    "÷ last value": ("relative_rmse", ".3f"),
    "in {:.0%} band": ("coverage", ".1%"),
}
