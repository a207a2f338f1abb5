"""Live nodes that regress: as real processes on loopback, and wired together in memory."""

import json
import signal
from contextlib import ExitStack, closing

import numpy as np
import pytest
from nodes import Nodes

from flockcast import InputError, storage
from flockcast.regression.node import RegressingNode
from flockcast.serve.flock import config
from flockcast.sharing import post

FLAGS = "--target", "y", "--inputs", "a,b", "--hidden", "2", "--networks", "2"


def examples(count, seed):
    rng = np.random.default_rng(seed)
    sequences = [rng.normal(size=(rng.integers(1, 8), 2)) for _ in range(count)]
    return [{"x": x.tolist(), "y": 10 + 2 * x[-1, 0] - x[-1, 1] + 0.3 * x[:, 1].mean()} for x in sequences]


def error(ask):
    return np.sqrt(np.mean([(ask({"x": one["x"]})["prediction"] - one["y"]) ** 2 for one in examples(40, 99)]))


def opened(folder):
    return RegressingNode(folder, config.read(folder / "node.toml", config.NodeConfig))


def asking(node):
    return lambda item: node.answer(item if isinstance(item, bytes) else json.dumps(item).encode())


def settle(nodes):
    while any(node.neighbours.outbox for node in nodes.values()):
        for name, node in nodes.items():
            messages, node.neighbours.outbox = node.neighbours.outbox, []
            for receiver, data in messages:
                nodes[receiver].neighbours.receive([(name, data)])


def test_four_nodes_learn_together_and_a_killed_one_has_every_example(tmp_path):
    with Nodes(tmp_path, "abcd", *FLAGS) as nodes:
        nodes.start(*"abcd")
        nodes.await_links("abcd", 2)
        for turn in zip(*(examples(100, seed) for seed in range(4)), strict=True):
            answers = {name: nodes.ask(name, one) for name, one in zip("abcd", turn, strict=True)}
        assert answers["a"]["heard"]["c"] > 50
        assert answers["a"]["lower"] < answers["a"]["prediction"] < answers["a"]["upper"]
        nodes.stop("b", signal.SIGKILL)
        assert nodes.start("b") == [100]
        assert max(error(lambda item, name=name: nodes.ask(name, item)) for name in "abcd") < 0.5
        assert nodes.ask("b", examples(1, 5)[0])["rows"] == 101


def test_a_node_with_no_example_predicts_from_its_neighbours(tmp_path, trainer):
    Nodes(tmp_path, "abc", *FLAGS, "--trainer", trainer)
    with ExitStack() as stack:
        nodes = {name: stack.enter_context(closing(opened(tmp_path / name))) for name in "abc"}
        for name, node in nodes.items():
            node.neighbours.meet(frozenset("abc") - {name})
        for name, one in zip("aab" * 50, examples(150, 0), strict=True):
            asking(nodes[name])(one)
            settle(nodes)
            assert not any(node.awaited or node.neighbours.dropped for node in nodes.values())
        assert error(asking(nodes["c"])) < 1.1  # half that of the mean
        answer = asking(nodes["c"])({"x": [[1, 0]]})
        assert answer["lower"] < 12 < answer["upper"]


def test_live_particles_walk_and_a_node_that_comes_back_joins_in(tmp_path):
    with Nodes(tmp_path, "ab", *FLAGS, "--trainer", "pf") as nodes:
        nodes.start(*"ab")
        nodes.await_links("ab", 1)
        for name, one in zip("ab" * 15, examples(30, 0), strict=True):
            nodes.ask(name, one)
        nodes.stop("b", signal.SIGKILL)
        nodes.await_links("a", 0)
        for one in examples(30, 1):
            nodes.ask("a", one)
        assert nodes.start("b") == [15]
        nodes.await_links("ab", 1)
        before = nodes.ask("b", {"x": [[1, 1]]})["prediction"]
        for one in examples(60, 2):
            assert nodes.ask("a", one)["dropped"] == 0
        assert nodes.ask("b", {"x": [[1, 1]]})["prediction"] != before  # though it has had no example
        assert error(lambda item: nodes.ask("b", item)) < 1.5  # the mean has 2.2


