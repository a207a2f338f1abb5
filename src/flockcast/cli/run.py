"""`flockcast run`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import MODEL, TABLE, Out, option, taking


@taking(TABLE | MODEL)
def run(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet, JSON Lines or Excel; - is standard input.")
    ],
    out: Out,
    state: Annotated[Path | None, option("DIR", "Go on from the state saved here, and save it again.")] = None,
    cutoffs: Annotated[
        str, option("all|last|N", "Which cutoffs go into forecasts.csv: N is every Nth, counted back from the last.")
    ] = "all",
    total: Annotated[
        bool | None, typer.Option(help="Add the site total: the sum of the forecasts, with an interval of its own.")
    ] = None,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    engine: Annotated[str, option("local|ray", "Where the sites run.")] = "local",
    threads: Annotated[int | None, option("N", "Threads, or Ray actors. Results do not depend on it.")] = None,
    address: Annotated[str | None, option("HOST:PORT", "A Ray cluster to use, not a private one.")] = None,
    **flags: object,
) -> None:
    """Replay a table in time order, one node for each site: forecast, then learn."""
    from flockcast.batch.job import Job
    from flockcast.cli.terminal import show_scores, show_written, watch

    job = Job(file, flags, out, state, report, engine, threads, address, cutoffs, total)
    show_scores(watch(job))
    show_written(out, report)
