"""The command line. Each command has a module, and imports what it needs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys

import typer

from flockcast.cli import backup, compile, demo, forget, init, node, paper, regress, run, secrets, serve
from flockcast.errors import InputError, RunError

app = typer.Typer(
    help="Forecasts that learn as the data arrives, on a flock of sites with no server.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    run.run,
    regress.regress,
    forget.forget,
    serve.serve,
    backup.backup,
    backup.restore,
    init.init,
    node.node,
    paper.paper,
    compile.compile,
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> int:
    """A user's mistake is one line on standard error, and status 2."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin, and flockcast has no use for them
    # The libraries' own objects last as long as the process, and searching them for garbage is a third of the start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a letter of a site's name
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        secrets.check(arguments)
        return app(arguments or ["--help"], "flockcast", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _fail(f"{secrets.hidden(error.format_message(), arguments)} See flockcast --help.", 2)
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
