"""The scores that `flockcast run` shows when it ends."""

from collections.abc import Mapping

from flockcast.batch.store import State
from flockcast.cli.terminal import SHOWN, figure, say, show_table
from flockcast.report.wording import counted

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


def show_scores(flock: State) -> None:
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


def show_comparison(flock: State) -> None:
    """Which forecast won on the rows of forecasts.csv, by how much, and where."""
    column = flock.layout.compare
    if not (column and flock.backtest):
        return
    overall, sites = flock.backtest["overall"], flock.backtest["sites"]
    if not overall.get("compare_count"):
        say(f"\nNo forecast that was written has both a reading and a value of {column!r}, so nothing was compared.")
        return
    paired = {name: own for name, own in sites.items() if own["compare_count"]}
    names = flock.names
    lost = [name for name in names if name in paired and sites[name]["compare_mae"] < sites[name]["compared_mae"]]
    won = [name for name in names if name in paired and sites[name]["compare_mae"] > sites[name]["compared_mae"]]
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
