"""A gateway's HTTP interface: its routes, what each answers, and how a failure is told."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from flockcast.errors import InputError
from flockcast.serve.engine.answers import Json as Schema
from flockcast.serve.engine.journal import NotKept
from flockcast.serve.engine.parsing import TooMany
from flockcast.serve.gateway.config import ServiceConfig
from flockcast.serve.gateway.intake import Reception
from flockcast.serve.gateway.metrics import Metrics
from flockcast.serve.gateway.queue import RequestQueue, Unavailable
from flockcast.serve.http.guard import OPEN
from flockcast.serve.http.reading import Reading
from flockcast.serve.http.replies import JsonReply, later
from flockcast.serve.http.schemas import SECURITY, TEXT, Schemas, failures, page, record, response
from flockcast.serve.http.writing import Writing


def application(
    config: ServiceConfig, queue: RequestQueue, intake: Reception, metrics: Metrics, forgotten: Callable[[str], None]
) -> FastAPI:
    app = FastAPIOffline(
        title="flockcast",
        version=version("flockcast"),
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=Response,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},  # it dials nothing
    )
    schemas = Schemas(config)
    _add_writing(app, Writing(queue, intake, forgotten), schemas)
    _add_reading(app, Reading(config, queue, metrics), schemas)

    async def explain(request: Request, error: Exception) -> JsonReply:
        """Every failure is an object with one line under `error`."""
        match error:
            case Unavailable() | NotKept():
                metrics.deferred.inc()
                return later(str(error))
            case HTTPException():
                return JsonReply({"error": error.detail}, error.status_code, error.headers)
            case RequestValidationError():
                first = error.errors()[0]
                return JsonReply({"error": f"{first['loc'][-1]}: {first['msg']}"}, 400)
        return JsonReply({"error": str(error)}, 413 if isinstance(error, TooMany) else 400)

    for kind in (InputError, Unavailable, NotKept, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, explain)
    describe = app.openapi
    app.openapi = lambda: _corrected(describe(), config.has_token)  # type: ignore[method-assign]
    return app


def _add_writing(app: FastAPI, writing: Writing, schemas: Schemas) -> None:
    refusals, taken = failures(400, 401, 403, 413, 415, 503), schemas.taken
    answers = {200: response("The rows are on the disk, but for those listed.", taken)}
    answers[422] = response("The same, with `strict`, if any row is rejected.", taken)
    app.post("/rows", responses=refusals | answers, openapi_extra=schemas.rows())(writing.rows)
    partial = response("Some points are rejected.", record({"error": TEXT, "code": TEXT, "message": TEXT}))
    app.post(
        "/api/v2/write",
        status_code=204,
        response_description="Every point is on the disk.",
        responses=refusals | {422: partial},
        openapi_extra=schemas.lines(),
    )(writing.write)
    deleted = {200: response("The site is forgotten.", record({"deleted": TEXT}))}
    app.delete("/sites/{site:path}", responses=failures(401, 403, 404, 503) | deleted)(writing.forget)


def _add_reading(app: FastAPI, reading: Reading, schemas: Schemas) -> None:
    def get(path: str, route: Callable[..., object], schema: Schema, media: str = "application/json") -> None:
        of_a_site = [404] if "{site" in path else []
        statuses = [503] if path in OPEN else [400, 401, 403, *of_a_site, 503]
        app.get(path, responses={200: response("The answer.", schema, media)} | failures(*statuses))(route)
        app.head(path, include_in_schema=False)(route)

    get("/sites", reading.sites, page("sites", schemas.site))
    get("/sites/{site:path}/forecast", reading.forecast, schemas.forecast)
    get("/sites/{site:path}/paths", reading.paths, schemas.paths)
    get("/sites/{site:path}/history", reading.history, page("history", schemas.step))
    get("/forecasts", reading.forecasts, page("forecasts", schemas.forecast))
    get("/alerts", reading.alerts, page("alerts", schemas.alert))
    get("/episodes", reading.episodes, page("episodes", schemas.episode))
    get("/health", reading.health, record({"status": TEXT}))
    get("/metrics", reading.metrics, TEXT, "text/plain")
    get("/metrics/sites", reading.site_metrics, TEXT, "text/plain")
    get("/", reading.report, TEXT, "text/html")


def _corrected(description: Schema, has_token: bool) -> Schema:
    """Without FastAPI's own 422, since a bad parameter gets 400, and with the token."""
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            if method != "post":
                operation["responses"].pop("422", None)
            if has_token and path not in OPEN:
                operation["security"] = [{name: []} for name in SECURITY]
    return description | {"components": {"securitySchemes": SECURITY}}
