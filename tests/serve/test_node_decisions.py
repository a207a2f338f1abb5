"""A forecasting node's sums, episodes and webhook."""

import json
import stat
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from nodes import Nodes
from slow_line import until

from flockcast import Forecaster


@pytest.fixture
def receiver():
    """Its URL, and what has been posted to it."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret", posted
        server.shutdown()


def test_answers_have_sums_and_episodes_and_the_webhook_hears_of_them(tmp_path, receiver):
    url, posted = receiver
    y = 20 + 5 * np.sin(np.arange(500) * np.pi / 12) + np.random.default_rng(0).normal(0, 0.3, 500)
    y[350:355] += 30
    flags = "--target", "y", "--seasons", 24, "--horizon", 6, "--sum-over", "3,6", "--alert-above", "most"
    model, episodes = Forecaster(6, [24], sum_over=(3, 6)), []
    with Nodes(tmp_path, "a", *flags, "--censored", "short", "--webhook", url) as nodes:
        nodes.start("a")
        for number, reading in enumerate(y):
            answer = nodes.ask("a", {"y": reading, "most": 21 if number > 480 else 1000, "short": 0})
            model.learn_one(reading)
            episodes += answer["episodes"]
            if number == 352:
                assert nodes.stop("a") == 0
                nodes.start("a")
        until(lambda: {(one["id"], one["ended"]) for one in posted} == {(one["id"], one["ended"]) for one in episodes})
    incident = [one for one in episodes if one["kind"] != "expected"]
    assert [(one["raised"], one["ended"] is None) for one in incident] == [(350, True), (350, False)]
    assert min(one["raised"] for one in episodes if one["kind"] == "expected") > 480
    steps = np.cumsum([step["forecast"] for step in answer["forecasts"]])
    assert [(one["steps"], one["forecast"]) for one in answer["sums"]] == [
        (3, pytest.approx(steps[2])),
        (6, pytest.approx(steps[5])),
    ]
    assert steps[5] == pytest.approx(model.forecast().mean.sum())
    assert "secret" not in (tmp_path / "a/node.toml").read_text() + nodes.log("a")
    assert stat.S_IMODE((tmp_path / "a/webhook.url").stat().st_mode) == 0o600
