"""Who is in a flock, and the flags of `init` that change that."""

import re

from flockcast.errors import InputError
from flockcast.transport.addresses import host_and_port


class Changes:
    def __init__(
        self, nodes: str | None, listen: str | None, add: str | None, remove: str | None, renew: str | None
    ) -> None:
        self.founding = bool(nodes)
        self.added, self.listen = _addresses(nodes) | _addresses(add), _addresses(listen)
        self.removed, self.renewed = _parts(remove), _parts(renew)

    def apply(self, before: dict[str, str]) -> dict[str, str]:
        """Each node's address, after these changes."""
        nodes = {name: address for name, address in before.items() if name not in self.removed}
        for name, address in self.added.items():
            if name.casefold() in map(str.casefold, nodes) or address in nodes.values():
                raise InputError(f"the name or the address of {name}={address} is taken; give each node its own")
            nodes[name] = address
        if unknown := ({*self.listen, *self.renewed} - {*nodes}) | ({*self.removed} - {*before}):
            raise InputError(f"there is no node {min(unknown)!r}; there are {', '.join(nodes)}")
        if not nodes:
            raise InputError("a flock needs a node; keep one, or --add another")
        return nodes


def _parts(text: str | None) -> list[str]:
    return [part.strip() for part in text.split(",")] if text else []


def _addresses(text: str | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for part in _parts(text):
        name, _, address = (word.strip() for word in part.partition("="))
        plain = re.fullmatch(r"\w([\w .+-]*\w)?", name) and len(name.encode()) <= 64
        if not plain or name.endswith((".pem", ".key", ".toml")):
            raise InputError(f"{name!r} cannot name a node and its folder; use up to 64 letters, digits, - and _")
        if name in found:
            raise InputError(f"the node {name!r} is named twice")
        host_and_port(address)
        found[name] = address
    return found
