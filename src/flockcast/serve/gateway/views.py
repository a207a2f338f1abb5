"""What a gateway tells of its sites. Each function is one short question for the service's thread."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from flockcast.core.blocks import FORECAST
from flockcast.core.explaining import explain
from flockcast.core.scores import Figures
from flockcast.core.sites import Alert
from flockcast.report import content
from flockcast.report.scored import reported_site
from flockcast.serve.engine import answers
from flockcast.serve.engine.answers import Json
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.durable import Service
from flockcast.serve.gateway import silence
from flockcast.serve.gateway.desk import NotYet

RECENT = ("recent_rmse", "recent_relative_rmse", "recent_coverage")
EXPLAINED = 300  # sites, up to which the report splits each forecast into its parts


def forecast(core: Core, name: str, levels: Sequence[float] | None = None) -> Json | None:
    """With every accepted row in it. None if there is no such site, or it has no reading yet."""
    if name not in core.sites or core.sites[name].timeline.latest is None:
        return None
    core.catch_up(name)
    core.neighbours.share()
    levels = core.options.quantiles if levels is None else levels
    calendar, (cutoff, bands) = core.spec.design.calendar, core.forecast(name, levels)
    return {
        "site": name,
        "cutoff": answers.label(calendar, cutoff),
        "forecasts": answers.steps(calendar, cutoff, bands, levels),
    }


def forecast_in_turn(service: Service, name: str, levels: Sequence[float] | None = None) -> Json | None:
    """The same, but a site with many rows to learn lets other questions go between."""
    if name in service.core.sites and not service.core.hurry(name):
        raise NotYet
    return forecast(service.core, name, levels)


def sites(core: Core, offset: int, limit: int) -> tuple[list[Json], int]:
    """One page of them, in the order of their names, and how many there are."""
    names, silent = list(islice(sorted(core.sites), offset, offset + limit)), silence.silent(core)
    scored = [name for name in names if name in core.scores.store.index]
    columns = core.scores.first_step(scored)
    figures = {
        name: {key: answers.finite(float(columns[key][number])) for key in RECENT} for number, name in enumerate(scored)
    }
    page = []
    for name in names:
        line = core.sites[name].timeline
        last = None if line.latest is None else answers.label(core.spec.design.calendar, line.latest)
        recent = figures.get(name) or dict.fromkeys(RECENT)
        page.append({"site": name, "last_time": last, "rows": line.accepted, "silent": name in silent, **recent})
    return page, len(core.sites)


def alerts(core: Core, site: str | None = None) -> list[Alert]:
    return [alert for name, kept in core.sites.items() if site in (None, name) for alert in kept.alerts]


def run(core: Core, target: str | None) -> content.Run:
    options, places, name = core.options, core.neighbours.shard.places, core.neighbours.name
    assert core.spec.design.calendar
    pairs = ((name(key), name(other)) for key, place in places.items() for other in place.neighbours if key < other)
    return content.Run(
        target=target,
        calendar=core.spec.design.calendar,
        level=options.level,
        horizon=options.horizon,
        seasons=core.spec.design.seasons,
        trainer=options.trainer,
        graph=options.graph if isinstance(options.graph, str) else "edges",
        edges=[pair for pair in pairs if pair[0] in core.sites and pair[1] in core.sites],
        live=True,
    )


def reported(core: Core, names: Sequence[str]) -> list[content.Site]:
    """Those of the sites that have learnt a row, as far as they have learnt."""
    names = [name for name in names if name in core.scores.store.index]
    figures, _ = core.scores.figures(names)
    return [_reported(core, name, figures[name]) for name in names]


def _reported(core: Core, name: str, figures: Figures) -> content.Site:
    key, (tick, known) = core.neighbours.key(name), core.as_learnt(name)
    bands, helpers = core.models.forecast(key, known), core.neighbours.shard.helpers(key)
    return replace(
        reported_site(name, tick, bands, core.options.quantiles, core.scores, figures),
        parts=explain(core.models, key, known, bands[FORECAST]) if len(core.sites) <= EXPLAINED else {},
        helpers={core.neighbours.name(other): share for other, share in helpers.items()},
    )
