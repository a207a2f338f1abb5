"""The live report's content, gathered in the service's thread."""

from dataclasses import replace
from datetime import UTC, datetime

from flockcast.model.blocks import FORECAST
from flockcast.model.driver.explaining import explain
from flockcast.model.driver.monitored import sum_bands
from flockcast.report import content
from flockcast.report.scored import reported_site
from flockcast.serve.engine.core import Core
from flockcast.serve.gateway import views
from flockcast.serve.gateway.queue import Steps

EXPLAINED = 300  # sites, up to which the report splits each forecast into its parts


def gather(core: Core, target: str | None) -> Steps[content.Content]:
    """With every row that was accepted before it was asked for, but for one that its site may not learn yet."""
    run = _run(core, target)
    found = yield from views.each(core, sorted(core.sites), lambda name, _: reported(core, name))
    sites = [site for site in found if site]
    drawn = {site.name for site in sites}
    episodes = yield from views.episodes(core)
    return content.Content(
        run,
        sites,
        alerts=[content.Alert(*alert) for alert in views.alerts(core) if alert.site in drawn],  # type: ignore[arg-type]
        episodes=[episode for episode in episodes if episode.site in drawn],
        waiting=sorted(
            name for name, site in core.sites.items() if name not in drawn and site.timeline.newest is not None
        ),
    )


def reported(core: Core, name: str) -> content.Site | None:
    """As far as the site has learnt, if it has learnt a row."""
    if not (inputs := core.as_learnt(name)) or name not in core.scores.store.index:
        return None
    models, key, tick, known = inputs
    bands, helpers, lengths = models.forecast(key, known), core.neighbours.shard.helpers(key), core.options.sum_over
    return replace(
        reported_site(name, tick, bands, core.options.quantiles, core.scores, core.scores.figures([name])[0][name]),
        parts=explain(models, key, known, bands[FORECAST]) if len(core.sites) <= EXPLAINED else {},
        helpers={core.neighbours.name(other): share for other, share in helpers.items()},
        sums=content.Sums(lengths, sum_bands(models, key, bands)) if lengths else None,
    )


def _run(core: Core, target: str | None) -> content.Run:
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
        made=datetime.now(UTC),
    )
