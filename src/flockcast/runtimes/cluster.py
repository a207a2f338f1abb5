"""Ray actors, on a cluster that the user names or on a private one that stays on this machine."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from flockcast.errors import InputError, RunError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextmanager
def start(
    kind: type, arguments: Sequence[bytes], address: str | None
) -> Iterator[Callable[[str, list[bytes]], list[bytes]]]:
    """An actor for each argument, and a function that runs `call(method, data)` on all of them at once."""
    with _connected(address, len(arguments)) as ray:
        # An actor that restarted would have lost its sites' state, so none does.
        remote = ray.remote(num_cpus=0, max_restarts=0, scheduling_strategy="SPREAD")(kind)
        actors = [remote.remote(argument) for argument in arguments]

        def call(method: str, data: list[bytes]) -> list[bytes]:
            try:
                return ray.get([actor.call.remote(method, given) for actor, given in zip(actors, data, strict=True)])
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                raise RunError(
                    f"a Ray actor was lost ({type(error).__name__}); with --state, run again to resume"
                ) from None

        yield call


@contextmanager
def _connected(address: str | None, cores: int) -> Iterator[Any]:
    with ExitStack() as stack:
        private = {} if address else _private(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fc"))))
        stack.enter_context(patch.dict(os.environ, _QUIET | private))  # Ray reads some of these when it is imported
        import ray

        if ray.is_initialized():  # the calling program has a cluster of its own
            yield ray
            return
        if not address and ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise InputError(
                "Ray was imported before flockcast could keep it local; call ray.init() first, or import it later"
            )
        local = {
            "address": "local",
            "_node_ip_address": "127.0.0.1",
            "include_dashboard": False,
            "dashboard_host": "127.0.0.1",
            "num_cpus": min(cores, os.cpu_count() or 1),
            "num_gpus": 0,
            "resources": {"TPU": 0},
        }
        stack.callback(ray.shutdown)
        try:
            ray.init(**({"address": address} if address else local), logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError as error:
            raise RunError(f"cannot reach Ray at {address or 'this machine'}: {error}") from None
        yield ray


def _private(home: Path) -> dict[str, str]:
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray asks the clouds' metadata addresses
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),  # the compiled kernels
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its own address by dialling a public DNS server
    }
