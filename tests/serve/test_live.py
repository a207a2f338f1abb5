"""Live nodes, as real processes on loopback. benchmarks/live.py has the long forms."""

import array
import fcntl
import json
import re
import resource
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import termios
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from common import synthetic
from nodes import Nodes, crash_repeatedly, stop_repeatedly
from slow_line import until

from flockcast import Forecaster, run
from flockcast.serve.flock import config
from flockcast.serve.node.node import Node
from flockcast.sharing.messages import Belief, Envelope, Mark
from flockcast.transport import link

FLAGS = "--target", "y", "--time", "time", "--every", "1", "--seasons", "24", "--hidden", "2"
Y = synthetic(4, 2000).pivot(index="time", columns="site", values="y").set_axis(list("abcd"), axis=1)


def row(name, tick):
    return {"time": tick, "y": Y[name][tick]}


def feed(nodes, names, ticks, pause=0.005):
    for tick in ticks:
        answers = {name: nodes.ask(name, row(name, tick)) for name in names}
        time.sleep(pause)
    return answers


def test_a_lone_node_is_the_python_model_and_survives_bad_lines(tmp_path):
    flags = "--target", "y", "--time", "when", "--every", "1h", "--known", "wind", "--horizon", "2"
    model, times = (
        Forecaster(2, known=["wind"], every="1h"),
        pd.date_range("2024-03-01", periods=40, freq="h", tz="UTC"),
    )
    bad = [b"", b"{", b"[1]", b"\xff\xfe", b"[" * 9999, b" " * 2_500_000, {"y": 1}, {"when": "2024-04-01"}]
    bad += [{"when": when, "y": 1} for when in ("2024-03-01T00:00Z", "2300-01-01", "soon", None, 5, [1])]
    bad += [
        {"when": "2024-04-01", "y": 1} | extra
        for extra in ({"y": "a"}, {"wind": []}, {"future": 3}, {"future": [{"wind": "a"}]})
    ]
    with Nodes(tmp_path, "a", *flags) as nodes:
        nodes.start("a")
        for number, when in enumerate(times):
            y, future = None if number == 9 else Y["a"][number], [{"wind": number % 3}]
            answer = nodes.ask("a", {"when": when.isoformat(), "y": y, "wind": number % 5, "future": future})
            model.learn_one(y, {"wind": number % 5}, when)
            assert [step["forecast"] for step in answer["forecasts"]] == model.forecast(future).mean.tolist()
            assert "error" in nodes.ask("a", bad[number % len(bad)])
            if number in (15, 25):
                assert nodes.stop("a", signal.SIGTERM if number == 15 else None) == 0
                assert nodes.start("a") == [number + 1]
        assert (answer["rows"], answer["forecasts"][1]["time"]) == (40, "2024-03-02T17:00:00+00:00")


def test_kill_9_loses_no_answered_row_and_learns_none_twice(tmp_path):
    with Nodes(tmp_path, "a", *FLAGS) as nodes:
        rows, answer = crash_repeatedly(nodes, "a", lambda tick: row("a", tick % 2000) | {"time": tick}, 4)
    model = Forecaster(1, (24,), hidden=2)
    for tick in range(rows):
        model.learn_one(Y["a"][tick % 2000])
    assert answer["forecasts"][0]["forecast"] == model.forecast().mean[0]


@pytest.mark.slow
def test_beliefs_flow_around_a_dead_node_a_lost_disk_and_a_frozen_one(tmp_path):
    with Nodes(tmp_path, "abcd", *FLAGS) as nodes:
        nodes.start(*"abcd")
        nodes.await_links("abcd", 2)
        assert feed(nodes, "abcd", range(50))["a"]["neighbours"] == ["b", "d"]
        nodes.stop("b", signal.SIGKILL)
        answer = feed(nodes, "acd", range(50, 120))["a"]
        assert answer["neighbours"] == ["d"]
        assert answer["heard"]["c"] > 80

        for path in [tmp_path / "b/node.state", *tmp_path.glob("b/journal*")]:
            path.unlink()
        assert nodes.start("b") == [0]
        nodes.await_links("abcd", 2)
        answers = feed(nodes, "abcd", range(120, 190))
        assert answers["b"]["heard"]["d"] > 150
        assert 70 < answers["d"]["heard"]["b"] <= 120

        nodes.processes["c"].send_signal(signal.SIGSTOP)
        assert feed(nodes, "abd", range(190, 300))["b"]["heard"]["d"] > 250
        nodes.await_links("bd", 1)
        nodes.processes["c"].send_signal(signal.SIGCONT)
        nodes.await_links("abcd", 2)
        assert feed(nodes, "abcd", range(300, 370))["a"]["heard"]["c"] > 210


