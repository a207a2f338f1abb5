"""The routes that change a gateway. What takes time runs in other threads, so that the event loop holds nobody up."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import HTTPException, Query, Request, Response

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.parsing import TooMany, split
from flockcast.serve.engine.rows import Row
from flockcast.serve.gateway.intake import Reception
from flockcast.serve.gateway.queue import RequestQueue, Unavailable
from flockcast.serve.http import line_protocol
from flockcast.serve.http.replies import JsonReply

UPLOADS = 4 * limits.BODY_BYTES  # in memory at once,
SMALL = 64_000  # but for bodies of up to so many bytes, which stalled uploads must not keep out
Strict = Annotated[bool, Query(description="Answer 422 if any row is rejected. The others are still taken.")]


class Writing:
    """The docstrings are those of the OpenAPI page."""

    def __init__(self, queue: RequestQueue, intake: Reception, forgotten: Callable[[str], None]) -> None:
        self._queue, self._intake, self._forgotten = queue, intake, forgotten
        self._uploading = 0  # bytes

    async def rows(self, request: Request, strict: Strict = False) -> JsonReply:
        """Take a row, a JSON array of rows, or JSON Lines. It answers once they are on the disk, and sending them again
        is safe. A null target with known covariates sets or revises the future."""
        async with self._body(request) as body:
            read = await asyncio.to_thread(lambda: self._intake.reader.batch(split(body)))
            refusals = await asyncio.wrap_future(self._intake.keep(read))
        rejected = [{"index": index, "error": reason} for index, reason in refusals.items()]
        answer = {"accepted": len(read) - len(rejected), "rejected": rejected}
        if strict and rejected:
            return JsonReply(answer | {"error": f"{len(rejected):,} of the {len(read):,} rows were rejected"}, 422)
        return JsonReply(answer)

    async def write(self, request: Request, precision: Literal["ns", "us", "ms", "s"] = "ns") -> Response:
        """Take InfluxDB's line protocol. Tags and fields are a row's keys, and a point with none of the gateway's
        fields is passed over. If some lines are rejected, the others are still taken."""
        reader = self._intake.reader
        async with self._body(request) as body:
            points = await asyncio.to_thread(line_protocol.read, body, precision, reader)
            read: list[Row | InputError] = await asyncio.to_thread(reader.batch, points.items)
            if points.ignored and not read:
                read = [InputError(f"no point has the field {reader.columns.target!r}, which is the gateway's target")]
            refusals = await asyncio.wrap_future(self._intake.keep(read))
        if not refusals:
            return Response(status_code=204)
        first, is_malformed = min(refusals), any(isinstance(item, InputError) for item in points.items)
        message = refusals[first]
        if points.lines:
            message = f"{len(refusals):,} of {len(read):,} points were rejected; line {points.lines[first]}: {message}"
        code, status = ("invalid", 400) if is_malformed else ("unprocessable entity", 422)
        return JsonReply({"error": message, "code": code, "message": message}, status)

    async def forget(self, site: str) -> JsonReply:
        """Forget the site. Its next row starts it afresh."""

        def forget(service: Service) -> None:
            if site not in service.core.sites:
                raise HTTPException(404, f"there is no site {site!r:.80}")
            service.forget(site)
            self._forgotten(site)

        await asyncio.wrap_future(self._queue.ask(forget))
        return JsonReply({"deleted": site})

    @asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytes]:
        """It counts against the memory for uploads until its rows are kept."""
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise HTTPException(415, "the body must be plain, or compressed with gzip")
        _check_size(int(request.headers.get("content-length", 0)))
        parts, size = [], 0

        def count(part: bytes) -> None:
            nonlocal size
            size, self._uploading = size + len(part), self._uploading + len(part)
            if self._uploading > UPLOADS and size > SMALL:
                raise Unavailable("the gateway is behind, with too many batches at once")

        try:
            async for part in request.stream():
                _check_size(size + len(part))
                count(part)
                parts.append(part)
            body = b"".join(parts)
            parts.clear()
            if encoding == "gzip":
                count(body := await asyncio.to_thread(_unzipped, body))
            yield body
        finally:
            self._uploading -= size


def _unzipped(body: bytes) -> bytes:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the body is not gzip, as its header says: {error}") from None
    _check_size(len(plain))
    return plain


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise TooMany(f"the body is over {limits.BODY_BYTES:,} bytes, which is the limit; send smaller batches")
