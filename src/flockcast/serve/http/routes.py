"""A gateway's HTTP interface. What takes time runs in other threads, so that the event loop holds nobody up."""

import asyncio
import heapq
import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect

from flockcast import limits, report
from flockcast.core.settings import checked_quantiles
from flockcast.errors import InputError
from flockcast.report import content
from flockcast.serve.engine import answers
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.journal import NotKept
from flockcast.serve.engine.rows import Reader, TooMany, split
from flockcast.serve.gateway import intake, views
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.desk import Desk, Unavailable
from flockcast.serve.gateway.metrics import Metrics

UPLOADS = 4 * limits.BODY_BYTES  # in memory at once
REPORTED = 16  # sites in one question
Answer = TypeVar("Answer")
Offset = Annotated[int, Query(ge=0, le=10**9, description="Where the page starts: the `next` of the one before.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most on one page.")]


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        """In ASCII, which any text that a sender thought of can be written in."""
        return json.dumps(content, separators=(",", ":")).encode()


class Routes:
    """The docstrings are those of the OpenAPI page."""

    def __init__(self, config: ServiceConfig, desk: Desk, metrics: Metrics, forgotten: Callable[[str], None]) -> None:
        self._config, self._desk, self._metrics, self._forgotten = config, desk, metrics, forgotten
        self._reader = Reader(config.columns, config.calendar)
        self._uploading = 0  # bytes
        self._reporting = asyncio.Lock()

    async def rows(self, request: Request) -> Json:
        """Take a JSON array, or JSON Lines, of rows. It answers once they are on the disk, and sending them again is
        safe. A null target with known covariates sets or revises the future."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "the body must not be compressed")
        body = bytearray()
        try:
            _check_size(int(request.headers.get("content-length", 0)))
            async for part in request.stream():
                body += part
                self._uploading += len(part)
                _check_size(len(body))
                if self._uploading > UPLOADS:
                    raise Unavailable("the gateway is behind, with too many batches at once")
            return Json(await run_in_threadpool(self._keep, bytes(body)))
        finally:
            self._uploading -= len(body)

    async def forecast(self, site: str, quantiles: Annotated[str | None, Query(examples=["0.1,0.9"])] = None) -> Json:
        """The site's forecast, with every accepted row in it."""
        levels = None if quantiles is None else _levels(quantiles)
        if (made := await self._ask(lambda service: views.forecast_in_turn(service, site, levels))) is None:
            raise HTTPException(404, f"no reading has come for the site {site!r:.80}")
        return Json(made)

    async def sites(self, offset: Offset = 0, limit: Limit = 100) -> Json:
        """Each site's last time, and its recent accuracy one step ahead."""
        page, total = await self._ask(lambda service: views.sites(service.core, offset, limit))
        return _page("sites", page, offset, total)

    async def forget(self, site: str) -> Json:
        """Forget the site. Its next row starts it afresh."""

        def forget(service: Service) -> None:
            if site not in service.core.sites:
                raise HTTPException(404, f"there is no site {site!r:.80}")
            service.forget(site)
            self._forgotten(site)

        await self._ask(forget)
        return Json({"deleted": site})

    def alerts(self, since: str | None = None, site: str | None = None, offset: Offset = 0, limit: Limit = 100) -> Json:
        """Alerts at or after the time `since`, oldest first. Each site keeps its latest hundred."""
        calendar = self._config.calendar
        found = self._desk.ask(lambda service: views.alerts(service.core, site)).result()
        if since is not None:
            first = calendar.tick(_with_plus(since))
            found = [alert for alert in found if alert.tick >= first]
        page = heapq.nsmallest(offset + limit, found, key=lambda alert: (alert.tick, alert.site, alert.kind))[offset:]
        return _page("alerts", [answers.alert(calendar, alert) for alert in page], offset, len(found))

    async def health(self) -> Json:
        """503 until the gateway is ready, and then 200."""
        if self._desk.closed:
            return _later(self._desk.closed)
        return Json({"status": "ready"})

    async def metrics(self) -> Response:
        """For Prometheus."""
        await self._ask(lambda service: self._metrics.observe(service, self._desk.waiting))
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def report(self) -> HTMLResponse:
        """The report, as things stand."""
        async with self._reporting:
            return HTMLResponse(await run_in_threadpool(self._render), headers={"Cache-Control": "no-store"})

    async def explain(self, request: Request, error: Exception) -> Json:
        """Every failure is an object with one line under `error`."""
        match error:
            case Unavailable() | NotKept():
                self._metrics.deferred.inc()
                return _later(str(error))
            case AnyHTTPException():
                return Json({"error": error.detail}, error.status_code, error.headers)
            case RequestValidationError():
                first = error.errors()[0]
                return Json({"error": f"{first['loc'][-1]}: {first['msg']}"}, 400)
        return Json({"error": str(error)}, 413 if isinstance(error, TooMany) else 400)

    async def _ask(self, question: Callable[[Service], Answer]) -> Answer:
        return await asyncio.wrap_future(self._desk.ask(question))

    def _keep(self, body: bytes) -> answers.Json:
        read = self._reader.batch(split(body))
        refusals = intake.keep(read, self._desk, self._metrics)
        rejected = [{"index": index, "error": reason} for index, reason in refusals.items()]
        return {"accepted": len(read) - len(rejected), "rejected": rejected}

    def _render(self) -> str:
        ask, sites = self._desk.ask, []
        names = ask(lambda service: sorted(service.core.sites)).result()
        for first in range(0, len(names), REPORTED):
            part = names[first : first + REPORTED]
            sites += ask(lambda service, part=part: views.reported(service.core, part)).result()  # type: ignore[misc]
        run = ask(lambda service: views.run(service.core, self._config.columns.target)).result()
        drawn = {site.name for site in sites}
        alerts = [alert for alert in ask(lambda service: views.alerts(service.core)).result() if alert.site in drawn]
        return report.render(content.Content(run, sites, [content.Alert(*alert) for alert in alerts]))  # type: ignore[arg-type]


