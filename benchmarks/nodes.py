"""Real `flockcast node` processes on loopback, for the tests and the benchmarks."""

import io
import json
import os
import random
import select
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from launcher import Launched, launch

from flockcast.cli import main

PATIENCE = 120  # seconds for any one answer; a first start compiles


def free_addresses(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]


class Nodes:
    """Makes a flock in `folder`. On leaving, it kills every process that it started."""

    def __init__(self, folder, names, *flags, addresses=None):
        self.folder, self.processes = Path(folder), {}
        self.addresses = dict(zip(names, addresses or free_addresses(len(names)), strict=True))
        nodes = ",".join(f"{name}={address}" for name, address in self.addresses.items())
        assert main(["init", str(folder), "--nodes", nodes, *map(str, flags)]) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.stop(name, signal.SIGKILL)

    def start(self, *names, flags=(), **how):
        """Returns once each node answers, with the rows that it says it has."""
        for name in names:
            with (self.folder / f"{name}.log").open("a") as log:
                self.processes[name] = launch(["node", self.folder / name / "node.toml", *flags], log, **how)
        return [self.ask(name, b"?")["rows"] for name in names]

    def send(self, name, row):
        self.processes[name].stdin.write((row if isinstance(row, bytes) else json.dumps(row).encode()) + b"\n")

    def answer(self, name):
        """The next line, or None if the node has ended. One line is asked for at a time."""
        pipe, line = self.processes[name].stdout, b""
        while not line.endswith(b"\n"):
            assert select.select([pipe], [], [], PATIENCE)[0], f"{name} does not answer:\n{self.log(name)}"
            if not (part := os.read(pipe.fileno(), 1 << 20)):
                return None
            line += part
        return json.loads(line)

    def ask(self, name, row):
        with suppress(BrokenPipeError):
            self.send(name, row)
        answer = self.answer(name)
        assert answer is not None, f"{name} has ended:\n{self.log(name)}"
        return answer

    def stop(self, name, how=None):
        """With no signal, end its input. Returns the exit status."""
        process = self.processes.pop(name)
        if how:
            process.send_signal(how)
        with process:
            return process.wait(PATIENCE) if how else process.stdin.close() or process.wait(PATIENCE)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def await_links(self, names, count):
        """Wait until each of the nodes has said that `count` neighbours are here."""
        deadline = time.monotonic() + PATIENCE
        for name in names:
            while self._links(name) != count:
                assert time.monotonic() < deadline, f"{name} did not meet its neighbours:\n{self.log(name)}"
                time.sleep(0.02)

    def _links(self, name):
        since_start = self.log(name).rpartition("is listening")[2]
        return since_start.count("is here") - since_start.count("is gone")


def crash_repeatedly(nodes, name, row, kills, between=lambda tick: None):
    """Feed a node `row(tick)` and kill it at random moments. Returns its rows, and its last answer."""
    rng, answered = random.Random(0), 0
    for _ in range(kills):
        (rows,) = nodes.start(name)
        assert rows - answered in (0, 1), f"{answered} rows were answered, and {rows} kept"  # one may be in flight
        timer = threading.Timer(rng.uniform(0, 0.5), nodes.processes[name].kill)
        timer.start()
        answered = rows
        with suppress(BrokenPipeError):
            while nodes.send(name, row(answered)) or (answer := nodes.answer(name)):
                assert answer["rows"] == answered + 1
                between(answered)
                answered += 1
        timer.join()
        nodes.stop(name, signal.SIGKILL)
    (rows,) = nodes.start(name)
    assert answered <= rows <= answered + 1
    return rows + 1, nodes.ask(name, row(rows))


def stop_repeatedly(nodes, name, rows, stops):
    """Feed the rows through one pipe that outlives the node, as under systemd, with SIGTERM and a restart on the way.

    Returns every answer."""
    source, sink = os.pipe()

    def write():
        with os.fdopen(sink, "w") as pipe:
            pipe.writelines(f"{json.dumps(row)}\n" for row in rows)

    threading.Thread(target=write, daemon=True).start()
    command, answers = ["node", nodes.folder / name / "node.toml"], []
    for run in range(stops + 1):
        with (nodes.folder / f"{name}.log").open("a") as log, Launched(command, log, source) as process:
            for number, line in enumerate(io.BufferedReader(process.stdout)):
                answers.append(json.loads(line))
                if number == 20 + 7 * run and run < stops:
                    process.terminate()
        assert process.returncode == 0
        assert run == stops or len(answers) < len(rows), "the rows ran out before the last stop"
    os.close(source)
    return answers
