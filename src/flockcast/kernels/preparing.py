"""Compile several kernels side by side, and say so."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numba

from flockcast.kernels.compiler import Kernel

MOST_HELPERS = 3  # processes


class Call(NamedTuple):
    title: str
    kernel: Kernel
    arguments: tuple

    @property
    def signature(self) -> tuple:
        return tuple(map(numba.typeof, self.arguments))

    @property
    def is_ready(self) -> bool:
        """A kernel that has been loaded once is taken to be, which is so for a stage."""
        return bool(self.kernel.overloads) or not self.kernel.cache or self.kernel.cache.has(self.signature)


def prepare(calls: Sequence[Call], helper: Sequence[str]) -> None:
    """Compile what the cache lacks. `helper` is a command that does its share of the same calls."""
    missing = list({call.kernel: call for call in calls if not call.is_ready}.values())
    if missing:
        with _helping(helper, len(missing) - 1):
            share(missing, announce=sys.stderr is not None and sys.stderr.isatty())
            for call in missing:
                call.kernel.compile(call.signature)


def share(calls: Sequence[Call], announce: bool = False) -> None:
    """Compile each that no other process is at."""
    for number, call in enumerate(calls, 1):
        if announce:
            print(f"Compiling {number} of {len(calls)}, for this first run only: {call.title}", file=sys.stderr)
        if not call.is_ready:
            with suppress(TimeoutError):
                call.kernel.compile(call.signature, patience=0)


@contextmanager
def _helping(command: Sequence[str], most: int) -> Iterator[None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quiet, helpers = subprocess.DEVNULL, []
    with suppress(OSError):  # it is only slower without them
        for _ in range(min(cores - 1, most, MOST_HELPERS)):
            helpers.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
    try:
        yield
    finally:
        for process in helpers:
            process.terminate()
            process.wait()
