"""Links between two nodes in this process, on loopback."""

import os
import socket
from contextlib import ExitStack, closing

import pytest
from nodes import free_addresses
from slow_line import certify, pair, until

from flockcast.serve.flock import authority
from flockcast.transport import diagnosis, link

SECOND = 1 / 86_400  # in days


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(link, "GRACE", 0.3)
    monkeypatch.setattr(link, "RECHECK", 0.1)
    with ExitStack() as stack:

        def opened(folder, name, listen, neighbours):
            files = (folder / name / file for file in (authority.AUTHORITY, authority.CERTIFICATE, authority.KEY))
            return stack.enter_context(closing(link.Link(name, listen, neighbours, link.Credentials(*files), 99, int)))

        yield opened


def test_pieces_are_joined_and_a_message_that_lost_one_is_dropped():
    pieces, message = link.Pieces(200_000), os.urandom(100_000)
    sent = [*list(link.cut(message))[:-1], *list(link.cut(message))[1:], *link.cut(message), (b"", b"whole")]
    sent = [*sent[:1], *sent[2:], *link.cut(bytes(200_001))]
    assert [whole for label, piece in sent for whole in pieces.add(label, piece)] == [message, b"whole", None]


def test_ipv6_addresses_connect(tmp_path):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6):
            pass
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    certify(tmp_path, "::1")
    addresses = [address.replace("127.0.0.1", "[::1]") for address in free_addresses(2)]
    a, b = pair(tmp_path, dict(zip("ab", addresses, strict=True)))
    with closing(a), closing(b):
        until(lambda: a.alive and b.alive)
        a.send("b", b"hello")
        assert until(b.received) == [("a", b"hello")]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("absent", "nothing listens there"),
        ("authority", "not from this flock's authority"),
        ("theirs expired", "its certificate has expired"),
        ("ours expired", "this node's certificate expired"),
        ("host", "for another address"),
        ("another node", "the node there is 'c'"),
        ("not listed", "does not have this node as a neighbour"),
    ],
)
def test_one_line_names_the_neighbour_and_the_cause(tmp_path, start, caplog, monkeypatch, fault, cause):
    ours, theirs = tmp_path / "ours", tmp_path / ("theirs" if fault == "authority" else "ours")
    for folder in {ours, theirs}:
        certify(folder, "127.0.0.1", "abc")
    if fault.endswith("expired"):
        authority.issue(ours, "a" if fault == "ours expired" else "b", "127.0.0.1", -0.5)
    if fault == "host":
        authority.issue(ours, "b", "127.0.0.2", 1)
    here, there, nowhere = free_addresses(3)
    if fault != "absent":
        start(theirs, "c" if fault == "another node" else "b", there, {"c" if fault == "not listed" else "a": nowhere})
    asked = []
    monkeypatch.setattr(link, "obstacle", lambda *given: asked.append(given[1]) or diagnosis.obstacle(*given))
    start(ours, "a", here, {"b": there})
    until(lambda: asked.count(there) > 2)
    (line,) = [line for line in caplog.messages if there in line]
    assert "neighbour b" in line
    assert cause in line


def test_a_link_ends_when_a_certificate_expires_even_if_zenoh_misses_it(tmp_path, monkeypatch):
    settings = link.settings
    missed = {"transport/link/tls/close_link_on_expiration": False}
    monkeypatch.setattr(link, "settings", lambda *given: settings(*given) | missed)
    certify(tmp_path, "127.0.0.1")
    authority.issue(tmp_path, "b", "127.0.0.1", 4 * SECOND)
    a, b = pair(tmp_path, dict(zip("ab", free_addresses(2), strict=True)))
    with closing(a), closing(b):
        until(lambda: a.alive and b.alive)
        until(lambda: not a.alive and not b.alive)


@pytest.mark.parametrize(("host", "warned"), [("plant", True), ("localhost", False), ("127.0.1.1", False)])
def test_a_host_name_that_means_loopback_gets_a_warning(monkeypatch, caplog, host, warned):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", ("127.0.1.1", 0))])
    diagnosis.warn_if_unreachable(f"{host}:7447", ["10.0.0.2:7447"])
    assert ("--listen" in caplog.text) == warned
