"""`flockcast run`."""

from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli.flags import (
    MODEL,
    TABLE,
    Address,
    Query,
    Report,
    State,
    Threads,
    Webhook,
    WebhookFormat,
    option,
    taking,
)
from flockcast.errors import InputError


@taking(TABLE | MODEL)
def run(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, Parquet or a folder of it, JSON Lines, Excel or a database's URL; - is standard input.",
        ),
    ],
    out: Annotated[
        Path | None, option("DIR", "The folder for the results. Required, unless --write-to is given.")
    ] = None,
    format: Annotated[str | None, option("csv|parquet", "Of the tables.  [default: as --out has, or csv]")] = None,
    state: State = None,
    query: Query = None,
    write_to: Annotated[
        str | None, option("URL", "Also write the results into this database, in one transaction.")
    ] = None,
    known_file: Annotated[
        str | None, option("FILE", "A table of the --known columns, or of forecasts of them with --issued.")
    ] = None,
    cutoffs: Annotated[
        str,
        option(
            "all|last|N|HH:MM", "Which cutoffs are written: every Nth back from the last, or one a day at a local time."
        ),
    ] = "all",
    steps: Annotated[str | None, option("12-35", "Only these steps go into forecasts.csv.")] = None,
    score_from: Annotated[str | None, option("TIME|last", "Only learn from earlier cutoffs, which is quicker.")] = None,
    total: Annotated[
        bool | None, typer.Option(help="Add the sum of the sites, and of each --group, with intervals of their own.")
    ] = None,
    paths: Annotated[int | None, option("N", "Also write so many whole futures, from the latest cutoff.")] = None,
    report: Report = True,
    engine: Annotated[str, option("local|ray", "Where the sites run.")] = "local",
    threads: Threads = None,
    address: Address = None,
    webhook: Webhook = None,
    webhook_format: WebhookFormat = None,
    **flags: object,
) -> None:
    """Replay a table in time order, one node for each site: forecast, then learn."""
    if not (out or write_to):
        raise InputError("Missing option '--out'. Give a folder for the results, or a database with --write-to")
    from flockcast.batch.job import ForecastJob
    from flockcast.cli import scores, terminal

    job = ForecastJob(
        source=file,
        flags=flags,
        out=out,
        state=state,
        report=report,
        engine=engine,
        threads=threads,
        address=address,
        cutoffs=cutoffs,
        total=total,
        steps=steps,
        score_from=score_from,
        known_file=known_file,
        query=query,
        write_to=write_to,
        webhook=webhook,
        webhook_format=webhook_format,
        format=format,
        paths=paths,
    )
    flock = terminal.watch(job)
    scores.show_scores(flock)
    scores.show_comparison(flock)
    terminal.show_written(out, report, sums=bool(flock.options.sum_over), paths=bool(paths), database=bool(write_to))