def test_a_new_node_knows_its_first_promotion_from_its_neighbours(tmp_path):
    """Four shops of different sizes sell double on promotion. The shop d opens late, and has had none."""
    rng, sizes, opens, last = np.random.default_rng(0), {"a": 20, "b": 300, "c": 5000, "d": 100}, 160, 190
    flags = "--target", "y", "--time", "time", "--every", "1", "--seasons", "7", "--known", "promotion"
    alone = Forecaster(seasons=[7], known=["promotion"])
    with Nodes(tmp_path, "abcd", *flags) as nodes:
        nodes.start(*"abcd")
        nodes.await_links("abcd", 2)
        for tick in range(last + 1):
            for name in "abcd" if tick >= opens else "abc":
                promotion = int(name != "d" and rng.random() < 0.1)
                y = sizes[name] * (1 + 0.3 * (tick % 7 == 5)) * (1 + promotion) * rng.normal(1, 0.03)
                answer = nodes.ask(name, {"time": tick, "y": y, "promotion": promotion, "future": [{"promotion": 1}]})
            if tick >= opens:
                alone.learn_one(y, {"promotion": 0})
            time.sleep(0.005)
    assert alone.forecast({"promotion": [1]}).mean[0] == pytest.approx(100, rel=0.1)
    assert 150 < answer["forecasts"][0]["forecast"] < 220


def test_a_node_may_wait_for_its_neighbours_signals(tmp_path, flockcast):
    """The node b reads what a read a step before, and gets its row first."""
    y, errors = 10 + np.random.default_rng(0).normal(size=160), []
    with Nodes(tmp_path, "ab", *FLAGS, "--share", "signals") as nodes:
        nodes.start("a")
        nodes.start("b", flags=["--wait", 3000])
        nodes.await_links("ab", 1)
        for tick in range(1, 150):
            nodes.send("b", {"time": tick, "y": y[tick - 1]})
            nodes.ask("a", {"time": tick, "y": y[tick]})
            errors.append(nodes.answer("b")["forecasts"][0]["forecast"] - y[tick])
        assert np.std(errors[100:]) < 0.5
        assert nodes.ask("a", {"time": 150, "y": 1})["rows"] == 150  # by default it waits for nobody

        nodes.send("b", {"time": 151, "y": 1})
        nodes.stop("a")  # nor for a neighbour that has gone,
        assert nodes.answer("b")["rows"] == 150
        nodes.start("a", flags=["--wait", 0.05])
        nodes.await_links("ab", 1)
        assert nodes.ask("a", {"time": 152, "y": 1})["rows"] == 151  # nor beyond its bound
    Nodes(tmp_path / "models", "a", *FLAGS)
    assert "--share signals" in flockcast("node", tmp_path / "models/a/node.toml", "--wait", 1, status=2)
    assert "seconds from 0" in flockcast("node", tmp_path / "a/node.toml", "--wait", "nan", status=2)


def test_a_node_loads_no_table_readers(tmp_path):
    Nodes(tmp_path, "a", *FLAGS)
    code = "import sys; from flockcast.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "node", tmp_path / "a/node.toml"]
    answer, modules = subprocess.check_output(command, input=json.dumps(row("a", 0)), text=True).splitlines()
    assert json.loads(answer)["rows"] == 1
    assert not {"duckdb", "python_calamine", "flockcast.readings.tables", "flockcast.report", "fastapi"} & {
        *modules.split()
    }


