"""`flockcast regress`."""

from typing import TYPE_CHECKING, Annotated

import typer

from flockcast.cli.flags import (
    MODEL,
    RING,
    TABLE,
    Address,
    Out,
    Query,
    Report,
    State,
    Threads,
    option,
    reworded,
    taking,
)
from flockcast.options.flags import Flag, declared
from flockcast.options.regression import OF_MODEL, OF_TABLE, Regression

if TYPE_CHECKING:
    from flockcast.regression.job import RegressionMetrics

_REWORDED = {
    "target": Flag("COL", "The column to predict. An example whose target is empty is only predicted."),
    "time": Flag("COL", "What orders a sequence's rows.", default="a column named as a time, or the file's order"),
    "categories": Flag("A,C", "Inputs that are categories, though they look like numbers."),
    "graph": RING,
    "duplicates": Flag("mean|min|max", "How to merge different values for one sequence and time."),
}
_SHARED = {name: (TABLE | MODEL)[name] for name in (*OF_TABLE, *OF_MODEL)}
_FLAGS = declared(Regression) | reworded(_SHARED, _REWORDED)


@taking(_FLAGS)
def regress(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Any table that run reads.")],
    out: Out,
    query: Query = None,
    state: State = None,
    in_order: Annotated[bool, typer.Option("--in-order", help="Learn in the file's order, not in a shuffle.")] = False,
    report: Report = True,
    engine: Annotated[str, option("local|ray", "Where the networks learn.")] = "local",
    threads: Threads = None,
    address: Address = None,
    **flags: object,
) -> None:
    """Predict a number from a sequence of rows, such as a machine's remaining life from its sensors."""
    from flockcast.cli.terminal import say, watch
    from flockcast.regression.job import RegressionJob

    job = RegressionJob(file, flags, out, state, report, engine, threads, address, query, in_order)
    _show(watch(job, "Learning").metrics)
    say(f"\nWrote predictions.csv{', report.html' * report} and metrics.json in {out}")


def _show(metrics: "RegressionMetrics") -> None:
    from flockcast.cli.terminal import SHOWN, figure, say, show_table

    if not metrics.sites:
        return
    columns = {"examples": ("count", ",d"), "flockcast": ("rmse", "#.4g")}
    has_unseen = metrics.overall["unseen_rmse"] is not None
    if metrics.window and metrics.in_order:
        columns["on unseen\nsequences"] = "unseen_rmse", "#.4g"
    columns |= {"linear\nmodel": ("linear_rmse", "#.4g"), "the\nmean": ("mean_rmse", "#.4g")}
    columns[f"in {metrics.level:.0%}\nband"] = "coverage", ".1%"
    shown = list(metrics.sites.items())[:SHOWN] + [("all sites", metrics.overall)] * (len(metrics.sites) > 1)
    rows = [[name, *(figure(figures[key], form) for key, form in columns.values())] for name, figures in shown]
    show_table("RMSE on the later half of the examples, each predicted before it was learnt", ["site", *columns], rows)
    if metrics.window and not has_unseen:
        say("\nOther windows of each sequence had been learnt, so expect a larger error on a new one.")
        say("To measure that takes several sequences at a site, and several networks.")
    elif metrics.window and metrics.in_order:
        say("\nEarlier windows of each sequence had been learnt. Expect the error on unseen sequences of a new one.")
    elif metrics.window:
        say("\nEach example was predicted by a network that learnt none of its sequence.")
