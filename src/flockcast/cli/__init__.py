"""The command line. Each command imports what it needs, so that `--help` is quick."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from flockcast.cli import flags as f
from flockcast.errors import InputError, RunError, require

app = typer.Typer(
    help="Forecasts that learn as the data arrives, on a flock of sites with no server.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(out: f.Out = Path("flockcast-demo")) -> None:
    """Forecast the temperature at New York's three airports, alone and on a ring."""
    from flockcast.cli.demo import show

    show(out)


@app.command()
def run(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet, JSON Lines or Excel; - is standard input.")
    ],
    out: f.Out,
    target: f.Target = None,
    time: f.Time = None,
    site: f.Site = None,
    wide: f.Wide = False,
    past: f.Past = None,
    known: f.Known = None,
    categories: f.Categories = None,
    horizon: f.Horizon = None,
    seasons: f.Seasons = None,
    level: f.Level = None,
    min: f.Min = None,
    max: f.Max = None,
    trainer: f.Trainer = None,
    hidden: f.Hidden = None,
    graph: f.Graph = None,
    interval: f.Interval = None,
    seed: f.Seed = None,
    every: f.Every = None,
    timezone: f.Timezone = None,
    encoding: f.Encoding = None,
    dates: f.Dates = None,
    decimal: f.Decimal = None,
    duplicates: f.Duplicates = None,
    missing: f.Missing = None,
    sheet: f.Sheet = None,
    state: Annotated[Path | None, f.option("DIR", "Go on from the state saved here, and save it again.")] = None,
    report: Annotated[bool, typer.Option(help="Write report.html.")] = True,
    engine: Annotated[str, f.option("local|ray", "Where the sites run.")] = "local",
    threads: Annotated[int | None, f.option("N", "Threads, or Ray actors. Results do not depend on it.")] = None,
    address: Annotated[str | None, f.option("HOST:PORT", "A Ray cluster to use, not a private one.")] = None,
) -> None:
    """Replay a table in time order, one node for each site: forecast, then learn."""
    flags = f.given(locals() | {"wide": wide or None}, "file", "out", "state", "report", "engine", "threads", "address")
    from flockcast.cli.terminal import show_scores, show_written, watch
    from flockcast.replay.job import Job

    show_scores(watch(Job(file, flags, out, state, report, engine, threads, address)).metrics())
    show_written(out, report)


@app.command()
def paper(
    data: Annotated[Path, f.option("DIR", "The folder with the paper's two data sets.")],
    out: f.Out,
    seeds: Annotated[int, f.option("N", "Runs of each experiment.")] = 10,
) -> None:
    """Redraw the paper's Figures 2 and 3, and measure Table 1."""
    for module in ("matplotlib", "vaderSentiment"):
        require(module, "paper", "flockcast paper")
    from flockcast.cli.terminal import show_paper
    from flockcast.paper import reproduce

    show_paper(reproduce(data, out, seeds), out)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The flock's folder.")],
    nodes: Annotated[
        str | None, f.option("a=HOST:PORT,...", "Each node, and the address that its neighbours dial.")
    ] = None,
    listen: Annotated[str | None, f.option("a=HOST:PORT,...", "Where a node listens, if not at that address.")] = None,
    add: Annotated[str | None, f.option("c=HOST:PORT,...", "Add nodes to an existing flock.")] = None,
    remove: Annotated[str | None, f.option("a,b", "Remove nodes from an existing flock.")] = None,
    renew: Annotated[str | None, f.option("a,b", "Give nodes new keys and certificates.")] = None,
    days: Annotated[int, f.option("N", "How long new certificates last.")] = 825,
    state: Annotated[Path | None, f.option("DIR", "Start the nodes from this saved run.")] = None,
    target: f.Target = None,
    time: f.Time = None,
    every: f.Every = None,
    origin: Annotated[str | None, f.option("TIME", "One time on the grid.  [default: a midnight]")] = None,
    timezone: f.Timezone = None,
    past: f.Past = None,
    known: f.Known = None,
    categories: f.Categories = None,
    horizon: f.Horizon = None,
    seasons: f.Seasons = None,
    level: f.Level = None,
    min: f.Min = None,
    max: f.Max = None,
    trainer: f.Trainer = None,
    hidden: f.Hidden = None,
    graph: f.Graph = None,
    interval: f.Interval = None,
    seed: f.Seed = None,
) -> None:
    """Write a folder for each live node, or change a flock's members."""
    flags = f.given(locals(), "folder", "nodes", "listen", "add", "remove", "renew", "days", "state")
    require("cryptography", "net", "flockcast init")
    from flockcast.live.members import Changes
    from flockcast.live.setup import initialise

    for line in initialise(folder, flags, state, Changes(nodes, listen, add, remove, renew), days):
        print(line)


@app.command()
def node(config: Annotated[Path, typer.Argument(metavar="NODE.toml", help="Written by flockcast init.")]) -> None:
    """Run one live node: rows in on standard input, forecasts out on standard output, as JSON Lines."""
    for module in ("zenoh", "cryptography"):
        require(module, "net", "flockcast node")
    from flockcast.live.serve import serve

    serve(config)


def main(arguments: list[str] | None = None) -> int:
    """A user's mistake is one line on standard error, and status 2."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin, and flockcast has no use for them
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a letter of a site's name
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return app(arguments or ["--help"], "flockcast", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} See flockcast --help.", 2)
    except InputError as error:
        return _fail(str(error), 2)
    except OSError as error:
        return _fail(f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error), 2)
    except MemoryError:
        return _fail("out of memory; use fewer sites, a shorter horizon, or --engine ray", 1)
    except RunError as error:
        return _fail(str(error), 1)


def _fail(message: str, status: int) -> int:
    print("flockcast:", *message.splitlines(), file=sys.stderr)
    return status
