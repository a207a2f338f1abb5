"""Refusing a job that would not fit in memory, before it starts."""

import os
from contextlib import suppress
from pathlib import Path

from flockcast.errors import InputError

BASE = 400_000_000  # Python, the libraries and the kernels
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available() -> float:
    """Bytes: the least of the machine's memory, its container's and this process's."""
    limits = [float("inf")]
    if os.name == "posix":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
        limits += [cap for cap in caps if cap != resource.RLIM_INFINITY]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or no limit
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check(needed: float, what: str, cure: str) -> None:
    if BASE + needed > (limit := available()):
        raise InputError(
            f"{what} would need {(BASE + needed) / 1e9:,.1f} GB of memory, and there is {limit / 1e9:,.1f} GB; {cure}"
        )
