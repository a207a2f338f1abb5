"""The HTTP server, in a thread of its own."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import uvicorn
from starlette.types import ASGIApp

from flockcast.errors import InputError
from flockcast.serve.gateway.serving import Serving
from flockcast.serve.http.connections import KEEP_ALIVE, Connections, CountingSocket
from flockcast.serve.http.guard import Guard, is_loopback
from flockcast.transport.addresses import host_and_port

SHUTDOWN = 5  # seconds that open requests get, once stopping
THREADS = 4  # that read bodies and write long answers


@contextmanager
def listening(app: ASGIApp, serving: Serving) -> Iterator[str]:
    """Yields its URL."""
    name, port = host_and_port(serving.listen)
    token = serving.token()
    if not token and not is_loopback(name):
        raise InputError(f"{serving.listen} is not loopback, so it needs a token; set FLOCKCAST_TOKEN or --token-file")
    connections = Connections()
    config = uvicorn.Config(
        connections.watching(Guard(app, token)),
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="error",
        access_log=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=SHUTDOWN,
        ssl_certfile=serving.tls_cert,
        ssl_keyfile=serving.tls_key,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise InputError(f"cannot use {serving.tls_cert} and its key for TLS: {error}") from None
    with closing(CountingSocket(_bound(name, port), connections)) as listener:
        server = uvicorn.Server(config)
        thread = threading.Thread(target=lambda: asyncio.run(_serve(server, listener, connections)), daemon=True)
        thread.start()
        try:
            yield f"{'https' if serving.tls_cert else 'http'}://{serving.listen}"
        finally:
            server.should_exit = True
            thread.join(2 * SHUTDOWN)


async def _serve(server: uvicorn.Server, listener: CountingSocket, connections: Connections) -> None:
    """The loop is asyncio's own, which accepts through the listener's method."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
    deadlines = asyncio.create_task(connections.keep_deadlines(lambda: server.should_exit))
    await server.serve([listener])
    deadlines.cancel()


def _bound(name: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((name, port), family=socket.AF_INET6 if ":" in name else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
        raise InputError(f"cannot listen on {name} port {port}: {cause}; choose another with --listen") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body would wait for an ACK
    return listener
