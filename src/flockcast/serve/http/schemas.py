"""What the routes take and give, as OpenAPI describes it. The routes check rows themselves, so that a bad one costs
only itself; a test holds their real answers against these."""

from flockcast.model.monitors.tracker import KINDS
from flockcast.serve.engine import answers
from flockcast.serve.engine.answers import Json
from flockcast.serve.engine.paging import RECENT
from flockcast.serve.engine.parsing import ARRIVAL
from flockcast.serve.gateway.config import ServiceConfig

TEXT, NUMBER, WHOLE, FLAG = ({"type": kind} for kind in ("string", "number", "integer", "boolean"))
PLACEHOLDER = "NUMBER"  # for an example's reading, so that sending it unchanged makes no site
FAILURES = {
    400: "The request is malformed.",
    401: "The token is missing or wrong.",
    403: "The request names another host, or comes from another origin's page.",
    404: "There is no such site, or it has no reading yet.",
    413: "The batch is past a limit, and none of it was taken.",
    415: "The body is compressed, and not with gzip.",
    503: "The gateway is starting, stopping or behind, or its disk is full. Send the request again.",
}
SECURITY = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "password": {"type": "http", "scheme": "basic", "description": "Any user, with the token as the password."},
}


def record(required: Json, optional: Json | None = None) -> Json:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def many(item: Json) -> Json:
    return {"type": "array", "items": item}


def nullable(schema: Json) -> Json:
    return schema | {"type": [schema["type"], "null"]}


def page(key: str, item: Json) -> Json:
    return record({key: many(item), "total": WHOLE, "next": nullable(WHOLE)})


def response(description: str, schema: Json, media: str = "application/json") -> Json:
    return {"description": description, "content": {media: {"schema": schema}}}


def failures(*statuses: int) -> dict[int | str, Json]:
    error = record({"error": TEXT}, {"code": TEXT, "message": TEXT})
    return {status: response(FAILURES[status], error) for status in statuses}


class Schemas:
    """Those that depend on the gateway's columns and grid."""

    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._example = answers.label(config.calendar, 0)
        time, figure = TEXT if isinstance(self._example, str) else NUMBER, nullable(NUMBER)
        band = dict.fromkeys(("forecast", "lower", "upper"), NUMBER)
        quantiles = {"patternProperties": {"^q[0-9]": NUMBER}}
        sums = {"sums": many(record({"steps": WHOLE, **band}) | quantiles)} if config.model.sum_over else {}
        steps = many(record({"time": time, "step": WHOLE, **band}) | quantiles)
        compared = dict.fromkeys(("actual", *band), figure)
        kind = TEXT | {"enum": list(KINDS)}

        self.forecast = record({"site": TEXT, "cutoff": time, "forecasts": steps, **sums})
        drawn = many(record({"time": time, "step": WHOLE, "path": WHOLE, "value": NUMBER}))
        self.paths = record({"site": TEXT, "cutoff": time, "paths": drawn})
        self.step = record({"time": time, **compared})
        self.alert = record({"site": TEXT, "time": time, "kind": kind, **compared})
        self.site = record(
            {"site": TEXT, "last_time": nullable(time), "rows": WHOLE, "held": WHOLE, "silent": FLAG}
            | dict.fromkeys(RECENT, figure)
        )
        self.episode = record(
            {"site": TEXT, "kind": kind, "raised": time, "ended": nullable(time), "time": time}
            | dict.fromkeys(("score", "actual", "forecast"), figure)
            | {"id": TEXT, "text": TEXT, "event": nullable(TEXT)}
        )
        self.taken = record(
            {"accepted": WHOLE, "rejected": many(record({"index": WHOLE, "error": TEXT}))}, {"error": TEXT}
        )

    def rows(self) -> Json:
        columns = self._config.columns
        keys = {
            columns.site: {"type": ["string", "integer"], "examples": ["north"]},
            columns.time: {"type": ["string", "number"], "examples": [self._example]},
            columns.target: nullable(NUMBER) | {"examples": [PLACEHOLDER]},
        }
        needed = [key for key in keys if key != ARRIVAL and "." not in str(key)]  # a path may lead into objects
        for name in filter(None, (*columns.known, *columns.past, *self._config.model.limit_columns)):
            text = ["string"] if name in columns.categories else []
            keys[name] = {"type": ["number", "boolean", "null", *text]}
        if columns.censored:
            keys[columns.censored] = {"enum": [0, 1, False, True, None]}
        row = {"type": "object", "required": needed, "properties": keys}
        return _body({"application/json": {"anyOf": [many(row), row]}, "application/jsonl": row})

    def lines(self) -> Json:
        columns = self._config.columns
        example = f"meters,{columns.site}=north {columns.target}={PLACEHOLDER} 1709294400000000000"
        return _body({"text/plain": TEXT | {"examples": [example]}})


def _body(by_media: dict[str, Json]) -> Json:
    return {"requestBody": {"required": True, "content": {media: {"schema": one} for media, one in by_media.items()}}}