@pytest.mark.slow
def test_live_particles_beat_the_same_nodes_alone(tmp_path):
    y = np.sin(2 * np.arange(341)[:, None] + np.arange(4)) + np.random.default_rng(0).normal(0, 0.05, (341, 4))
    y = pd.DataFrame(y, columns=list("abcd"))
    y.loc[:299, "d"] = np.nan  # a late starter, so that the gain stands far above the particles' own noise
    live = []
    with Nodes(tmp_path, "abcd", *FLAGS, "--trainer", "pf", "--no-pretrained") as nodes:
        nodes.start(*"abcd")
        nodes.await_links("abcd", 2)
        for tick, readings in y[:-1].iterrows():
            live.append([nodes.ask(name, {"time": tick, "y": readings[name]})["forecasts"][0] for name in y])
            time.sleep(0.01 if tick < 295 else 0.1)  # a node answers from its last finished walk
    errors = (pd.DataFrame(live).map(lambda made: made["forecast"]) - y[1:].to_numpy())[310:]
    flags = {"seasons": 24, "hidden": 2, "trainer": "pf", "pretrained": False}
    alone = run(y, wide=True, graph="none", **flags).forecasts.query("cutoff >= 310")
    assert errors.stack().std() < 0.8 * (alone["forecast"] - alone["actual"]).std()


@pytest.mark.parametrize("intruder", ["no certificate", "another authority", "another member", "the member"])
def test_only_a_neighbour_is_heard_and_only_under_its_own_name(tmp_path, flockcast, intruder):
    with Nodes(tmp_path / "ours", "abc", *FLAGS) as nodes:
        Nodes(tmp_path / "theirs", "abc", *FLAGS, addresses=nodes.addresses.values())
        nodes.start("a")
        folder = tmp_path / {"another authority": "theirs/b", "another member": "ours/c"}.get(intruder, "ours/b")
        credentials = link.Credentials(tmp_path / "ours/authority.pem", folder / "node.pem", folder / "node.key")
        settings = link.settings("b", nodes.addresses["b"], {"a": nodes.addresses["a"]}, credentials)
        settings |= {"access_control": {"enabled": False}, "listen/endpoints": []}
        if intruder == "no certificate":
            settings["transport/link/tls"] = {"root_ca_certificate": str(credentials.authority)}
        with opened(tmp_path / "ours/b") as node:
            shard = node.core.neighbours.shard
            beliefs = shard.sites.commons
            ((weights,),), ((covariance,),) = beliefs.shared_weights, beliefs.shared_covariances
            pools = [pool[0] for pool in beliefs.shared_pools]
        good, *broken = [
            shard.seal(Envelope("b", "a", Belief([weights], [sent], {"b": Mark(5, passed)}, 0, pools)))
            for sent, passed in ((covariance, 777), (-covariance, 999), (covariance * np.nan, 999), (weights, 999))
        ]
        with link.open_session(settings) as session:
            time.sleep(1.5)
            for data in (good[:-9], good[:8] + b"\x09" + good[9:], bytes(5_000_000), *broken, good):
                session.put(link.topic("b", "a"), data, congestion_control=link.zenoh.CongestionControl.BLOCK)
            time.sleep(0.7)
            answer = nodes.ask("a", row("a", 0))
        heard = intruder == "the member"
        assert (answer["heard"].get("b"), answer["dropped"]) == ((777, 6) if heard else (None, 0))
        assert len(re.findall("drop.* from b", nodes.log("a"))) == 6 * heard


def test_on_a_full_disk_it_refuses_rows_and_keeps_what_it_had(tmp_path):
    with Nodes(tmp_path, "a", *FLAGS) as nodes:
        nodes.start("a")
        feed(nodes, "a", range(10), 0)
        resource.prlimit(nodes.processes["a"].pid, resource.RLIMIT_FSIZE, (2000, 2000))
        assert "cannot be kept" in nodes.ask("a", row("a", 10))["error"]
        assert nodes.stop("a") == 0
        assert nodes.start("a") == [10]
        assert nodes.ask("a", row("a", 10))["rows"] == 11


@pytest.mark.parametrize("name", ["node.state", "journal.sqlite", "node.toml", "node.pem"])
def test_a_damaged_file_is_named_and_left(tmp_path, name):
    with Nodes(tmp_path, "a", *FLAGS) as nodes:
        (tmp_path / "a" / name).write_bytes(b"damaged " * 99)
        with pytest.raises(AssertionError, match=f"flockcast: .*{name}"):
            nodes.start("a")
        assert nodes.stop("a") == 2
    assert (tmp_path / "a" / name).read_bytes() == b"damaged " * 99


