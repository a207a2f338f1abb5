"""Why a link is down, in words. Only a neighbour's own address is dialled, and nothing is sent but a TLS handshake."""

import ipaddress
import logging
import socket
import ssl
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from flockcast.transport.addresses import host_and_port

TIMEOUT = 3.0  # seconds
_NOT_YET_VALID, _EXPIRED, _WRONG_HOST, _WRONG_ADDRESS = 9, 10, 62, 64  # OpenSSL's codes for a certificate that fails
log = logging.getLogger(__name__)


class Credentials(NamedTuple):
    authority: Path
    certificate: Path
    key: Path


def obstacle(neighbour: str, address: str, credentials: Credentials) -> str:
    """What stands between this node and a neighbour that is not heard."""
    try:
        name = _handshake(address, credentials)
    except socket.gaierror:
        return "its host name is not known; correct the address"
    except ConnectionRefusedError:
        return "nothing listens there; start it, or correct the address"
    except TimeoutError:
        return "it does not answer; it is frozen or off, or a firewall is in the way"
    except ssl.SSLCertVerificationError as error:
        if error.verify_code == _EXPIRED:
            return "its certificate has expired; use flockcast init --renew"
        if error.verify_code == _NOT_YET_VALID:
            return "its certificate is not valid yet; correct this machine's clock"
        if error.verify_code in (_WRONG_HOST, _WRONG_ADDRESS):
            return "its certificate is for another address; dial the one that flockcast init was given"
        return "its certificate is not from this flock's authority; copy its folder again"
    except ssl.SSLError as error:
        if "CERTIFICATE_EXPIRED" in str(error.reason):
            return "it finds this node's certificate expired; use flockcast init --renew"
        return f"it refuses this node's certificate, or is not a node ({error.reason})"
    except OSError as error:
        return str(error.strerror or error).lower()
    if name != neighbour:
        return f"the node there is {name!r}; correct the address"
    return "it answers, but does not have this node as a neighbour; copy its node.toml again, and restart it"


def warn_if_unreachable(listen: str, neighbours: Iterable[str]) -> None:
    """Debian maps a machine's own name to 127.0.1.1, where no other machine can reach it."""
    host = host_and_port(listen)[0]
    with suppress(socket.gaierror):
        found = _resolve(host)
        by_surprise = found.is_loopback and host not in ("localhost", str(found))
        if by_surprise and list(neighbours):
            log.warning(
                "%s is %s here, which other machines cannot reach; use flockcast init --listen NAME=0.0.0.0:PORT",
                host,
                found,
            )


def _resolve(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Zenoh takes the first address of a name."""
    return ipaddress.ip_address(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])


def _handshake(address: str, credentials: Credentials) -> str:
    """The common name of whoever answers."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(credentials.authority)
    context.load_cert_chain(credentials.certificate, credentials.key)
    host, port = host_and_port(address)
    with (
        socket.create_connection((str(_resolve(host)), port), TIMEOUT) as plain,
        context.wrap_socket(plain, server_hostname=host) as secure,
    ):
        certificate: Any = secure.getpeercert()
        secure.settimeout(1.0)
        with suppress(TimeoutError):  # under TLS 1.3, a refusal of our certificate comes after the handshake
            secure.recv(1)
    return str(dict(part[0] for part in certificate["subject"]).get("commonName"))
