"""A replayed flock, as the report takes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flockcast.batch.replay.alerts import KEPT
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.latest import latest
from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.totals.total import total_of
from flockcast.batch.writing.metrics import Metrics
from flockcast.model import excerpts
from flockcast.model.driver.explaining import Parts, explain
from flockcast.model.monitors.episodes import Episode
from flockcast.model.panels import FORECAST
from flockcast.options import trainers
from flockcast.report import content, incidents, scored, to_draw, to_list_and_draw
from flockcast.storage import spool


def report_content(flock: Flock, metrics: Metrics, drawn: Iterable[str] | None = None) -> content.Content:
    """Only the `drawn` sites have their past and their parts. By default they are those that the page has charts of."""
    options, places = flock.options, flock.replay.shard.places
    run = content.Run(
        target=flock.layout.target,
        calendar=flock.calendar,
        level=options.level,
        horizon=options.horizon,
        seasons=options.seasons or (),
        trainer=trainers.name_of(options.trainer),
        graph=metrics["options"]["graph"],
        edges=[(name, other) for name, place in places.items() for other in place.neighbours if name < other],
        compare=flock.layout.compare,
        foundation=options.foundation,
    )
    listed = content.Content(
        run=run,
        sites=[_listed(flock, name, stretch, metrics) for name, stretch in latest(flock).items()],
        alerts=[content.Alert(*alert) for alert in flock.alerts.recent],  # type: ignore[arg-type]
        episodes=list(flock.episodes.values()),
        backtest=flock.backtest and flock.backtest["overall"],
    )
    return _with_charts(flock, listed, to_draw(listed) if drawn is None else drawn)


def write_content(block: Flock, charts: int, file: spool.Writer) -> None:
    """It draws the sites that most need attention in the block, and so those that the fleet's page will want."""
    listed = report_content(block, block.metrics(), drawn=())
    file.add("listed", (listed.run, listed.sites, listed.alerts, listed.episodes))
    file.add("drawn", [site for site in _with_charts(block, listed, to_draw(listed)[:charts]).sites if site.is_drawn])


def joined_content(files: Sequence[Path], backtest: content.Backtest) -> content.Content:
    """Of all that `write_content` wrote."""
    kinds = tuple[content.Run, list[content.Site], list[content.Alert], list[Episode]]
    sites, alerts, episodes = list[content.Site](), list[content.Alert](), list[Episode]()
    for path in files:
        run, own_sites, own_alerts, own_episodes = spool.first(path, "listed", kinds)
        sites += (site.for_ranking(run) for site in own_sites)
        alerts = sorted(alerts + own_alerts, key=lambda alert: (alert.tick, alert.site))[-KEPT:]
        episodes += own_episodes
    sites.sort(key=lambda site: (site.is_total, site.name))
    ranked = content.Content(run, sites, alerts, episodes, backtest)
    listed, drawn = to_list_and_draw(ranked)
    whole: dict[str, content.Site] = {}
    for path in files:
        whole |= {site.name: site for site in spool.first(path, "listed", kinds)[1] if site.name in listed}
        whole |= {site.name: site for site in spool.first(path, "drawn", list[content.Site]) if site.name in drawn}
    return replace(ranked, sites=[whole.get(site.name, site) for site in sites])


def _with_charts(flock: Flock, listed: content.Content, drawn: Iterable[str]) -> content.Content:
    names = set(drawn)
    return replace(listed, sites=[_drawn(flock, site) if site.name in names else site for site in listed.sites])


def keep_excerpts(flock: Flock, dropped: Mapping[str, excerpts.Excerpt]) -> None:
    """Of the rows that the scores have `dropped`, those around the alerts and episodes that the report lists."""
    if dropped:
        episodes = incidents.open_first(flock.episodes.values())[: incidents.LISTED]
        listed: list[excerpts.Incident] = [*episodes, *flock.alerts.recent[-incidents.LISTED :]]
        flock.excerpts.keep(dropped, listed, flock.sites.patience)
        flock.excerpts.narrow(listed)


def parts(flock: Flock, name: str, forecast: np.ndarray) -> Parts:
    """Of a latest `forecast`. A total's are the sums of its sites', and a new item's is all level."""
    if name in flock.newcomers:
        return {"level": forecast}
    if not (flock.totals and name in flock.members):
        return explain(flock.sites, name, flock.outlooks[name].future, forecast)
    sums = flock.totals.tops[name].parts if name in flock.totals.tops else summed_parts(flock, name)
    rest = list(sums)[-1] if sums else "level"  # which takes the new items, and a foundation model's share
    return sums | {rest: forecast - sum(values for part, values in sums.items() if part != rest)}


def summed_parts(flock: Flock, total: str) -> Parts:
    assert flock.totals
    sums: Parts = {}
    for site, steps in flock.totals.counted(total).items():
        own = flock.outlooks[site]
        assert own.bands is not None
        of_site = parts(flock, site, own.bands[FORECAST])
        sums = {part: sums.get(part, 0.0) + values[steps] for part, values in of_site.items()}
    return sums


def _listed(flock: Flock, name: str, stretch: Stretch, metrics: Metrics) -> content.Site:
    options, design, is_new = flock.options, flock.sites.spec.design, name in flock.newcomers
    scores = scored.unscored(name, design) if is_new else flock.scores
    figures = scores.compact_figures([name])[0][name] if is_new else metrics["sites"][name]
    site = scored.listed_site(name, stretch.start, stretch.bands[:, 0], options.quantiles, scores, figures)
    first = site.tick + 1 - scores.rows(name)
    return replace(
        site,
        scored=site.scored and (max(site.scored[0], flock.scored_from + 1), site.scored[1]),
        skipped=max(min(flock.scored_from, site.tick) - first, 0),
        is_total=name in flock.members,
        is_new=is_new,
        is_silent=name in flock.alerts.silent,
        unplanned=scored.unplanned(design, flock.future(name)) if name in flock.outlooks else {},
        groups=_groups(flock, name),
        sums=None if stretch.sums is None else content.Sums(options.sum_over, stretch.sums[:, 0]),
        backtest=flock.backtest and flock.backtest["sites"].get(name),
    )


def _drawn(flock: Flock, site: content.Site) -> content.Site:
    name = site.name
    if site.is_new:
        return scored.with_past(site, excerpts.NOTHING)
    site = scored.with_past(
        site, flock.excerpts.get(name, excerpts.NOTHING), excerpts.tail(flock.scores, name, site.tick)
    )
    site = replace(site, parts=parts(flock, name, site.coming.forecast))
    if not (flock.totals and site.is_total):
        return replace(site, helpers=flock.replay.shard.helpers(name))
    design, unplanned = flock.sites.spec.design, dict[str, int]()
    for member in flock.totals.counted(name):
        for column, steps in scored.unplanned(design, flock.future(member)).items():
            unplanned[column] = min(steps, unplanned.get(column, steps))
    return replace(site, left_out=flock.totals.left_out(name), unplanned=unplanned)


def _groups(flock: Flock, name: str) -> dict[str, str]:
    if name not in flock.members:
        return flock.groups.get(name, {})
    starts = {column: total_of(column, "") for column in flock.layout.group}
    return {column: name.removeprefix(start) for column, start in starts.items() if name.startswith(start)}