@pytest.mark.parametrize("damage", ["flip a byte of the log", "empty the journal"])
def test_a_journal_that_has_lost_answered_rows_is_named_and_left(tmp_path, damage):
    with Nodes(tmp_path, "a", *FLAGS) as nodes:
        nodes.start("a")
        feed(nodes, "a", range(60), 0)
        nodes.stop("a", signal.SIGKILL)
        path = tmp_path / ("a/journal.sqlite-wal" if "log" in damage else "a/journal.sqlite")
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data if "log" in damage else b"")
        before = {path: path.read_bytes() for path in tmp_path.glob("a/journal*")}
        with pytest.raises(AssertionError, match=r"flockcast: cannot load .*journal\.sqlite"):
            nodes.start("a")
        assert nodes.stop("a") == 2
    assert {path: path.read_bytes() for path in tmp_path.glob("a/journal*")} == before


def opened(folder, reset=False):
    return closing(Node(folder, config.read(folder / "node.toml", config.NodeConfig), reset))


def hours(first, count):
    return [time.isoformat() for time in pd.date_range(first, periods=count, freq="h", tz="UTC")]


@pytest.mark.parametrize(
    ("before", "wrong"), [(30, "2024-03-03T05:00Z"), (0, "2024-03-01T23:00Z"), (0, "1970-01-01T00:00Z")]
)
def test_a_wrong_time_is_answered_and_taken_back_even_across_a_restart(tmp_path, before, wrong):
    Nodes(tmp_path, "a", "--target", "y", "--time", "time", "--every", "1h")
    lines = [{"time": when, "y": y} for when, y in zip(hours("2024-03-01", 60), Y["a"], strict=False)]
    model, misled = Forecaster(every="1h"), Forecaster(every="1h")
    with opened(tmp_path / "a") as node:
        for line in [*lines[:before], {"time": wrong, "y": 9.0}]:
            answer = node.answer(json.dumps(line).encode())
            misled.learn_one(line["y"], time=line["time"])
        assert answer["forecasts"][0]["forecast"] == misled.forecast().mean[0]
    with opened(tmp_path / "a") as node:
        answers = [node.answer(json.dumps(line).encode()) for line in lines[before:]]
    for line in lines:
        model.learn_one(line["y"], time=line["time"])
    assert [answer["time"] for answer in answers] == [line["time"] for line in lines[before:]]
    assert answers[-1]["forecasts"][0]["forecast"] == model.forecast().mean[0]


def test_a_node_gives_alerts_and_quantiles_and_goes_on_after_a_true_gap(tmp_path):
    Nodes(tmp_path, "a", *FLAGS, "--quantiles", "0.25")
    model, alerts = Forecaster(1, (24,), hidden=2), []
    with opened(tmp_path / "a") as node:
        for tick in [*range(60), *range(90, 120)]:
            line = row("a", tick) | ({"y": 1e6} if tick == 110 else {})
            answer = node.answer(json.dumps(line).encode())
            model.learn_one(line["y"], time=tick)
            alerts += [(alert["time"], alert["kind"]) for alert in answer["alerts"]]
    assert alerts == [(alert.time, alert.kind) for alert in model.alerts]
    assert (110, "glitch") in alerts
    assert answer["forecasts"][0]["q0.25"] == model.quantiles([0.25])[0, 0]


