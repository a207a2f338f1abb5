"""The routes that read a gateway. What takes time runs in other threads, so that the event loop holds nobody up."""

import asyncio
import heapq
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypeVar

import numpy as np
from fastapi import HTTPException, Query, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from flockcast import report
from flockcast.errors import InputError
from flockcast.model import foundation, paths
from flockcast.model.monitors.episodes import record
from flockcast.model.monitors.errors import Kept
from flockcast.options import checks
from flockcast.readings.fleet_clock import NEVER
from flockcast.serve.engine import answers
from flockcast.serve.engine.core import Core
from flockcast.serve.gateway import page, views
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue, Steps
from flockcast.serve.gateway.site_metrics import SiteMetrics
from flockcast.serve.http import replies
from flockcast.serve.http.replies import JsonReply

Answer = TypeVar("Answer")
Offset = Annotated[int, Query(ge=0, le=10**9, description="Where the page starts: the `next` of the one before.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most on one page.")]
Since = Annotated[str | None, Query(description="Only from this time on.")]
Quantiles = Annotated[str | None, Query(examples=["0.1,0.9"], description="Each adds a key such as `q0.1`.")]
Paths = Annotated[int, Query(description="How many.")]
Mixed = Annotated[bool, Query(alias="foundation", description="0 leaves out the model that --foundation names.")]


