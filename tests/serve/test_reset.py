"""`flockcast node --reset`."""

from flockcast.serve.node.node import set_aside


def test_a_second_reset_keeps_what_the_first_set_aside(tmp_path):
    for learnt in ("a year", "nothing", None):
        if learnt:
            (tmp_path / "node.state").write_text(learnt)
        set_aside(tmp_path, "a")
    kept = {path.parent.name: path.read_text() for path in tmp_path.rglob("node.state")}
    assert kept == {"before-reset": "a year", "before-reset-2": "nothing"}
