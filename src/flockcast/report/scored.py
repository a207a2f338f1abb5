"""One scored site as the report takes it, for a replay and a gateway alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flockcast.model.design import Design
from flockcast.model.excerpts import Excerpt
from flockcast.model.figures import ByStep
from flockcast.model.panels import QUANTILES
from flockcast.model.scores import Scores
from flockcast.report import content

LISTED_PAST = 24  # the readings by which a site that is not drawn gets its decimal places


def listed_site(
    name: str, tick: int, bands: np.ndarray, levels: Sequence[float], scores: Scores, figures: ByStep
) -> content.Site:
    """Enough for the tables. `bands` are made at `tick`, the site's last, with a quantile for each of `levels`."""
    first_scored, first_step = tick + 2 - scores.rows(name), figures["1"]  # the first row has no forecast
    return content.Site(
        name=name,
        tick=tick,
        past=content.Past(scores.tail(name, LISTED_PAST)["actual"].copy()),
        coming=content.Band(*bands[:QUANTILES]),
        scores=content.Scores.from_records(figures.records),
        scored=(first_scored, tick) if first_step["count"] else None,
        quantiles=dict(zip(levels, bands[QUANTILES:], strict=True)),
        relative_to_alone=first_step["relative_to_alone"],
        suspect=int(first_step["suspect"] or 0),
        curve=scores.curve(name),
    )


def with_past(site: content.Site, *excerpts: Excerpt) -> content.Site:
    """The site, to be drawn. The `excerpts` are in order, and end at its last tick. A later one overrides."""
    ticks, rows = (np.concatenate(parts)[::-1] for parts in zip(*excerpts, strict=True))
    ticks, latest = np.unique(ticks, return_index=True)
    starts = np.flatnonzero(np.diff(ticks) > 1) + 1
    *earlier, past = map(_past, np.split(rows[latest], starts))
    return replace(site, past=past, earlier=dict(zip(ticks[starts - 1].tolist(), earlier, strict=True)))


def unscored(name: str, design: Design) -> Scores:
    """For a site that has learnt no row."""
    scores = Scores(design.horizon, design.seasons)
    scores.store.add([name])
    return scores


def unplanned(design: Design, future: np.ndarray) -> dict[str, int]:
    """The known covariates whose values end before the horizon does, each with the steps that it has."""
    found, column = {}, 0
    for covariate in filter(lambda covariate: covariate.known, design.covariates):
        if np.isnan(future[-1, column]):
            found[covariate.name] = int(np.flatnonzero(~np.isnan(future[:, column])).max(initial=-1)) + 1
        column += covariate.width
    return found


def _past(rows: np.ndarray) -> content.Past:
    near, far = (content.Band(*(rows[made][name] for name in content.Band._fields)) for made in ("near", "far"))
    return content.Past(rows["actual"], near, far)
