"""How the sites stand: their scores averaged over the steps or over the sites, and who needs attention first."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from flockcast.report import incidents
from flockcast.report.content import Content

ROWS = 12_000  # of the tables of sites and of totals
FIRST = 10  # of the totals, of the sites with open episodes and of the silent, that come before any others
CHARTS = 300  # sites that are drawn, besides those of the listed episodes
FOREMOST = 50  # of those, that are drawn before the episodes' sites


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


def worst_first(content: Content) -> list[int]:
    """The scored sites but the totals, by their relative error over all steps: the recent one, where they have it."""
    lifetime, recent = (figure(content, name).average for name in ("relative_rmse", "recent_relative_rmse"))
    error = np.where(np.isnan(recent), lifetime, recent)
    order = np.argsort(-error, kind="stable").tolist()
    return [index for index in order if np.isfinite(error[index]) and not content.sites[index].is_total]


def by_attention(content: Content, worst: list[int]) -> list[int]:
    """Every site: one that was asked for, the totals, those with open episodes, the silent, the worst forecast and
    the latest alerted. After the first few of each they take turns, so that in a large fleet no kind hides another."""
    sites = content.sites
    indices = {site.name: index for index, site in enumerate(sites)}

    def of(names: Iterable[str | None]) -> list[int]:
        return [indices[name] for name in dict.fromkeys(names) if name in indices]

    totals = sorted((index for index, site in enumerate(sites) if site.is_total), key=lambda at: bool(sites[at].groups))
    troubled = of(episode.site for episode in incidents.open_first(content.episodes) if episode.ended is None)
    silent = [index for index, site in enumerate(sites) if site.is_silent]
    alerted = of(alert.site for alert in incidents.newest_first(content.alerts))
    kinds = totals, troubled, silent, worst, alerted
    by_turns = [index for turn in zip_longest(*kinds) for index in turn if index is not None]
    first = [*of([content.asked_for]), *totals[:FIRST], *troubled[:FIRST], *silent[:FIRST], *by_turns]
    return list(dict.fromkeys([*first, *range(len(sites))]))


def to_draw(content: Content, order: list[int] | None = None) -> list[str]:
    """The sites that the page has charts of, as far as it has room. `order` is that of `by_attention`."""
    order = by_attention(content, worst_first(content)) if order is None else order
    needy = [content.sites[index].name for index in order[:CHARTS]]
    listed = [episode.site for episode in incidents.open_first(content.episodes)[: incidents.LISTED]]
    return list(dict.fromkeys([*needy[:FOREMOST], *listed, *needy]))


def to_list_and_draw(content: Content) -> tuple[set[str], set[str]]:
    """The sites of which the page shows more than a share in the averages, and those of them that it draws."""
    order = by_attention(content, worst_first(content))
    drawn = set(to_draw(content, order))
    rows = {content.sites[index].name for index in order[:ROWS]}
    alerted = {alert.site for alert in content.alerts or ()}
    totals = {site.name for site in content.sites if site.is_total}
    return drawn | rows | alerted | totals, drawn
