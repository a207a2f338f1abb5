"""A replayed flock, as the report takes it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from flockcast.batch.flock import Flock
from flockcast.batch.sites import Stretch
from flockcast.batch.total import TOTAL
from flockcast.core.blocks import FORECAST
from flockcast.core.explaining import Parts, explain
from flockcast.core.scores import Figures
from flockcast.report import content
from flockcast.report.scored import reported_site


def report_content(flock: Flock, metrics: dict[str, Any]) -> content.Content:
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
    )
    sites = [_site(flock, name, latest, metrics["sites"][name]) for name, latest in flock.latest().items()]
    return content.Content(run, sites, [content.Alert(*alert) for alert in flock.alerts.recent])  # type: ignore[arg-type]


def parts(flock: Flock, name: str) -> Parts:
    """Of a site's latest forecast, once `Flock.latest` has made it. The total's are the sums of its sites'."""
    if not (flock.total and name == TOTAL):
        future, bands = flock.outlooks[name]
        return explain(flock.sites, name, future, None if bands is None else bands[FORECAST])
    sums: Parts = {}
    for site, steps in flock.total.counted().items():
        sums = {part: sums.get(part, 0.0) + values[steps] for part, values in parts(flock, site).items()}
    return sums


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


def _site(flock: Flock, name: str, latest: Stretch, figures: Figures) -> content.Site:
    total = flock.total if name == TOTAL else None
    scores = (total or flock.replay).scores
    return replace(
        reported_site(name, latest.start, latest.bands[:, 0], flock.options.quantiles, scores, figures),
        parts=_WhenRead(partial(parts, flock, name)),
        is_total=total is not None,
        helpers={} if total else flock.replay.shard.helpers(name),
    )
