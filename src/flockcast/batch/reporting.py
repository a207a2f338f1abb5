"""A replayed flock, as the report takes it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from flockcast.batch.flock import Flock, Metrics
from flockcast.batch.latest import latest
from flockcast.batch.stretch import Stretch
from flockcast.batch.total import TOTAL, total_of
from flockcast.model.blocks import FORECAST
from flockcast.model.driver.explaining import Parts, explain
from flockcast.model.monitors.log import EpisodeLog
from flockcast.model.scores import Scores
from flockcast.report import content
from flockcast.report.scored import reported_site


def report_content(flock: Flock, metrics: Metrics) -> content.Content:
    options, places = flock.options, flock.replay.shard.places
    run = content.Run(
        target=flock.layout.target,
        calendar=flock.calendar,
        level=options.level,
        horizon=options.horizon,
        seasons=options.seasons or (),
        trainer=options.trainer,
        graph=metrics["options"]["graph"],
        edges=[(name, other) for name, place in places.items() for other in place.neighbours if name < other],
        compare=flock.layout.compare,
        foundation=options.foundation,
    )
    return content.Content(
        run=run,
        sites=[_site(flock, name, stretch, metrics) for name, stretch in latest(flock).items()],
        alerts=[content.Alert(*alert) for alert in flock.alerts.recent],  # type: ignore[arg-type]
        episodes=EpisodeLog(flock.episodes.values()).all(),
        backtest=flock.backtest and flock.backtest["overall"],
    )


def parts(flock: Flock, name: str, forecast: np.ndarray) -> Parts:
    """Of a latest `forecast`. A total's are the sums of its sites', and a new item's is all level."""
    if name in flock.newcomers:
        return {"level": forecast}
    if not (flock.totals and name in flock.members):
        return explain(flock.sites, name, flock.outlooks[name].future, forecast)
    sums: Parts = {}
    for site, steps in flock.totals.counted(name).items():
        own = flock.outlooks[site]
        assert own.bands is not None
        of_site = parts(flock, site, own.bands[FORECAST])
        sums = {part: sums.get(part, 0.0) + values[steps] for part, values in of_site.items()}
    rest = list(sums)[-1] if sums else "level"  # which takes the new items, and a foundation model's share
    return sums | {rest: forecast - sum(values for part, values in sums.items() if part != rest)}


class _WhenRead(Mapping[str, np.ndarray]):
    """Parts that are found only if they are read: a report draws at most a few hundred sites."""

    def __init__(self, find: Callable[[], Parts]) -> None:
        self._parts = cache(find)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._parts()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts())

    def __len__(self) -> int:
        return len(self._parts())


def _site(flock: Flock, name: str, stretch: Stretch, metrics: Metrics) -> content.Site:
    options, bands, is_new = flock.options, stretch.bands[:, 0], name in flock.newcomers
    scores, figures = flock.scores, metrics["sites"].get(name)
    if is_new:
        scores = Scores(options.horizon, options.seasons or ())
        scores.store.add([name])
        figures = scores.figures([name])[0][name]
    site = reported_site(name, stretch.start, bands, options.quantiles, scores, figures)
    return replace(
        site,
        scored=site.scored and (max(site.scored[0], flock.scored_from + 1), site.scored[1]),
        parts={} if is_new else _WhenRead(partial(parts, flock, name, bands[FORECAST])),
        helpers=flock.replay.shard.helpers(name) if name in flock.outlooks else {},
        is_total=name in flock.members,
        is_new=is_new,
        groups=_groups(flock, name),
        left_out=flock.totals.left_out(name) if flock.totals and name in flock.members else {},
        sums=None if stretch.sums is None else content.Sums(options.sum_over, stretch.sums[:, 0]),
        backtest=flock.backtest and flock.backtest["sites"].get(name),
    )


def _groups(flock: Flock, name: str) -> dict[str, str]:
    if name == TOTAL or name not in flock.members:
        return flock.groups.get(name, {})
    of_a_member = flock.groups[flock.members[name][0]]
    return {column: value for column, value in of_a_member.items() if total_of(column, value) == name}
