"""A replayed flock, as the report takes it."""

from typing import Any

import numpy as np

from flockcast.forecasting.blocks import QUANTILES
from flockcast.replay.flock import Flock
from flockcast.replay.sites import Stretch
from flockcast.report import content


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


def _site(flock: Flock, name: str, latest: Stretch, steps: dict[str, Any]) -> content.Site:
    scores, bands = flock.replay.scores, latest.bands[:, 0]
    tail = scores.tail(name)
    return content.Site(
        name=name,
        tick=latest.start,
        past=content.Past(actual=tail["actual"], near=_band(tail["near"]), far=_band(tail["far"])),
        coming=content.Band(*bands[:QUANTILES]),
        scores=content.Scores.from_metrics(steps),
        scored=(latest.start + 2 - scores.rows(name), latest.start)
        if steps["1"]["count"]
        else None,  # not the first row
        quantiles=dict(zip(flock.options.quantiles, bands[QUANTILES:], strict=True)),
        relative_to_alone=steps["1"]["relative_to_alone"],
        curve=scores.curve(name),
    )


def _band(records: np.ndarray) -> content.Band:
    return content.Band(records["forecast"], records["lower"], records["upper"])
