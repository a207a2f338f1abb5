"""Why a site's latest forecast is what it is: named parts that add up to it."""

import numpy as np

from flockcast.model.driver.sites import Sites
from flockcast.model.members import autoregression
from flockcast.model.members.autoregression.statistics import Rings
from flockcast.model.panels import FORECAST
from flockcast.model.stage import Future, place

OWN = "level", "seasons", "holidays", "rest"
LEVEL_TICKS = 4  # the last ones, whose mean is the level where there are no effects
VISITS = 2  # to each phase, before a season has a profile

Parts = dict[str, np.ndarray]  # by name, each with a value for each step


def explain(sites: Sites, name: str, known: np.ndarray | None = None, forecast: np.ndarray | None = None) -> Parts:
    """The parts are level, seasons, holidays if the model has them, each known covariate, and rest.

    `known` is as `Sites.forecast` takes it. Give the `forecast` that was reported, if it is not the sites' own.
    A covariate that has the name of another part gets " (known)" after it.
    """
    tick = sites.tick(name)
    assert tick is not None, "a site with no rows has no forecast"
    own = sites.forecast(name, known)[FORECAST]
    parts = _from_members(sites, name, tick) or _from_profiles(sites, name, tick)
    # A site that has had no reading has no parts.
    parts = {part: np.where(np.isfinite(values), values, 0.0) for part, values in parts.items()}
    return parts | {"rest": (own if forecast is None else forecast) - sum(parts.values())}


def _from_members(sites: Sites, name: str, tick: int) -> Parts:
    """They are those of the first member that has any, moved towards a later one's by its weight in the stack."""
    design, site, batch = sites.spec.design, sites.site(name), sites.last_question()
    queries, weights = batch.queries[: design.horizon], site.learnt["stack"].weights[0]  # type: ignore[attr-defined]
    means = batch.covariates["mean"][0, : sites.plan.known]
    question = Future(tick, batch.dates[: design.horizon], batch.known[: design.horizon], means)
    found = None
    for stage in sites.plan.stages.values():
        own = stage.parts(site.of(stage.name), question)
        if own is None or np.isnan(batch.forecasts[0, place(sites.plan.columns, stage.name)]):
            continue
        built_on_it = [column.name.startswith(stage.name) for column in sites.plan.columns]
        share = weights[queries["band"]] @ built_on_it
        found = own if found is None else np.where(share > 0, found + share * (own - found), found)
    if found is None:
        return {}

    level, seasons, holidays, *covariates = found
    event = found.sum(axis=0) * (queries["factor"] - 1) + queries["offset"]
    near_holiday = question.dates["holiday_name"] != 0
    parts = {"level": level, "seasons": seasons + event * ~near_holiday}
    parts |= {"holidays": holidays + event * near_holiday} if design.holidays else {}
    names = [covariate.name for covariate in design.covariates if covariate.known]
    for covariate, values in zip(names, covariates, strict=True):
        label = covariate
        while label in OWN or (label != covariate and (label in names or label in parts)):
            label += " (known)"
        parts[label] = values
    return parts


def _from_profiles(sites: Sites, name: str, tick: int) -> Parts:
    """The profile is that of the longest season that has one, which holds any shorter ones."""
    rings, horizon = Rings(*sites.site(name).past[autoregression.NAME]), sites.plan.horizon
    target, seasons = rings.target[0], sites.spec.design.seasons
    profile = np.zeros(1)  # by phase, from that of the next tick
    for season, ring in zip(seasons, [*rings.shorter_phases[0].T, *rings.phases[0].T], strict=True):
        phases = ring[np.arange(tick + 1 - season, tick + 1) % len(ring)]
        if np.median(phases["visits"]) >= VISITS:
            profile = np.cumsum(phases["change"] - phases["change"].mean())  # so a trend is no part of it
            profile -= profile.mean()

    back = np.arange(-int(np.clip(target[tick % len(target)]["readings"], 1, LEVEL_TICKS)), 0)
    last = target[(tick + 1 + back) % len(target)]
    level = np.mean(last["last"] + last["level"] - last["last_level"] - profile[back % len(profile)])
    return {"level": np.full(horizon, level), "seasons": profile[np.arange(horizon) % len(profile)]}
