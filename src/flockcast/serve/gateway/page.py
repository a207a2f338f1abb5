"""The live report's content, gathered in the service's thread."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice

import msgspec
import numpy as np

from flockcast.model import excerpts
from flockcast.model.driver.explaining import explain
from flockcast.model.driver.monitored import sum_bands
from flockcast.model.monitors.episodes import Episode
from flockcast.model.scores import DRAWN, TAIL
from flockcast.options import trainers
from flockcast.report import content, scored, to_draw
from flockcast.serve.engine.core import Core, Inputs
from flockcast.serve.gateway import silence, views
from flockcast.serve.gateway.queue import Steps

LISTED = 500  # sites, where not all fit in memory


def gather(core: Core, target: str | None, asked_for: str | None = None) -> Steps[content.Content]:
    """With every row that was accepted before it was asked for. The site `asked_for` is drawn, whatever its state."""
    names = _to_list(core, asked_for)
    found = yield from views.each(core, sorted(names), partial(listed, core))
    sites, episodes = {site.name: site for site in found}, (yield from views.episodes(core))
    alerts, silent = (yield from views.alerts(core)), silence.silent(core)

    def as_things_stand() -> content.Content:
        return content.Content(
            _run(core, target),
            [replace(site, is_silent=True) if name in silent else site for name, site in sites.items()],
            alerts=[content.Alert(*alert) for alert in alerts if alert.site in sites],  # type: ignore[arg-type]
            episodes=[_ended_by_return(episode, sites) for episode in episodes if episode.site in sites],
            waiting=sorted(
                name for name in names & core.sites.keys() - sites.keys() if core.sites[name].outline.newest is not None
            ),
            unlisted=len(core.sites.keys() - names),
            asked_for=asked_for,
        )

    charted = yield from views.each(core, to_draw(as_things_stand()), partial(reported, core))
    sites |= {site.name: site for site in charted}
    return as_things_stand()


def listed(core: Core, name: str, inputs: Inputs) -> content.Site:
    """With the forecast that the API gives."""
    (models, key, tick, known), design, options = inputs, core.spec.design, core.options
    bands = models.forecast(key, known)
    scores = core.scores if name in core.scores.store.index else scored.unscored(name, design)
    site = scored.listed_site(name, tick, bands, options.quantiles, scores, scores.compact_figures([name])[0][name])
    return replace(
        site,
        past=content.Past(np.append(site.past.actual, _unlearnt(core, name, tick).rows["actual"])),
        sums=content.Sums(options.sum_over, sum_bands(models, key, known, bands)) if options.sum_over else None,
        unplanned=scored.unplanned(design, known),
    )


def reported(core: Core, name: str, inputs: Inputs | None = None) -> content.Site:
    """With its past and its parts, to be drawn."""
    inputs = inputs or core.inputs(name)
    site, learnt = listed(core, name, inputs), core.as_learnt(name)
    site = replace(site, parts=explain(inputs.models, inputs.key, inputs.known, site.coming.forecast))
    if not (learnt and name in core.scores.store.index):
        return scored.with_past(site, _unlearnt(core, name, site.tick))
    helpers = {core.neighbours.name(other): share for other, share in core.neighbours.shard.helpers(learnt.key).items()}
    past = excerpts.tail(core.scores, name, learnt.cutoff), _unlearnt(core, name, site.tick)
    return scored.with_past(replace(site, helpers=helpers), *past)


def _to_list(core: Core, asked_for: str | None) -> set[str]:
    """Where not all fit in memory: those with the latest open episodes, and then some that are at hand."""
    if not core.paging.is_crowded:
        return set(core.sites)
    troubled = [episode.site for episode in reversed(core.episodes.log.open())]
    wanted = dict.fromkeys(chain([asked_for], troubled, reversed(core.paging.resident), core.sites))
    return set(islice((name for name in wanted if name in core.sites), LISTED))


def _unlearnt(core: Core, name: str, cutoff: int) -> excerpts.Excerpt:
    """The newest row, if the forecast has it and the site may not learn it yet, with the gap before it."""
    line = core.sites[name].timeline
    if not (line.tentative and line.tentative.tick == cutoff):
        return excerpts.NOTHING
    count = 1 if line.reached is None else min(cutoff - line.reached, TAIL)
    rows = np.full(count, np.nan, DRAWN)
    rows["actual"][-1] = line.tentative.reading
    return excerpts.Excerpt(np.arange(cutoff + 1 - count, cutoff + 1), rows)


def _ended_by_return(episode: Episode, sites: Mapping[str, content.Site]) -> Episode:
    """A silence is over once a row has come, though the site ends it only on learning that row."""
    tick = sites[episode.site].tick
    is_back = episode.kind == "silent" and episode.ended is None and tick >= episode.raised
    return msgspec.structs.replace(episode, ended=tick) if is_back else episode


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
        trainer=trainers.name_of(options.trainer),
        graph=options.graph if isinstance(options.graph, str) else "edges",
        edges=[pair for pair in pairs if pair[0] in core.sites and pair[1] in core.sites],
        live=True,
        made=datetime.now(UTC),
    )
