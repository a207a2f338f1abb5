"""HOST:PORT, as flags and settings write it."""

import re

from flockcast.errors import InputError

_LABEL = "[A-Za-z0-9_-]{1,63}"  # the resolver cannot encode an empty or a longer one
_ADDRESS = re.compile(rf"(?:(?P<name>{_LABEL}(?:\.{_LABEL})*\.?)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\]):(?P<port>\d{{1,5}})")


def host_and_port(address: str) -> tuple[str, int]:
    """An IPv6 host is written in brackets, and is returned without them."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match["port"]) < 65536:
        raise InputError(f"{address!r} is not an address; write HOST:PORT, such as 10.0.0.5:7447")
    return match["name"] or match["ipv6"], int(match["port"])
