"""What needs a network namespace: a partition, tracing what is dialled, and Ray."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from common import FLOCKCAST, synthetic
from namespaces import ISOLATED, needs_namespaces
from nodes import Nodes
from slow_line import until

pytestmark = needs_namespaces


def traced(path):
    return [
        *ISOLATED,
        "strace",
        "--seccomp-bpf",
        "-f",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
        "-s",
        "0",
        "-o",
        path,
    ]


def addresses(path):
    found = re.findall(r'port=htons\((\d+)\),.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', path.read_text())
    return {(host.removeprefix("::ffff:"), int(port)) for port, host in found}


@pytest.mark.slow
def test_every_node_answers_across_a_partition_and_sharing_resumes():
    script = Path(__file__).parents[2] / "benchmarks/partition.py"
    result = json.loads(subprocess.check_output(["unshare", "--net", sys.executable, script, "4"], timeout=400))
    assert result["neighbours"] == ["b"]
    assert result["rejoin"] < 60


@pytest.mark.parametrize(("size", "rate"), [("420000", "1mbit"), ("2300000", "10mbit")])
def test_a_large_message_arrives_over_a_slow_line(size, rate):
    script = Path(__file__).parents[2] / "benchmarks/slow_line.py"
    assert float(subprocess.check_output(["unshare", "--net", sys.executable, script, size, rate], timeout=200)) > 1.5


def test_a_node_dials_only_its_neighbours(tmp_path):
    with Nodes(tmp_path, "abcd", "--target", "y", addresses=[f"127.0.0.{n}:7447" for n in range(1, 5)]) as nodes:
        nodes.start("a", prefix=traced(tmp_path / "trace"))
        until(lambda: nodes.log("a").count("no link to") == 2)  # so the search for the cause is traced too
        assert nodes.stop("a") == 0
    assert addresses(tmp_path / "trace") == {(f"127.0.0.{n}", 7447) for n in (1, 2, 4)}


BEYOND_LOOPBACK = """
from gateways import Gateway
from launcher import launch

flags = "--target", "y", "--every", "1h"
assert launch(["serve", "state", *flags, "--listen", "10.0.0.1:8750"], open(2, closefd=False)).wait(300) == 2
with Gateway("state", *flags, token="sesame", address="10.0.0.1:8750") as gateway:
    gateway.post([{"site": "a", "time": f"2024-03-01T0{hour}:00Z", "y": 1} for hour in range(3)])
    for path in ("/", "/docs", "/metrics", "/sites/a/forecast"):
        gateway.get(path)
        assert gateway.request("GET", path, headers={})[0] == 401
"""


def test_beyond_loopback_a_gateway_needs_a_token_and_dials_nothing(tmp_path):
    script = f'ip address add 10.0.0.1/32 dev lo && exec {sys.executable} -c "$0"'
    paths = os.pathsep.join([str(Path(__file__).parents[2] / "benchmarks"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths, "FLOCKCAST_TOKEN": ""}
    command = [*traced(tmp_path / "trace"), "sh", "-c", script, BEYOND_LOOPBACK]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "needs a token" in done.stderr
    assert addresses(tmp_path / "trace") == {("10.0.0.1", 8750)}


ONE_AFTER_ANOTHER = """
import os, flockcast
for trainer, share, shards in (("ekf", "signals", 3), ("pf", "models", 2)):
    flockcast.run("in.csv", trainer=trainer, share=share, horizon=2, out=f"ray-{trainer}", engine="ray", threads=shards)
    assert not {"RAY_TMPDIR", "RAY_AUTH_MODE"} & {*os.environ} and os.path.isdir(os.environ["HOME"])
