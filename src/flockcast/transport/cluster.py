"""Ray's actors and tasks, on a cluster that the user names or on a private one that stays on this machine."""

import logging
import os
import site
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from flockcast.errors import InputError, RunError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
RETRIES = 5  # of a task whose worker has died
_LONGEST_TMPDIR = 24  # bytes. A socket's path may have 103, and Ray's own part and our folder's name take the rest.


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


def tasks(
    function: Callable[..., bytes], calls: Iterable[tuple[bytes, Sequence[int]]], cores: int, address: str | None
) -> Iterator[bytes]:
    """The replies, in order. Each call has its argument, and the earlier calls whose replies it is given too.

    A task that is lost is run again.
    """
    with _connected(address, cores) as ray:
        remote, replies = ray.remote(num_cpus=1, max_retries=RETRIES)(function), list[object]()
        for argument, earlier in calls:
            replies.append(remote.remote(argument, *(replies[number] for number in earlier)))
        try:
            for reply in replies:
                yield ray.get(reply)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise RunError(f"a Ray task was lost again and again ({type(error).__name__}); nothing was saved") from None
        finally:
            for reply in replies:
                ray.cancel(reply, force=True)


@contextmanager
def _connected(address: str | None, cores: int) -> Iterator[ModuleType]:
    if (ray := sys.modules.get("ray")) and ray.is_initialized():  # the calling program has a cluster of its own
        yield ray
        return
    with ExitStack() as stack:
        private = {} if address else _private(Path(stack.enter_context(_private_folder())))
        stack.enter_context(_environment(_QUIET | private))  # Ray reads some of these when it is imported
        ray = import_module("ray")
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
        # Ray remembers its token for the life of the process, but a private one's goes with its folder.
        stack.callback(ray._raylet.AuthenticationTokenLoader.instance().reset_cache)
        stack.callback(ray.shutdown)
        try:
            ray.init(**({"address": address} if address else local), logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError as error:
            raise RunError(f"cannot reach Ray at {address or 'this machine'}: {error}") from None
        yield ray


def _private_folder() -> tempfile.TemporaryDirectory[str]:
    if sys.platform == "win32":  # it does not take the home folder from HOME
        raise InputError("on Windows a private Ray cannot be kept from dialling out; give --address, or --engine local")
    fits = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
    return tempfile.TemporaryDirectory(prefix="fc", dir=None if fits else "/tmp")


def _private(home: Path) -> dict[str, str]:
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray asks the clouds' metadata addresses
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # what `pip install --user` put in the real home
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),  # the compiled kernels
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its own address by dialling a public DNS server
    }


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    """Ray sets variables of its own too, so all are put back."""
    before = dict(os.environ)
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
