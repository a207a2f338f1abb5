"""Where a job's work is done: on this machine, or in Ray actors."""

import os
from dataclasses import dataclass

from flockcast.errors import InputError, require, whole


@dataclass(frozen=True)
class Engine:
    name: str = "local"
    threads: int | None = None
    address: str | None = None  # of a Ray cluster

    def __post_init__(self) -> None:
        if self.name not in ("local", "ray"):
            raise InputError(f"--engine must be local or ray, not {self.name!r}")
        if self.threads is not None:
            whole("--threads", self.threads, 1, 4096)
        if not self.is_local:
            require("ray", "ray", "--engine ray")
        elif self.address:
            raise InputError("--address names a Ray cluster, so it needs --engine ray")

    @property
    def is_local(self) -> bool:
        return self.name == "local"

    @property
    def workers(self) -> int:
        """The most threads, or actors."""
        return self.threads or (1 if self.is_local else os.cpu_count() or 1)
