"""What this process may use, so that a job which would not fit is refused before it starts."""

import ctypes
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from flockcast.errors import InputError

BASE = 400_000_000  # Python, the libraries and the kernels
STACK = 9_000_000  # of a thread's address space
_ARENA_MAX = -8  # glibc's M_ARENA_MAX
_GROUPS = Path("/sys/fs/cgroup")


def available() -> float:
    """Bytes: the least of the machine's memory, its container's and this process's."""
    return min(_physical(), _limit("RLIMIT_AS"), _limit("RLIMIT_DATA"))


def spare(threads: int) -> float:
    """Bytes that the process may still take, once it has started that many more threads."""
    used = dict.fromkeys(("VmRSS", "VmSize", "VmData"), BASE)
    with suppress(FileNotFoundError):  # only Linux says
        fields = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
        used |= {field[0][:-1]: 1024 * int(field[1]) for field in fields if field[-1] == "kB"}
    return min(
        0.9 * _physical() - used["VmRSS"],
        _limit("RLIMIT_AS") - used["VmSize"] - threads * STACK,
        _limit("RLIMIT_DATA") - used["VmData"] - threads * STACK,
    )


def share_one_heap() -> None:
    """Otherwise glibc gives each thread 64 MB of address space, and memory that one has freed is no use to another."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


def open_files() -> float:
    """How many the process may have."""
    return _limit("RLIMIT_NOFILE")


def check(needed: float, what: str, cure: str) -> None:
    if BASE + needed > (limit := available()):
        raise InputError(
            f"{what} would need {(BASE + needed) / 1e9:,.1f} GB of memory, and there is {limit / 1e9:,.1f} GB; {cure}"
        )


def _physical() -> float:
    """Of the machine, or of the control group that a container or systemd has put the process in."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else math.inf]
    own = Path()
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip())
    paths = [_GROUPS / group / "memory.max" for group in (own, *own.parents)]
    for path in [*paths, _GROUPS / "memory/memory.limit_in_bytes"]:
        with suppress(OSError, ValueError):  # no such group, or no limit
            sizes.append(int(path.read_text()))
    return min(sizes)


def _limit(name: str) -> float:
    if os.name != "posix":
        return math.inf
    import resource

    cap = resource.getrlimit(getattr(resource, name))[0]
    return math.inf if cap == resource.RLIM_INFINITY else cap
