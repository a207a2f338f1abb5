"""Who may reach a gateway. A request that is turned away has not been read."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

OPEN = ("/health",)  # for probes, which have no token
_CHALLENGES = 'Basic realm="flockcast"', 'Bearer realm="flockcast"'  # a browser asks for it as a password


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Guard:
    """With no token it trusts this machine, but not a web page that a browser on this machine has open."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token.encode() if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["path"] in OPEN else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        host = headers.get("host", "localhost")
        if self._token and not hmac.compare_digest(_offered(headers.get("authorization", "")), self._token):
            refusal = JSONResponse({"error": "send the token, as in Authorization: Bearer TOKEN"}, 401)
            for challenge in _CHALLENGES:  # Chromium reads only one from each header
                refusal.headers.append("WWW-Authenticate", challenge)
            return refusal
        if not self._token and not is_loopback(_host_name(host)):
            return JSONResponse({"error": "with no token, the gateway answers only to localhost; set one"}, 403)
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return JSONResponse({"error": "a page of another origin may not use the gateway"}, 403)
        return None


def _offered(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() in ("bearer", "token"):  # the second is InfluxDB's
        return value.strip().encode("latin-1")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return b""


def _host_name(header: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{header}").hostname or ""
    return ""
