"""Load or compile every kernel at the start, and not while a row or a neighbour waits."""

from msgspec.structs import replace

from flockcast.options.layout import Layout
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.rows import Row


def warm_up(columns: Layout, options: Options, calendar: Calendar | None) -> Core:
    """Returns a throwaway core, on which to warm up more."""
    core = Core(columns, replace(options, graph="complete" if options.has_groups else "ring", interval=1), calendar)
    covariates = (None,) * len(core.spec.design.columns)
    core.admit([Row(site, tick, tick % 3.0, covariates, True) for site in "ab" for tick in range(8)], window=0)
    while core.behind:
        core.step()
    core.forecast("a")
    return core
