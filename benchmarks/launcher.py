"""Starts `flockcast` commands by forking a process that has the libraries and kernels loaded.

A plain start takes seconds, and the tests and benchmarks make hundreds. Each command is still a process of its own.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import ExitStack
from functools import cache


@cache
def _launcher():
    """It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, __file__], stdin=theirs, stdout=subprocess.PIPE)
    return ours, process


def launch(arguments, log, prefix=None, env=None, network=None):
    """Under a `prefix`, even an empty one, the command starts the plain way."""
    if prefix is None:
        return Launched(arguments, log, env=env, network=network)
    command = [*prefix, sys.executable, "-m", "flockcast", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    return subprocess.Popen(list(map(str, command)), bufsize=0, env=os.environ | (env or {}), **pipes)


class Launched:
    """As much of `subprocess.Popen` as is needed here. Without `stdin`, it has a pipe.

    `network` is the path of a network namespace to run in."""

    def __init__(self, arguments, log, stdin=None, env=None, network=None):
        self.returncode = self.stdin = None
        with ExitStack() as theirs:

            def pipe(mode):
                read, write = os.pipe()
                ours, given = (read, write) if mode == "rb" else (write, read)
                theirs.callback(os.close, given)
                return os.fdopen(ours, mode, 0), given

            if stdin is None:
                self.stdin, stdin = pipe("wb")
            self.stdout, stdout = pipe("rb")
            self._news, news = pipe("rb")
            request = json.dumps([list(map(str, arguments)), env or {}, network]).encode()
            socket.send_fds(_launcher()[0], [request], [stdin, stdout, log.fileno(), news])
        self.pid = int(self._news.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pipe in filter(None, (self.stdin, self.stdout)):
            pipe.close()
        self.wait()

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._news], [], [], timeout)[0]:
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode

    def wait(self, timeout=None):
        assert self.poll(timeout) is not None, "it has not ended"
        return self.returncode

    def send_signal(self, number):
        """Its keeper leaves it unreaped until `poll` has seen it end, so the id cannot be another process's."""
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _keep(request, streams, news):
    """Run the command, and tell its id and then its status. It is killed if nobody is left to be told."""
    if not (pid := os.fork()):
        os.close(news)
        _run(request, streams)
    for stream in streams:
        os.close(stream)
    os.write(news, b"%d\n" % pid)
    left = select.poll()
    left.register(news, select.POLLERR)
    while not (ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)):
        if left.poll(10):
            return os.kill(pid, signal.SIGKILL)
    os.write(news, b"%d\n" % (ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status))
    left.poll()
    os.waitpid(pid, 0)


def _run(request, streams):
    from flockcast.cli import main

    status = 1
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        arguments, env, network = json.loads(request)
        assert not network or ctypes.CDLL(None).setns(os.open(network, os.O_RDONLY), 0) == 0
        os.environ.update(env)
        status = main(arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _serve():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a fork takes no threads along
    import flockcast.serve.gateway.main
    import flockcast.serve.node.main  # noqa: F401
    from flockcast.serve.engine.warm_up import warm_up
    from flockcast.serve.flock.model import from_flags

    warm_up(*from_flags({"target": "y", "time": "time", "every": "1h", "share": "signals"}))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for the keepers
    requests = socket.socket(fileno=os.dup(0))
    while (received := socket.recv_fds(requests, 1 << 16, 4))[0]:
        request, (*streams, news), *_ = received
        if not os.fork():
            try:
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _keep(request, streams, news)
            finally:
                os._exit(0)
        for stream in (*streams, news):
            os.close(stream)


if __name__ == "__main__":
    _serve()
