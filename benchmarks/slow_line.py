"""Send one message between two links over a throttled loopback, and print the seconds that it took.

It changes the network, so it runs only in a namespace of its own:

    unshare --net python benchmarks/slow_line.py BYTES RATE     # as in: 420000 1mbit
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from flockcast.serve.flock import authority
from flockcast.transport.link import Credentials, Link

PATIENCE = 60


def pair(folder, addresses, largest=10_000_000):
    """Links of the nodes a and b, whose certificates are in `folder`."""
    for name, other in ("ab", "ba"):
        files = (folder / name / file for file in (authority.AUTHORITY, authority.CERTIFICATE, authority.KEY))
        yield Link(name, addresses[name], {other: addresses[other]}, Credentials(*files), largest, lambda: None)


def certify(folder, host, names="ab", days=1):
    folder.mkdir(exist_ok=True)
    authority.create(folder)
    for name in names:
        (folder / name).mkdir()
        authority.issue(folder, name, host, days)


def until(condition):
    """Wait for something that another thread or process brings about, and return it."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)
    return found


def main(size, rate):
    assert all(name.startswith(("lo", "sit", "tunl", "ip6tnl")) for _, name in socket.if_nameindex()), __doc__
    for command in ("ip link set lo up mtu 1500", f"tc qdisc add dev lo root tbf rate {rate} burst 16kb latency 400ms"):
        subprocess.run(command.split(), check=True)
    with tempfile.TemporaryDirectory() as folder:
        certify(Path(folder), "127.0.0.1")
        a, b = pair(Path(folder), {"a": "127.0.0.1:7447", "b": "127.0.0.1:7448"})
        with closing(a), closing(b):
            until(lambda: a.alive and b.alive)
            message, began = os.urandom(size), time.monotonic()
            a.send("b", message)
            assert until(b.received) == [("a", message)]
            print(f"{time.monotonic() - began:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
