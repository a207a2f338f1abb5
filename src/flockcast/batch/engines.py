"""The flags that say where the sites run."""

from flockcast.errors import InputError, require, whole


def check_engine(name: str, threads: int | None, address: str | None) -> None:
    if name not in ("local", "ray"):
        raise InputError(f"--engine must be local or ray, not {name!r}")
    if threads is not None:
        whole("--threads", threads, 1, 4096)
    if name == "ray":
        require("ray", "ray", "--engine ray")
    elif address:
        raise InputError("--address names a Ray cluster, so it needs --engine ray")
