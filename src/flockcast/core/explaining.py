"""Why a site's latest forecast is what it is: named parts that add up to it."""

import numpy as np

from flockcast.calendar.dates import Dates
from flockcast.core import clock
from flockcast.core.blocks import FORECAST
from flockcast.core.sites import Sites
from flockcast.kernels.compiler import kernel
from flockcast.members import effects
from flockcast.members.effects import spikes

OWN = "level", "seasons", "holidays", "rest"
LEVEL_TICKS = 4  # the last ones, whose mean is the level where there are no effects
VISITS = 2  # to each phase, before a season has a profile

Parts = dict[str, np.ndarray]  # by name, each with a value for each step


def explain(sites: Sites, name: str, known: np.ndarray | None = None, forecast: np.ndarray | None = None) -> Parts:
    """The parts are level, seasons, holidays if the model has them, each known covariate, and rest.

    `known` is as `Sites.forecast` takes it. Give the `forecast` that was made with it, if that is at hand.
    A covariate that has the name of another part gets " (known)" after it.
    """
    tick = sites.tick(name)
    assert tick is not None, "a site with no rows has no forecast"
    if forecast is None:
        forecast = sites.forecast(name, known)[FORECAST]
    site = sites.index[name]
    parts = _from_effects(sites, site, tick, known) if sites.plan.has_effects else _from_profiles(sites, site, tick)
    # A site that has had no reading has no parts.
    parts = {part: np.where(np.isfinite(values), values, 0.0) for part, values in parts.items()}
    return parts | {"rest": forecast - sum(parts.values())}


def _from_effects(sites: Sites, site: int, tick: int, known: np.ndarray | None) -> Parts:
    plan, design, past = sites.plan, sites.spec.design, sites.state.past
    dates = Dates(design.calendar, design.holidays).span(tick + 1, plan.horizon).copy()
    ticks = np.arange(tick + 1, tick + 1 + plan.horizon)
    dates["clock"] = ticks + clock.shift_at.py_func(past.clock.view(np.recarray)[site], dates["clock"] - ticks)
    coming = np.full((plan.horizon, plan.known), np.nan)
    if known is not None and len(known):
        coming[: len(known)] = known[: plan.horizon, : plan.known]

    widths = {covariate.name: covariate.width for covariate in design.covariates if covariate.known}
    found = effects.parts(plan.terms, past.effects, past.rings.covariates[site], site, tick, dates, coming, widths)
    level, seasons, holidays, *covariates = (values for _, values in found)
    if sites.state.learnt.spikes.size:
        seasons = seasons + _spikes(sites.state.learnt.spikes, site, dates, tick)
    parts = {"level": level, "seasons": seasons} | ({"holidays": holidays} if design.holidays else {})
    for covariate, values in zip(widths, covariates, strict=True):
        label = covariate
        while label in OWN or (label != covariate and (label in widths or label in parts)):
            label += " (known)"
        parts[label] = values
    return parts


def _from_profiles(sites: Sites, site: int, tick: int) -> Parts:
    """The profile is that of the longest season that has one, which holds any shorter ones."""
    rings, horizon = sites.state.past.rings, sites.plan.horizon
    target = rings.target[site]
    profile = np.zeros(1)  # by phase, from that of the next tick
    for number in np.argsort(sites.plan.seasons):
        phases = rings.phases[site, np.arange(tick + 1 - sites.plan.seasons[number], tick + 1) % len(target), number]
        if np.median(phases["visits"]) >= VISITS:
            profile = np.cumsum(phases["change"] - phases["change"].mean())  # so a trend is no part of it
            profile -= profile.mean()

    back = np.arange(-int(np.clip(target[tick % len(target)]["readings"], 1, LEVEL_TICKS)), 0)
    last = target[(tick + 1 + back) % len(target)]
    level = np.mean(last["last"] + last["level"] - last["anchor"] - profile[back % len(profile)])
    return {"level": np.full(horizon, level), "seasons": profile[np.arange(horizon) % len(profile)]}


@kernel
def _spikes(table: np.ndarray, site: int, dates: np.ndarray, tick: int) -> np.ndarray:
    out = np.empty(len(dates))
    for step in range(len(dates)):
        out[step] = spikes.spike(table, site, dates[step], tick)
    return out
