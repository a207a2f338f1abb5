"""What a gateway tells of its sites. Each function runs in the service's thread, and a long one runs in steps."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from flockcast.errors import InputError
from flockcast.model.alerts import Alert
from flockcast.model.driver.monitored import sum_bands
from flockcast.model.monitors.episodes import Episode
from flockcast.serve.engine import answers
from flockcast.serve.engine.answers import Json
from flockcast.serve.engine.core import Core, Inputs
from flockcast.serve.gateway import silence
from flockcast.serve.gateway.queue import Steps

SCRAPED = 10_000  # sites in one answer to Prometheus
FAR_BEHIND = 5_000  # ticks to go, beyond which a view of many sites shows this one as far as it has learnt
View = TypeVar("View")


class Status(NamedTuple):
    """One site, for Prometheus."""

    name: str
    cutoff: int
    reading: float | None  # the newest
    bands: np.ndarray
    open_kinds: list[str]  # of its episodes


def caught_up(core: Core, name: str) -> Steps[bool]:
    """Whether the site has a forecast, which is then quick to make."""
    while name in core.sites and not core.step_for(name):
        yield name
    core.neighbours.share()
    return name in core.sites and core.sites[name].timeline.latest is not None


def each(core: Core, names: Iterable[str], view: Callable[[str, Inputs], View]) -> Steps[list[View]]:
    """The view of each site that has a forecast. One that is far behind does not hold up the others."""
    found = []
    for name in names:
        yield None
        if name in core.sites and core.sites[name].steps_to_go > FAR_BEHIND and not core.is_ready(name):
            inputs = core.as_learnt(name)
        else:
            inputs = core.inputs(name) if (yield from caught_up(core, name)) else None
        if inputs:
            found.append(view(name, inputs))
    return found


def forecast(core: Core, name: str, levels: Sequence[float] | None = None) -> Json | None:
    """With every accepted row in it. None if there is no such site, or it has no reading yet."""
    if name not in core.sites or core.sites[name].timeline.latest is None:
        return None
    core.catch_up(name)
    core.neighbours.share()
    return answer(core, name, core.inputs(name), levels)


def forecast_in_steps(core: Core, name: str, levels: Sequence[float] | None = None) -> Steps[Json | None]:
    return forecast(core, name, levels) if (yield from caught_up(core, name)) else None


def forecasts(core: Core, offset: int, limit: int, levels: Sequence[float] | None) -> Steps[tuple[list[Json], int]]:
    """One page of the sites that have a forecast, and how many there are."""
    names = sorted(name for name, site in core.sites.items() if site.outline.latest is not None)
    page = yield from each(core, names[offset : offset + limit], lambda name, its: answer(core, name, its, levels))
    return page, len(names)


def answer(
    core: Core, name: str, inputs: Inputs, levels: Sequence[float] | None, bands: np.ndarray | None = None
) -> Json:
    """`bands` stand in for the site's own."""
    calendar, levels = core.spec.design.calendar, core.options.quantiles if levels is None else levels
    if bands is None:
        bands = inputs.models.forecast(inputs.key, inputs.known, levels)
    made = {
        "site": name,
        "cutoff": answers.label(calendar, inputs.cutoff),
        "forecasts": answers.steps(calendar, inputs.cutoff, bands, levels),
    }
    if lengths := core.options.sum_over:
        sums = sum_bands(inputs.models, inputs.key, inputs.known, bands, levels)
        made["sums"] = answers.sums(lengths, sums, levels)
    return made


def history(core: Core, name: str) -> Steps[list[tuple[int, Json]] | None]:
    """The latest steps, oldest first, each with its tick. The forecast is the one from a step before."""
    if not (yield from caught_up(core, name)):
        return None
    steps: dict[int, tuple[float, ...]] = {}
    if (learnt := core.as_learnt(name)) and name in core.scores.store.index:
        tail = core.scores.tail(name)
        for tick, drawn in enumerate(tail, learnt.cutoff + 1 - len(tail)):
            steps[tick] = drawn["actual"].item(), *drawn["near"].item()
    if (row := core.sites[name].timeline.tentative) and row.reading is not None:
        is_next = learnt and row.tick == learnt.cutoff + 1
        band = learnt.models.forecast(learnt.key, learnt.known)[:3, 0].tolist() if learnt and is_next else [np.nan] * 3
        steps[row.tick] = row.reading, *band
    keys = "actual", "forecast", "lower", "upper"
    return [(tick, dict(zip(keys, map(answers.finite, values), strict=True))) for tick, values in steps.items()]


def sites(core: Core, offset: int, limit: int) -> Steps[tuple[list[Json], int]]:
    """One page of them, in the order of their names, and how many there are."""
    names = list(islice(sorted(core.sites), offset, offset + limit))
    while not core.paging.place_some():
        yield None
    for name in names:
        if name in core.paging.unread and not core.sites[name].standing:
            core.load(name)
            yield None
    return summaries(core, [name for name in names if name in core.sites]), len(core.sites)


def summaries(core: Core, names: list[str]) -> list[Json]:
    recent, silent, found = core.paging.recent(names), silence.silent(core), []
    for number, name in enumerate(names):
        newest, _, accepted, held = core.sites[name].outline
        last = None if newest is None else answers.label(core.spec.design.calendar, newest)
        figures = {key: answers.finite(float(column[number])) for key, column in recent.items()}
        found.append(
            {"site": name, "last_time": last, "rows": accepted, "held": held, "silent": name in silent} | figures
        )
    return found


def statuses(core: Core, only: Sequence[str] | None) -> Steps[tuple[list[Status], list[Json]]]:
    """Of every site, or of those that are named. The summaries are also of sites that have no forecast yet."""

    def status(name: str, inputs: Inputs) -> Status:
        line, bands = core.sites[name].timeline, inputs.models.forecast(inputs.key, inputs.known)
        row = line.tentative or line.rows.get(inputs.cutoff)
        kinds = {episode.kind for episode in core.episodes.log.of(name) if episode.ended is None}
        return Status(name, inputs.cutoff, row.reading if row else None, bands, sorted(kinds))

    names = sorted(core.sites if only is None else set(only))
    if len(names) > SCRAPED:
        raise InputError(f"there are {len(names):,} sites, and one answer may have {SCRAPED:,}; name some with ?site=")
    found = yield from each(core, names, status)
    return found, summaries(core, [name for name in names if name in core.sites])


def alerts(core: Core, site: str | None = None) -> Steps[list[Alert]]:
    return _raised(core, site, lambda name: core.sites[name].alerts if name in core.sites else ())


def episodes(core: Core, site: str | None = None) -> Steps[list[Episode]]:
    return _raised(core, site, core.episodes.log.of)


def _raised(core: Core, site: str | None, of_site: Callable[[str], Iterable[View]]) -> Steps[list[View]]:
    """From every accepted row, but for those of a site that is far behind or, among all sites, out of memory."""
    found: list[View] = []
    for name in list(core.sites) if site is None else [site]:
        yield None
        while name in core.behind and (site or not core.paging.is_out(name)):
            if core.sites[name].steps_to_go > FAR_BEHIND or core.step_for(name):
                break
            yield name
        found += of_site(name)
    return found