def application(routes: Routes, config: ServiceConfig) -> FastAPI:
    router = APIRouter(default_response_class=Json)
    router.post("/rows", openapi_extra=_body(config))(routes.rows)
    router.get("/sites")(routes.sites)
    router.get("/sites/{site:path}/forecast")(routes.forecast)
    router.delete("/sites/{site:path}")(routes.forget)
    router.get("/alerts")(routes.alerts)
    router.get("/health")(routes.health)
    router.get("/metrics", response_class=Response)(routes.metrics)
    router.get("/", response_class=HTMLResponse)(routes.report)
    app = FastAPIOffline(
        title="flockcast",
        version=version("flockcast"),
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},  # it dials nothing
    )
    app.include_router(router)
    for kind in (InputError, Unavailable, NotKept, AnyHTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, routes.explain)
    return app


def _body(config: ServiceConfig) -> dict[str, Any]:
    """The rows' schema, for the OpenAPI page. The route checks them itself, so that a bad one costs only itself."""
    columns, time = config.columns, answers.label(config.calendar, 0)
    keys = {
        columns.site: {"type": "string", "examples": ["north"]},
        columns.time: {"type": "string" if isinstance(time, str) else "number", "examples": [time]},
        columns.target: {"type": ["number", "null"]},
    }
    covariates = {
        name: {"type": ["string" if name in columns.categories else "number", "null"]}
        for name in columns.known + columns.past
    }
    row = {"type": "object", "required": list(keys), "properties": keys | covariates}
    schemas = {"application/json": {"type": "array", "items": row}, "application/jsonl": row}
    return {"requestBody": {"required": True, "content": {kind: {"schema": one} for kind, one in schemas.items()}}}


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise TooMany(f"the body is over {limits.BODY_BYTES:,} bytes, which is the limit; send smaller batches")


def _levels(text: str) -> tuple[float, ...]:
    try:
        levels = [float(word) for word in text.split(",") if word.strip()]
    except ValueError:
        raise InputError(f"quantiles must be numbers, such as 0.1,0.9, not {text!r:.40}") from None
    return checked_quantiles(levels)


def _with_plus(time: str) -> str:
    """A query reads the plus of an offset as a space."""
    head, _, tail = time.rpartition(" ")
    return f"{head}+{tail}" if ":" in head else time


def _page(key: str, items: list[answers.Json], offset: int, total: int) -> Json:
    following = offset + len(items)
    return Json({key: items, "total": total, "next": following if following < total else None})


def _later(reason: str) -> Json:
    return Json({"error": reason}, 503, {"Retry-After": "1"})
