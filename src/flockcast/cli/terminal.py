"""Text, tables and a progress bar on the terminal."""

import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Protocol, TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress
from rich.segment import Segments
from rich.table import Table

from flockcast.batch.writing.results import Watcher, format_in

SHOWN = 30  # sites in a table; metrics.json has them all
PACE = 600  # seconds of progress that the time left goes by. A block may take minutes
GAP = 2  # between columns

Outcome = TypeVar("Outcome", covariant=True)


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)  # a user's text stays text


def say(text: str) -> None:
    console().print(_printable(text), soft_wrap=True)


class _Screen(Watcher):
    def __init__(self, bar: Progress, title: str, quiet: bool) -> None:
        self._bar = bar
        self._task = bar.add_task(title, total=1, visible=False)
        self._quiet = quiet

    def note(self, text: str) -> None:
        if not self._quiet:
            self._bar.console.print(_printable(text), soft_wrap=True)

    def progress(self, share: float) -> None:
        self._bar.update(self._task, completed=share, visible=True)


class Watched(Protocol[Outcome]):
    def run(self, watcher: Watcher) -> Outcome: ...


def watch(job: Watched[Outcome], title: str = "Replaying", quiet: bool = False) -> Outcome:
    screen = console()
    with Progress(
        console=screen,
        transient=screen.is_terminal,
        disable=quiet and not screen.is_terminal,
        speed_estimate_period=PACE,
    ) as bar:
        return job.run(_Screen(bar, title, quiet))


def show_table(title: str, headings: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    """No name or figure is broken. A name too long for its column stands on a line of its own, above its figures."""
    screen = console()
    cells = [[_printable(cell).replace("\n", r"\n") for cell in row] for row in rows]
    columns = list(zip_longest(headings, *cells, fillvalue=""))
    widths = [max(cell_len(line) for cell in column for line in cell.split("\n")) for column in columns[1:]]
    spare = screen.width - sum(width + GAP for width in widths)

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(heading, justify="right" if number else "left")
    for name, *figures in cells:
        table.add_row(name if cell_len(name) <= spare else "", *figures)
    lines = screen.render_lines(table, screen.options.update_width(sys.maxsize), pad=False, new_lines=True)

    screen.print("", title, sep="\n", soft_wrap=True)
    names = [""] * (len(lines) - len(cells)) + [name for name, *_ in cells]
    for name, line in zip(names, lines, strict=True):
        if name and cell_len(name) > spare:
            screen.print(name, soft_wrap=True)
        screen.print(Segments(line), crop=False)


def show_written(
    out: Path | None, report: bool, sums: bool = False, paths: bool = False, database: bool = False
) -> None:
    names = ["latest", "forecasts", *["sums"] * sums, *["paths"] * paths, "episodes", "alerts"]
    say("")
    if database:
        say(f"Wrote the tables {', '.join(names[:-1])} and {names[-1]} in the database")
    if out:
        files = ", ".join(f"{name}.{format_in(out, None)}" for name in names)
        say(f"Wrote {files}{', report.html' * report} and metrics.json in {out}")


def figure(value: float | None, form: str) -> str:
    """A large amount is written out, as a planner would."""
    if value is None:
        return ""
    return f"{value:,.0f}" if form.endswith("g") and 1e3 <= abs(value) < 1e7 else format(value, form)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