class Reading:
    """The docstrings are those of the OpenAPI page."""

    def __init__(self, config: ServiceConfig, queue: RequestQueue, metrics: Metrics) -> None:
        self._config, self._calendar, self._queue, self._metrics = config, config.calendar, queue, metrics
        self._reporting, self._scraping = asyncio.Lock(), asyncio.Lock()  # each holds every site in memory
        self._mixer = ThreadPoolExecutor(1)  # so that the foundation model holds up nothing else

    async def forecast(self, site: str, quantiles: Quantiles = None, mixed: Mixed = True) -> JsonReply:
        """The site's forecast, with every accepted row in it."""
        levels = _levels(quantiles)
        if mixed and self._config.model.foundation:
            return JsonReply(_found(site, await self._mixed_forecast(site, levels)))
        return JsonReply(_found(site, await self._ask(lambda core: views.forecast_in_steps(core, site, levels))))

    async def forecasts(self, quantiles: Quantiles = None, offset: Offset = 0, limit: Limit = 100) -> JsonReply:
        """Every site's own forecast, in the order of their names."""
        levels = _levels(quantiles)
        found, total = await self._ask(lambda core: views.forecasts(core, offset, limit, levels))
        return await asyncio.to_thread(replies.page, "forecasts", found, offset, limit, total)

    async def paths(self, site: str, n: Paths = 100, mixed: Mixed = True) -> JsonReply:
        """Whole futures of the site. For one `n`, a path's number stands for one future of all the sites."""
        options = self._config.model
        sampler = await asyncio.to_thread(paths.Sampler, n, options.horizon, options.seed)

        def prepare(core: Core) -> Steps[tuple[int, np.ndarray | foundation.Pending, Kept] | None]:
            if not (yield from views.caught_up(core, site)):
                return None
            models, key, cutoff, known = core.inputs(site)
            ask = partial(foundation.ask, models) if mixed and options.foundation else models.forecast
            return cutoff, ask(key, known, sampler.levels), paths.kept(models, key)

        def listed(bands: np.ndarray) -> JsonReply:
            rows = answers.paths(self._calendar, cutoff, sampler.paths(site, bands, kept))
            return JsonReply({"site": site, "cutoff": answers.label(self._calendar, cutoff), "paths": rows})

        cutoff, made, kept = _found(site, await self._ask(prepare))
        bands = made if isinstance(made, np.ndarray) else await asyncio.wrap_future(self._mixer.submit(made.mixed))
        return await asyncio.to_thread(listed, bands)

    async def history(self, site: str, since: Since = None, offset: Offset = 0, limit: Limit = 100) -> JsonReply:
        """The site's last 360 steps, oldest first: each reading, beside the forecast from one step before."""
        first, steps = self._first(since), _found(site, await self._ask(lambda core: views.history(core, site)))
        steps = [(tick, values) for tick, values in steps if tick >= first]
        shown = steps[offset : offset + limit]
        times = self._calendar.labels([tick for tick, _ in shown]).tolist()
        found = [{"time": time, **values} for time, (_, values) in zip(times, shown, strict=True)]
        return replies.page("history", found, offset, limit, len(steps))

    async def sites(self, offset: Offset = 0, limit: Limit = 100) -> JsonReply:
        """Each site's last time, and its recent accuracy one step ahead."""
        found, total = await self._ask(lambda core: views.sites(core, offset, limit))
        return replies.page("sites", found, offset, limit, total)

    async def alerts(
        self, since: Since = None, site: str | None = None, offset: Offset = 0, limit: Limit = 100
    ) -> JsonReply:
        """Alerts, oldest first. Each site keeps its latest hundred."""
        first, every = self._first(since), await self._ask(lambda core: views.alerts(core, site))

        def listed() -> JsonReply:
            found = [alert for alert in every if alert.tick >= first]
            shown = heapq.nsmallest(offset + limit, found, key=lambda one: (one.tick, one.site, one.kind))[offset:]
            items = [answers.alert(self._calendar, alert) for alert in shown]
            return replies.page("alerts", items, offset, limit, len(found))

        return await asyncio.to_thread(listed)

    async def episodes(
        self,
        since: Since = None,
        site: str | None = None,
        is_open: Annotated[
            bool | None, Query(alias="open", description="1 for those that last, 0 for the rest.")
        ] = None,
        offset: Offset = 0,
        limit: Limit = 100,
    ) -> JsonReply:
        """Episodes, in the order in which they were raised. Each site keeps its latest fifty."""
        first, every = self._first(since), await self._ask(lambda core: views.episodes(core, site))

        def listed() -> JsonReply:
            found = [one for one in every if one.raised >= first and is_open in (None, one.ended is None)]
            shown = heapq.nsmallest(offset + limit, found, key=lambda one: (one.raised, one.site, one.id))[offset:]
            return replies.page("episodes", [record(one, self._calendar) for one in shown], offset, limit, len(found))

        return await asyncio.to_thread(listed)

    async def health(self) -> JsonReply:
        """503 until the gateway is ready, and then 200. It needs no token."""
        return replies.later(self._queue.closed) if self._queue.closed else JsonReply({"status": "ready"})

    async def metrics(self) -> Response:
        """The gateway's own figures, for Prometheus."""
        await asyncio.wrap_future(self._queue.ask(lambda service: self._metrics.observe(service, self._queue.waiting)))
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def site_metrics(
        self,
        steps: Annotated[str | None, Query(examples=["1,24"], description="Only these steps ahead.")] = None,
        site: Annotated[list[str] | None, Query(description="Only these sites.")] = None,
    ) -> Response:
        """Each site's forecast, reading, accuracy and open episodes, for Prometheus."""
        options = self._config.model
        gauges = SiteMetrics(self._calendar, options.quantiles, _steps(steps, options.horizon))
        async with self._scraping:
            text = await asyncio.to_thread(gauges.text, *await self._ask(lambda core: views.statuses(core, site)))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def report(
        self, site: Annotated[str | None, Query(description="One that must be drawn.")] = None
    ) -> HTMLResponse:
        """The report, as things stand."""
        async with self._reporting:
            content = await self._ask(lambda core: page.gather(core, self._config.columns.target, site))
            return HTMLResponse(await asyncio.to_thread(report.render, content), headers={"Cache-Control": "no-store"})

    async def _ask(self, question: Callable[[Core], Steps[Answer]]) -> Answer:
        return await asyncio.wrap_future(self._queue.ask(lambda service: question(service.core)))

    async def _mixed_forecast(self, site: str, levels: Sequence[float] | None) -> answers.Json | None:
        def prepare(core: Core) -> Steps[tuple[int, foundation.Pending] | None]:
            if not (yield from views.caught_up(core, site)):
                return None
            models, key, cutoff, known = core.inputs(site)
            return cutoff, foundation.ask(models, key, known, levels)

        def finish(core: Core) -> Steps[answers.Json | None]:
            if not (yield from views.caught_up(core, site)):
                return None
            return views.answer(core, site, core.inputs(site)._replace(cutoff=cutoff), levels, bands)

        cutoff, pending = _found(site, await self._ask(prepare))
        bands = await asyncio.wrap_future(self._mixer.submit(pending.mixed))
        return await self._ask(finish)

    def _first(self, since: str | None) -> int:
        if since is None:
            return NEVER
        head, _, tail = since.rpartition(" ")  # a query reads the plus of an offset as a space
        return self._calendar.tick(f"{head}+{tail}" if ":" in head else since)


def _found(site: str, answer: Answer | None) -> Answer:
    if answer is None:
        raise HTTPException(404, f"no reading has come for the site {site!r:.80}, or its first step has not ended")
    return answer


def _levels(text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        levels = [float(word) for word in text.split(",") if word.strip()]
    except ValueError:
        raise InputError(f"quantiles must be numbers, such as 0.1,0.9, not {text!r:.40}") from None
    return checks.quantiles(levels)


def _steps(text: str | None, horizon: int) -> list[int]:
    every = {str(step): step for step in range(1, horizon + 1)}
    wanted = set(every if text is None else map(str.strip, text.split(",")))
    if not wanted <= every.keys():
        raise InputError(f"steps must be whole numbers from 1 to {horizon}, such as 1,{horizon}, not {text!r:.40}")
    return sorted(every[step] for step in wanted)