@pytest.mark.parametrize("cure", ["none", "reset", "wipe"])
def test_after_wrong_times_a_node_is_in_the_shared_belief_again(tmp_path, cure):
    def feed_both(a, b, ticks, shift=0):
        for node, other in ((a, "b"), (b, "a")):
            node.core.neighbours.meet(frozenset(other))
        for tick in ticks:
            a.answer(json.dumps(row("a", tick) | {"time": tick + shift}).encode())
            heard = b.answer(json.dumps(row("b", tick)).encode())["heard"]
            for sender, receiver in [(a, b), (b, a)] * 3:
                sender.core.neighbours.share()
                mail = [(sender.config.name, data) for _, data in sender.core.neighbours.outbox]
                sender.core.neighbours.outbox.clear()
                receiver.core.neighbours.receive(mail)
        return heard["a"]

    Nodes(tmp_path, "ab", *FLAGS)
    end = 41 if cure == "none" else 70  # many wrong times in a row cannot be told from a true gap
    with opened(tmp_path / "b") as b:
        with opened(tmp_path / "a") as a:
            feed_both(a, b, range(40))
            before = feed_both(a, b, range(40, end), shift=50_000)
        for path in [tmp_path / "a/node.state", *tmp_path.glob("a/journal*")] * (cure == "wipe"):
            path.unlink()
        with opened(tmp_path / "a", reset=cure == "reset") as a:
            assert feed_both(a, b, range(end, end + 80)) > before + 50
    assert (tmp_path / "a/before-reset/node.state").exists() == (cure == "reset")


def test_an_older_neighbours_letters_cost_one_line(tmp_path, caplog):
    Nodes(tmp_path, "ab", *FLAGS)
    envelope = (Path(__file__).parents[1] / "formats/v1/letter-ekf-advert").read_bytes()
    with opened(tmp_path / "b") as node:
        node.core.neighbours.receive([("a", envelope)] * 5)
        assert node.answer(json.dumps(row("b", 0)).encode())["dropped"] == 5
    assert len(caplog.messages) == 1
    assert "upgraded" in caplog.text


def test_every_row_taken_from_a_pipe_is_learnt_once(tmp_path):
    with Nodes(tmp_path, "a", "--target", "y", "--seasons", "24", "--hidden", "2") as nodes:
        readings = [Y["a"][number % 2000] for number in range(1500)]
        answers = stop_repeatedly(nodes, "a", [{"y": y} for y in readings], stops=5)
    model = Forecaster(1, (24,), hidden=2)
    for y in readings:
        model.learn_one(y)
    assert [answer["rows"] for answer in answers] == list(range(1, 1501))
    assert answers[-1]["forecasts"][0]["forecast"] == model.forecast().mean[0]


def test_it_saves_and_exits_though_nobody_reads_its_answers(tmp_path):
    with Nodes(tmp_path, "a", "--target", "y", "--horizon", "48") as nodes:
        nodes.start("a")
        process = nodes.processes["a"]
        process.stdin.write(b'{"y": 1}\n' * 100)
        waiting = array.array("i", [0])
        until(lambda: fcntl.ioctl(process.stdout, termios.FIONREAD, waiting) or waiting[0] > 30_000)
        process.terminate()
        assert process.wait(60) == 0
        assert "nobody read" in nodes.log("a")
        fcntl.ioctl(process.stdin, termios.FIONREAD, waiting)
    with opened(tmp_path / "a") as node:
        assert node.rows + waiting[0] / len(b'{"y": 1}\n') == 100  # each is learnt, or is still in the pipe


def test_members_are_added_removed_and_renewed(tmp_path, flockcast):
    with Nodes(tmp_path, "abc", *FLAGS) as nodes:
        assert stat.S_IMODE((tmp_path / "a/node.key").stat().st_mode) == 0o600
        kept, renewed = ((tmp_path / name / "node.key").read_bytes() for name in "ab")
        address = nodes.addresses["c"]
        flockcast("init", tmp_path, "--remove", "c", "--renew", "b", "--days", 9)
        flockcast(
            "init", tmp_path, "--add", f"d={address.replace('127.0.0.1', 'localhost')}", "--listen", f"d={address}"
        )
        assert (tmp_path / "a/node.key").read_bytes() == kept
        assert (tmp_path / "b/node.key").read_bytes() != renewed
        nodes.start(*"abd")
        nodes.await_links("abd", 2)
        until(lambda: "certificate expires" in nodes.log("b"))
        assert "certificate expires" not in nodes.log("a")
    assert "already holds" in flockcast("init", tmp_path, "--nodes", "x=127.0.0.1:1", status=2)


def test_the_last_node_cannot_be_removed(tmp_path, flockcast):
    Nodes(tmp_path, "a", *FLAGS)
    assert "needs a node" in flockcast("init", tmp_path, "--remove", "a", status=2)
    assert list(config.read(tmp_path / "flock.toml", config.FlockConfig).nodes) == ["a"]


