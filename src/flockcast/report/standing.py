"""How the sites stand: their scores averaged over the steps or over the sites, and who needs attention first."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from flockcast.report.content import Alert, Content

TOTALS = 100  # that come before any other site


@dataclass(frozen=True)
class Figure:
    """One score of every site. Steps differ in size, and sites more, so ratios take a geometric mean."""

    first: np.ndarray  # for each site, at step 1
    last: np.ndarray  # for each site, at the horizon
    average: np.ndarray  # for each site, over the steps
    overall: np.ndarray  # for each step, over the sites but the totals


def figure(content: Content, name: str) -> Figure:
    """`name` is a field of `Scores`."""
    values = np.full((len(content.sites), content.run.horizon), np.nan)
    for row, site in zip(values, content.sites, strict=True):
        if (steps := getattr(site.scores, name)) is not None:
            row[:] = steps
    members = [not site.is_total for site in content.sites]
    mean = geometric_mean if "relative" in name else plain_mean
    return Figure(values[:, 0].copy(), values[:, -1].copy(), mean(values, axis=1), mean(values[members], axis=0))


def plain_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Of the values that are known, and NaN where none is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / np.sum(~np.isnan(values), axis=axis)


def geometric_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.exp(plain_mean(np.log(values), axis))


def worst_first(content: Content, lifetime: Figure, recent: Figure) -> list[int]:
    """The scored sites but the totals, by their relative error over all steps: the recent one, where they have it."""
    error = np.where(np.isnan(recent.average), lifetime.average, recent.average)
    order = np.argsort(-error, kind="stable").tolist()
    return [index for index in order if np.isfinite(error[index]) and not content.sites[index].is_total]


def newest_first(content: Content) -> list[Alert]:
    return sorted(content.alerts or (), key=lambda alert: (-alert.tick, alert.site))


def by_attention(content: Content, worst: list[int], alerts: list[Alert]) -> list[int]:
    """Every site: the totals, those with open episodes, the worst forecast and the latest alerted by turns, others."""
    indices = {site.name: index for index, site in enumerate(content.sites)}
    alerted = dict.fromkeys(indices[alert.site] for alert in alerts if alert.site in indices)
    totals = [index for index, site in enumerate(content.sites) if site.is_total]
    totals = sorted(totals, key=lambda index: bool(content.sites[index].groups))[:TOTALS]
    troubled = [indices[one.site] for one in content.episodes or () if one.ended is None and one.site in indices]
    by_turns = [index for pair in zip_longest(worst, alerted) for index in pair if index is not None]
    return list(dict.fromkeys([*totals, *troubled, *by_turns, *range(len(content.sites))]))
