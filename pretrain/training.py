"""The training loop. Each round has its own seed and ends in a checkpoint."""

import time
from pathlib import Path

import numpy as np
import torch
from pytorch_optimizer import SOAP

from pretrain import examples
from pretrain.model import Forecasts, Model, departure, loss

SEED, ROUNDS = 0, 400
BATCH = 1024  # cutoffs
BATCHES, PASSES = 50, 3  # a round draws so many batches, and learns from each so many times
RATE, FURTHER_RATE = 4e-3, 1.5e-3
WARM_UP, DECAY = 100, 0.8  # the rate rises for so many steps, and falls to zero over this share of all
ANCHOR = 0.04  # the weight in the loss of a departure from the anchor


def train(seed: int, rounds: int, checkpoint: Path, start: Path | None = None, anchor: Path | None = None) -> Model:
    """From random weights, or more gently from those in the file `start`.

    New kinds of series crowd out a small network's skill on the old. To keep that, give earlier weights as an `anchor`.
    """
    torch.set_num_threads(1)  # more would change the order of sums, and so the weights
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    model, rate = _model(start), FURTHER_RATE if start else RATE
    earlier = anchor and _model(anchor).requires_grad_(False)
    optimiser = SOAP(model.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.02, precondition_frequency=25)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["done"]

    steps = rounds * BATCHES * PASSES
    for number in range(done, rounds):
        rng = np.random.default_rng([seed, number])
        drawn = [torch.from_numpy(field) for field in examples.draw(rng, BATCHES * BATCH)]
        order = np.concatenate([rng.permutation(BATCHES * BATCH) for _ in range(PASSES)]).reshape(-1, BATCH)
        for step, cutoffs in enumerate(torch.from_numpy(order), number * len(order)):
            batch = examples.Examples(*(field.index_select(0, cutoffs) for field in drawn))
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / WARM_UP, 1, (steps - step) / (DECAY * steps))
            optimiser.zero_grad()
            forecasts: Forecasts = model(batch)
            penalty = ANCHOR * departure(forecasts, earlier(batch)) if earlier else 0.0
            (loss(forecasts, batch) + penalty).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.15, error_if_nonfinite=True)
            optimiser.step()
        saved = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "done": number + 1}
        torch.save(saved, checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)
        print(f"round {number + 1} of {rounds}, {time.process_time():.0f} s of CPU", flush=True)
    return model


def _model(weights: Path | None) -> Model:
    model = Model()
    if weights:
        model.start_from(dict(np.load(weights, allow_pickle=False)))
    return model
