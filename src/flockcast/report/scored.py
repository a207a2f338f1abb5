"""One scored site as the report takes it, for a replay and a gateway alike."""

from collections.abc import Sequence

import numpy as np

from flockcast.model.blocks import QUANTILES
from flockcast.model.figures import Figures
from flockcast.model.scores import Scores
from flockcast.report import content


def reported_site(
    name: str, tick: int, bands: np.ndarray, levels: Sequence[float], scores: Scores, figures: Figures
) -> content.Site:
    """`bands` are made at `tick`, the site's last, with a quantile for each of `levels`."""
    tail = scores.tail(name)
    first_scored = tick + 2 - scores.rows(name)  # the first row has no forecast
    return content.Site(
        name=name,
        tick=tick,
        past=content.Past(actual=tail["actual"], near=_band(tail["near"]), far=_band(tail["far"])),
        coming=content.Band(*bands[:QUANTILES]),
        scores=content.Scores.from_metrics(figures),
        scored=(first_scored, tick) if figures["1"]["count"] else None,
        quantiles=dict(zip(levels, bands[QUANTILES:], strict=True)),
        relative_to_alone=figures["1"]["relative_to_alone"],
        suspect=int(figures["1"].get("suspect") or 0),
        curve=scores.curve(name),
    )


def _band(records: np.ndarray) -> content.Band:
    return content.Band(records["forecast"], records["lower"], records["upper"])
