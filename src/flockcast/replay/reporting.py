"""A replayed flock, as the report takes it."""

from typing import Any

import numpy as np

from flockcast.replay.flock import Flock
from flockcast.replay.site import Site
from flockcast.report import content


def report_content(flock: Flock, metrics: dict[str, Any]) -> content.Content:
    options = flock.options
    edges = [
        (name, other)
        for name, site in flock.sites.items()
        if site.model.place
        for other in site.model.place.neighbours
        if name < other
    ]
    run = content.Run(
        target=flock.layout.target,
        calendar=flock.calendar,
        level=options.level,
        horizon=options.horizon,
        seasons=options.seasons or (),
        trainer=options.trainer,
        graph=metrics["options"]["graph"],
        edges=edges,
    )
    sites = [_site(name, site, metrics["sites"][name]) for name, site in flock.sites.items() if site.scores.rows]
    return content.Content(run, sites)


def _site(name: str, site: Site, steps: dict[str, Any]) -> content.Site:
    scores, tick = site.scores, site.model.front.tick
    tail = scores.tail[-scores.rows :].T
    with np.errstate(all="ignore"):
        curve = np.sqrt(scores.curve[0] / scores.curve[1])
    return content.Site(
        name=name,
        tick=tick,
        past=content.Past(actual=tail[0], near=content.Band(*tail[1:4]), far=content.Band(*tail[4:7])),
        coming=content.Band(*site.latest),
        scores=content.Scores.from_metrics(steps),
        scored=(tick + 2 - scores.rows, tick) if steps["1"]["count"] else None,  # the first row has no forecast
        relative_to_alone=steps["1"]["relative_to_alone"],
        curve=curve,
    )