"""


@pytest.mark.slow
def test_ray_equals_the_local_engine_and_stays_on_this_machine(tmp_path, flockcast):
    """Twice in one process, under a TMPDIR too long for Ray's sockets."""
    synthetic(5, 60).to_csv(tmp_path / "in.csv", index=False)
    for trainer, share in (("ekf", "signals"), ("pf", "models")):
        flags = "--trainer", trainer, "--share", share, "--horizon", 2
        flockcast("run", tmp_path / "in.csv", *flags, "--out", tmp_path / trainer)
    (temporary := tmp_path / ("t" * 48)).mkdir()
    command = [*traced(tmp_path / "trace"), sys.executable, "-c", ONE_AFTER_ANOTHER]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(temporary)}, check=True, timeout=400)
    for trainer in ("ekf", "pf"):
        for name in ("forecasts.csv", "latest.csv", "metrics.json", "report.html"):
            assert (tmp_path / f"ray-{trainer}" / name).read_bytes() == (tmp_path / trainer / name).read_bytes()
    assert {"127.0.0.1"} <= {host for host, _ in addresses(tmp_path / "trace")} <= {"127.0.0.1", "::1"}


def descendants(pid):
    for child in " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split():
        yield int(child)
        yield from descendants(child)


@pytest.mark.slow
def test_a_lost_actor_ends_the_run_and_state_resumes_it(tmp_path, flockcast):
    table, forecasts = synthetic(4, 700), tmp_path / "out/forecasts.csv"
    table[:200].to_csv(tmp_path / "first.csv", index=False)
    table.to_csv(tmp_path / "all.csv", index=False)
    flags = "--trainer", "sgd", "--no-report", "--state", tmp_path / "state", "--out", tmp_path / "out"
    flockcast("run", tmp_path / "first.csv", *flags)
    size, command = (
        forecasts.stat().st_size,
        [*ISOLATED, *FLOCKCAST, "run", tmp_path / "all.csv", *flags, "--engine", "ray"],
    )
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while forecasts.stat().st_size == size and process.poll() is None:
            time.sleep(0.05)
        actor = next(
            pid for pid in descendants(process.pid) if b"ray::Actor" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        os.kill(actor, signal.SIGKILL)
        assert "a Ray actor was lost" in process.communicate(timeout=200)[1].splitlines()[-1]
    assert process.returncode == 1
    flockcast("run", tmp_path / "all.csv", *flags)
    flockcast("run", tmp_path / "all.csv", *flags[:3], "--out", tmp_path / "whole")
    resumed, whole = (
        pd.read_csv(path).drop(columns="actual") for path in (forecasts, tmp_path / "whole/forecasts.csv")
    )
    assert resumed.equals(whole)


IN_BLOCKS = """
import sys
from flockcast.batch.blocks import dealing
from flockcast.cli import main
dealing.SITES = 2
sys.exit(main(sys.argv[1:]))
"""


def test_blocks_on_ray_equal_a_local_run_though_a_worker_is_killed(tmp_path, flockcast, monkeypatch):
    def words(name):
        folders = "--state", tmp_path / name / "state", "--out", tmp_path / name
        return "run", tmp_path / "in.csv", "--horizon", "2", "--total", *folders

    def tasks(driver):
        for pid in descendants(driver):
            with suppress(OSError):
                if b"ray::as_task" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    yield pid

    synthetic(6, 80).to_csv(tmp_path / "in.csv", index=False)
    monkeypatch.setattr("flockcast.batch.blocks.dealing.SITES", 2)
    assert "6 sites in 3 blocks" in flockcast(*words("local"))
    command = [*ISOLATED, sys.executable, "-c", IN_BLOCKS, *words("ray"), "--engine", "ray", "--threads", "2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob("ray/state/blocks/work-*/*.rows")) and process.poll() is None:
            time.sleep(0.01)
        os.kill(next(tasks(process.pid)), signal.SIGKILL)
        assert process.wait(timeout=400) == 0
    for name in ("forecasts.csv", "latest.csv", "metrics.json", "report.html"):
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
    assert len(list(tmp_path.glob("ray/state/blocks/*"))) == 13  # three for each block and the totals, and one more