@pytest.mark.parametrize(
    ("flags", "command", "path"), [("", "node", "north pole/node.toml"), ("--site s --every 1", "serve", "north pole")]
)
def test_init_prints_a_command_that_a_shell_can_run(tmp_path, flockcast, flags, command, path):
    printed = flockcast("init", tmp_path, "--nodes", "north pole=127.0.0.1:1", "--target", "y", *flags.split())
    assert shlex.split(printed) == ["flockcast", command, str(tmp_path / path)]


def test_nodes_start_from_a_replay(tmp_path):
    table = Y[list("ab")].reset_index()
    run(table[:100], wide=True, seasons=24, state=tmp_path / "state")
    shutil.copytree(tmp_path / "state", tmp_path / "copy")
    expected = run(table[:101], state=tmp_path / "copy").latest
    with Nodes(tmp_path / "flock", "ab", "--state", tmp_path / "state") as nodes:
        assert list(config.read(tmp_path / "flock/a/node.toml", config.NodeConfig).neighbours) == ["b"]
        nodes.start("a")
        assert "not later" in nodes.ask("a", row("a", 99))["error"]
        assert nodes.ask("a", json.dumps(row("a", 100)).encode())["forecasts"][0]["forecast"] == expected["forecast"][0]


@pytest.mark.parametrize(
    ("flags", "time", "following"),
    [
        ("--every 1h --timezone Asia/Kolkata", "2024-03-01T12:00", "2024-03-01T13:00:00+05:30"),
        ("--every 6h --timezone Europe/Paris", "2024-03-31T00:00", "2024-03-31T06:00:00+02:00"),
        ("--every 1h --origin 2020-01-01T00:30Z", "2024-03-01T12:30Z", "2024-03-01T13:30:00+00:00"),
        ("--every 1mo --origin 2020-01-31", "2024-01-31", "2024-02-29"),
        ("--every 1w --origin 2023-01-01", "2024-03-03", "2024-03-10"),
        ("--every 1h --origin 1700002800", 1709294400, 1709298000),
        ("--every 1mo", "2024-01-31", "2024-03-01"),
    ],
)
def test_init_lays_the_grid_and_a_node_warns_if_its_rows_are_off_it(
    tmp_path, flockcast, caplog, flags, time, following
):
    flockcast("init", tmp_path, "--nodes", "a=127.0.0.1:1", "--target", "y", "--time", "time", *flags.split())
    with closing(Node(tmp_path / "a", config.read(tmp_path / "a/node.toml", config.NodeConfig))) as node:
        assert node.answer(json.dumps({"time": time, "y": 1}).encode())["forecasts"][0]["time"] == following
    assert ("--origin" in caplog.text) == (flags == "--every 1mo")


def test_a_time_in_several_columns_is_one_key_live(tmp_path, flockcast):
    run(pd.DataFrame({"year": 2024, "month": 3, "day": range(1, 20), "site": "a", "y": 1}), state=tmp_path / "state")
    flags = "--state", tmp_path / "state", "--time", "when", "--every", "1d"
    flockcast("init", tmp_path, "--nodes", "a=127.0.0.1:1", *flags)
    with closing(Node(tmp_path / "a", config.read(tmp_path / "a/node.toml", config.NodeConfig))) as node:
        assert node.answer(b'{"when": "2024-03-20", "y": 1}')["forecasts"][0]["time"] == "2024-03-21"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--nodes a=127.0.0.1:1", "--target"),
        ("--nodes a=127.0.0.1 --target y", "HOST:PORT"),
        ("--nodes a=127.0..1:1 --target y", "HOST:PORT"),
        ("--nodes ../a=127.0.0.1:1 --target y", "cannot name a node"),
        ("--nodes a=127.0.0.1:1,b=127.0.0.1:1 --target y", "is taken"),
        ("--nodes a=127.0.0.1:1 --target y --trainer pf", "--time"),
        ("--nodes a=127.0.0.1:1 --target y --time t", "--every"),
    ],
)
def test_init_names_a_mistake_and_writes_nothing(tmp_path, flockcast, flags, cause):
    assert cause in flockcast("init", tmp_path / "flock", *flags.split(), status=2)
    assert not list(tmp_path.iterdir())
