"""Start four live nodes on loopback, feed them a daily cycle for some seconds, and show their last answers.

python examples/four_nodes.py
"""

import json
import math
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

FLOCKCAST = [sys.executable, "-m", "flockcast"]
NAMES = ["north", "east", "south", "west"]

with ExitStack() as stack:
    ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in NAMES]
addresses = ",".join(f"{name}=127.0.0.1:{port}" for name, port in zip(NAMES, ports, strict=True))

# Leaving the stack ends each node's input, so it saves and exits.
with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
    subprocess.run([*FLOCKCAST, "init", folder, "--nodes", addresses, "--target", "y", "--seasons", "24"], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    nodes = {
        name: stack.enter_context(subprocess.Popen([*FLOCKCAST, "node", f"{folder}/{name}/node.toml"], **pipes))
        for name in NAMES
    }
    for hour in range(400):
        for name, node in nodes.items():
            reading = 10 + 3 * math.sin(hour * math.pi / 12) + random.gauss(0, 0.3)
            print(json.dumps({"y": reading}), file=node.stdin, flush=True)
            answer = json.loads(node.stdout.readline())
            if hour == 399:
                print(f"{name} forecasts {answer['forecasts'][0]['forecast']:.2f}, and has heard {answer['heard']}")
        time.sleep(0.01)