def test_a_crash_changes_nothing_and_bad_lines_are_refused(tmp_path):
    Nodes(tmp_path, "ab", *FLAGS, "--graph", "none")
    steady, crashing, stream = opened(tmp_path / "a"), opened(tmp_path / "b"), examples(300, 0)
    bad = [b"", b"[1]", b"[" * 9999, {"y": 1}, {"x": []}, {"x": [1, 2]}, {"x": [[1]]}, {"x": [["a", 1]]}]
    bad += [{"x": [[1, 2]], "y": "a"}, {"x": [[1e200, 2]], "y": 1}, {"x": [[1, 2]] * 10_001, "y": 1}]
    bad += [{"x": [[1, 2]], "y": 1, "sequence": ["a"]}]
    stream = [one | {"sequence": number // 10} for number, one in enumerate(stream)]
    for number, one in enumerate(stream):
        question = asking(crashing)({"x": one["x"]})
        ours, theirs = asking(steady)(one), asking(crashing)(one)
        assert ours["prediction"] == theirs["prediction"] == question["prediction"]
        assert asking(crashing)(bad[number % len(bad)]).keys() == {"error", "rows"}
        crashing.save_some()
        if number in (100, 280):  # before its first checkpoint, and after
            crashing._journal.close()
            crashing = opened(tmp_path / "b")
    assert asking(crashing)({"x": [[1, 2], [None, 3]]}) == asking(crashing)({"x": [[1, 2], [1, 3]]})
    crashing.neighbours.receive([("a", data) for data in (None, b"", b"\xff", b"\x00junk", b"FLOCKCST")])
    assert (crashing.rows, crashing.neighbours.dropped) == (300, 5)
    steady.close()
    crashing._journal.close()
    (tmp_path / "b/node.state").unlink()
    with pytest.raises(InputError, match="does not follow on from"):
        opened(tmp_path / "b")


def test_a_node_that_knows_nothing_predicts_nothing(tmp_path):
    Nodes(tmp_path, "a", *FLAGS)
    with closing(opened(tmp_path / "a")) as node:
        first, second = (asking(node)(one) for one in examples(2, 0))
    assert (first["prediction"], first["lower"], first["upper"]) == (None, None, None)
    assert second["lower"] < second["prediction"] < second["upper"]


def test_windows_that_name_their_sequence_give_intervals_that_hold_for_a_new_one(tmp_path):
    """Each sequence has a label of its own, which its first windows give away."""
    rng, held = np.random.default_rng(0), {}
    sequences = [(rng.normal(size=2), rng.normal()) for _ in range(260)]
    Nodes(tmp_path, "ab", *FLAGS, "--graph", "none")
    for name in "ab":
        with closing(opened(tmp_path / name)) as node:
            for number, (x, y) in enumerate(sequences[:60]):
                for _ in range(15):
                    asking(node)({"x": [x.tolist()], "y": y, "sequence": f"s{number}" if name == "a" else None})
            answers = [(asking(node)({"x": [x.tolist()]}), y) for x, y in sequences[60:]]
            held[name] = np.mean([answer["lower"] <= y <= answer["upper"] for answer, y in answers])
    assert held["b"] + 0.05 < held["a"] == pytest.approx(0.9, abs=0.06)


def test_a_neighbour_of_another_release_costs_one_line(tmp_path, caplog):
    Nodes(tmp_path, "ab", *FLAGS)
    with closing(opened(tmp_path / "b")) as node:
        node.neighbours.receive([("a", b"\x00" + storage.pack(None, post.WIRE + 1))] * 5)
        assert node.neighbours.dropped == 5
    (line,) = caplog.messages
    assert "once this node is upgraded" in line


def test_init_keeps_the_two_kinds_of_node_apart(tmp_path, flockcast):
    nodes = "--nodes", "a=127.0.0.1:7447"
    assert "--horizon is for nodes that forecast" in flockcast(
        "init", tmp_path, *nodes, *FLAGS, "--horizon", 2, status=2
    )
    assert "--inputs" in flockcast("init", tmp_path, *nodes, "--target", "y", "--pooling", "mean", status=2)
    flockcast("init", tmp_path, *nodes, *FLAGS)
    flockcast("init", tmp_path, "--add", "b=127.0.0.1:7448")
    assert config.read(tmp_path / "b/node.toml", config.NodeConfig).regression.inputs == ("a", "b")
    assert "--inputs differs" in flockcast("init", tmp_path, "--inputs", "a", status=2)
    assert "raise none" in flockcast("node", tmp_path / "a/node.toml", "--webhook", "http://127.0.0.1:9/", status=2)
