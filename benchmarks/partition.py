"""Cut a ring of four live nodes in two with a firewall, then heal it, and print what happened as JSON.

It changes the firewall, so it runs only in a network namespace of its own:

    unshare --net python benchmarks/partition.py
"""

import itertools
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout

import numpy as np
from nodes import Nodes

NAMES = "abcd"
CUT = """table ip cut { chain input { type filter hook input priority 0;
    ip saddr 10.0.0.1-10.0.0.2 ip daddr 10.0.0.3-10.0.0.4 drop
    ip saddr 10.0.0.3-10.0.0.4 ip daddr 10.0.0.1-10.0.0.2 drop
}; }"""


def shell(command, **options):
    subprocess.run(command.split(), check=True, text=True, **options)


def host(stack, number):
    """A namespace on the bridge. Returns its path."""
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    holder.stdout.readline()
    network = f"/proc/{holder.pid}/ns/net"
    shell(f"ip link add name port{number} type veth peer name wire netns {holder.pid}")
    shell(f"ip link set port{number} master hub up")
    for command in (f"ip address add 10.0.0.{number}/24 dev wire", "ip link set wire up"):
        shell(f"nsenter --net={network} {command}")
    return network


def main(seconds):
    assert all(name.startswith(("lo", "sit", "tunl", "ip6tnl")) for _, name in socket.if_nameindex()), __doc__
    shell("ip link add name hub up type bridge")
    with ExitStack() as stack, redirect_stdout(sys.stderr):
        hosts = [host(stack, number) for number in range(1, 5)]
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        addresses = [f"10.0.0.{number}:7447" for number in range(1, 5)]
        nodes = stack.enter_context(Nodes(folder, NAMES, "--target", "y", "--seasons", "24", addresses=addresses))
        for name, network in zip(NAMES, hosts, strict=True):
            nodes.start(name, network=network)
        nodes.await_links(NAMES, 2)
        ticks, waits = itertools.count(), []

        def feed(done):
            began = time.monotonic()
            while True:
                tick, answers = next(ticks), {}
                for name in NAMES:
                    asked = time.perf_counter()
                    answers[name] = nodes.ask(name, {"y": np.sin(tick / 4) + tick * ord(name) % 7 / 9})
                    waits.append(time.perf_counter() - asked)
                    time.sleep(0.005)
                if done(answers, elapsed := time.monotonic() - began) or elapsed > 60:
                    return answers, elapsed

        feed(lambda answers, elapsed: elapsed > 1)
        for network in hosts:
            shell(f"nsenter --net={network} nft -f -", input=CUT)
        apart, _ = feed(lambda answers, elapsed: elapsed > seconds)
        for network in hosts:
            shell(f"nsenter --net={network} nft delete table ip cut")
        _, rejoin = feed(lambda answers, _: answers["a"]["heard"].get("c", 0) >= apart["c"]["rows"])
    print(json.dumps({"neighbours": apart["a"]["neighbours"], "rejoin": rejoin, "latency": np.quantile(waits, 0.99)}))


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10)
