"""What the commands show."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress
from rich.segment import Segments
from rich.table import Table

from flockcast.batch.flock import Flock
from flockcast.batch.latest import latest
from flockcast.batch.results import Watcher
from flockcast.core.blocks import band_columns
from flockcast.report.wording import counted, duration, when

SHOWN = 30  # sites in a table; metrics.json has them all
ALERTS = 3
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
    with Progress(console=screen, transient=screen.is_terminal, disable=quiet and not screen.is_terminal) as bar:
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


def show_scores(flock: Flock) -> None:
    metrics, level = flock.metrics(), flock.options.level
    sites, overall, names = metrics["sites"], metrics["overall"], flock.names
    if overall["1"]["coverage"] is None and flock.scored_from >= flock.clock - 1:
        return  # only the last cutoff was asked for
    shown = [(name, sites[name]) for name in names[:SHOWN]]
    if len(names) > SHOWN:
        shown.append((f"and {len(names) - SHOWN:,} more", {step: {} for step in overall}))
    if len(names) > 1:
        shown.append(("all sites", overall))
    shown += [(total, sites[total]) for total in list(flock.members)[:SHOWN]]
    for step in dict.fromkeys((1, flock.options.horizon)):
        rows = [
            [name, *(figure(steps[str(step)].get(key), form) for key, form in _COLUMNS.values())]
            for name, steps in shown
        ]
        show_table(f"RMSE {counted(step, 'step')} ahead", ["site", *(name.format(level) for name in _COLUMNS)], rows)
    if (worst := metrics["worst_step"]) and flock.options.horizon > 1:
        say(f"\nThe band held least often at step {worst['step']}: {worst['coverage']:.1%} of the time.")
    if (overall["1"]["relative_rmse"] or 0) > 0.99:
        say("\nOne step ahead, repeating the last value would have done as well.")


def show_comparison(flock: Flock) -> None:
    """Which forecast won on the rows of forecasts.csv, by how much, and where."""
    column = flock.layout.compare
    if not (column and flock.backtest):
        return
    overall, sites = flock.backtest["overall"], flock.backtest["sites"]
    if not overall.get("compare_count"):
        say(f"\nNo forecast that was written has both a reading and a value of {column!r}, so nothing was compared.")
        return
    paired = {name: own for name, own in sites.items() if own["compare_count"]}
    lost = [name for name in flock.names if name in paired and sites[name]["compare_mae"] < sites[name]["compared_mae"]]
    won = [name for name in flock.names if name in paired and sites[name]["compare_mae"] > sites[name]["compared_mae"]]
    shown = {name: sites[name] for name in sorted([*lost, *won][:SHOWN])}
    if len(flock.names) > 1:
        shown |= {"all sites": overall} | {name: paired[name] for name in list(flock.members)[:SHOWN] if name in paired}
    rows = [
        [name, *(figure(own[key], ".4g") for key in _COMPARED), figure(_change(own), "+.1%")]
        for name, own in shown.items()
    ]
    headings = ["site", "MAE,\nflockcast", "MAE,\ncompared", "RMSE,\nflockcast", "RMSE,\ncompared", "MAE,\nchange"]
    show_table(f"Against {column!r}, on {counted(overall['compare_count'], 'forecast')}", headings, rows)

    ours, theirs = overall["compared_mae"], overall["compare_mae"]
    if ours == theirs:
        say(f"\nflockcast and {column!r} have the same MAE.")
    else:
        winner, loser = ("flockcast", repr(column)) if ours < theirs else (repr(column), "flockcast")
        say(f"\n{winner} won: its MAE is {1 - min(ours, theirs) / max(ours, theirs):.1%} lower than that of {loser}.")
    if len(flock.names) > 1:
        some = f"{len(lost):,}: {', '.join(lost[:10])}{', …' * (len(lost) > 10)}" if lost else "none"
        say(f"flockcast was better at {counted(len(won), 'site')}, and {column!r} at {some}.")


def _change(figures: Mapping[str, float]) -> float | None:
    return figures["compared_mae"] / figures["compare_mae"] - 1 if figures["compare_mae"] else None


def show_coming(flock: Flock, name: str, every: int) -> None:
    """One site's latest forecast, at every so many steps."""
    cutoff, bands, *_ = latest(flock)[name]
    steps = range(every, flock.options.horizon + 1, every)
    times = when(flock.calendar, [cutoff + step for step in steps])
    rows = [
        [time, *(f"{value:.1f}" for value in bands[:, 0, step - 1])] for time, step in zip(times, steps, strict=True)
    ]
    title = f"The next {duration(flock.calendar, flock.options.horizon)} at {name}"
    show_table(title, ["time", *band_columns(flock.options.quantiles)], rows)


def show_alerts(flock: Flock, title: str) -> None:
    """The few whose readings were furthest from their forecasts."""
    read = [alert for alert in flock.alerts.recent if alert.kind != "silent"]
    worst = sorted(read, key=lambda alert: -abs(alert.actual - alert.forecast))[:ALERTS]
    times = when(flock.calendar, [alert.tick for alert in worst])
    rows = [
        [time, site, kind, *(f"{value:.1f}" for value in values)]
        for time, (site, _, kind, *values) in zip(times, worst, strict=True)
    ]
    show_table(title, ["time", "site", "alert", "reading", "forecast", "lower", "upper"], rows)


def show_written(out: Path | None, report: bool, sums: bool = False, database: bool = False) -> None:
    names = ["latest", "forecasts", *["sums"] * sums, "episodes", "alerts"]
    say("")
    if database:
        say(f"Wrote the tables {', '.join(names[:-1])} and {names[-1]} in the database")
    if out:
        say(f"Wrote {', '.join(f'{name}.csv' for name in names)}{', report.html' * report} and metrics.json in {out}")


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
    """A large amount is written out, as a planner would."""
    if value is None:
        return ""
    return f"{value:,.0f}" if form.endswith("g") and 1e3 <= abs(value) < 1e7 else format(value, form)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


_COMPARED = "compared_mae", "compare_mae", "compared_rmse", "compare_rmse"
_COLUMNS = {
    "flockcast": ("rmse", ".4g"),
    "last\nvalue": ("last_value_rmse", ".4g"),
    "seasonal\nnaive": ("seasonal_naive_rmse", ".4g"),
    "÷ last\nvalue": ("relative_rmse", ".3f"),
    "\nlately": ("recent_relative_rmse", ".3f"),
    "in {:.0%}\nband": ("coverage", ".1%"),
    "lately": ("recent_coverage", ".1%"),
}
