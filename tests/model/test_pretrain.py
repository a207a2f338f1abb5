"""The making of the weights. The generator needs no PyTorch; the rest is skipped without the extra `pretrain`."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from test_pretrained import Network, gappy

from flockcast.model.driver import ensemble
from flockcast.model.members import pretrained
from flockcast.model.members.pretrained import network
from pretrain import examples, series


def test_the_generator_is_seeded_and_varied():
    def drawn():
        rng = np.random.default_rng(0)
        plans = [series.plan(rng) for _ in range(400)]
        return plans, np.array([series.draw(rng, plan, 120) for plan in plans])

    plans, readings = drawn()
    np.testing.assert_array_equal(readings, drawn()[1])
    assert {len(plan.seasons) for plan in plans} == {0, 1, 2, 3, 4}
    assert np.isfinite(readings[:, 0]).all()
    assert not np.isinf(readings).any()
    gaps, counts, signed = np.isnan(readings).any(1), (readings % 1 == 0).all(1), (readings < 0).any(1)
    assert all(0.03 < kind.mean() < 0.4 for kind in (gaps, counts, signed))


@pytest.fixture
def torch():
    pytest.importorskip("pytorch_optimizer")
    return pytest.importorskip("torch")


def test_the_kernel_runs_the_network_that_was_trained(torch):
    from pretrain.model import Model

    torch.manual_seed(0)
    model = Model()
    model.outputs.weight.data *= 30
    with patch.object(network, "load", lambda name: network.pack(model.layers())):
        ensemble._ensemble.cache_clear()
        site = Network((4, 24), 1)
        ensemble._ensemble.cache_clear()
    site.last(gappy(59))
    made, queue = site.last([55.0])[0], site.queue
    batch = examples.Examples(
        cutoffs=torch.tensor(queue.cutoff_inputs[:1]),
        leads=torch.tensor(queue.lead_inputs[None, :1]),
        steps=torch.tensor(queue.step_inputs[None, :1]),
        distances=torch.tensor(queue.distances[None, :1]),
        truth=None,
        floor=None,
    )
    point, quantiles = model(batch)
    expected = [point.item(), *quantiles.flatten().tolist()]
    assert (made - queue.steps["consensus"][0]) / queue.steps["scale"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_a_resumed_training_equals_an_unbroken_one(torch, tmp_path, monkeypatch):
    from pretrain import training

    monkeypatch.setattr(training, "BATCH", 8)
    monkeypatch.setattr(training, "BATCHES", 6)
    unbroken = training.train(0, 2, tmp_path / "unbroken.pt").layers()

    def draw_once(rng, count):
        monkeypatch.setattr(examples, "draw", interrupt)
        return draw(rng, count)

    def interrupt(rng, count):
        monkeypatch.setattr(examples, "draw", draw)
        raise KeyboardInterrupt

    draw = examples.draw
    monkeypatch.setattr(examples, "draw", draw_once)
    with pytest.raises(KeyboardInterrupt):
        training.train(0, 2, tmp_path / "broken.pt")
    np.testing.assert_equal(training.train(0, 2, tmp_path / "broken.pt").layers(), unbroken)


def test_an_anchor_holds_the_forecasts_near_its_own(torch, tmp_path, monkeypatch):
    from pretrain import model, training

    for name, value in {"BATCH": 32, "BATCHES": 6, "WARM_UP": 1, "ANCHOR": 3.0}.items():
        monkeypatch.setattr(training, name, value)
    shipped = Path(network.__file__).with_name(f"{pretrained.WEIGHTS}.npz")
    batch = examples.Examples(*map(torch.from_numpy, examples.draw(np.random.default_rng(1), 200)))
    np.savez(anchor := tmp_path / "untrained.npz", **model.Model().layers())
    free, held = (training.train(0, 1, tmp_path / f"{bool(own)}.pt", shipped, own) for own in (None, anchor))
    earlier = training.train(0, 0, tmp_path / "none.pt", anchor)(batch)
    assert model.departure(held(batch), earlier) < 0.7 * model.departure(free(batch), earlier)
