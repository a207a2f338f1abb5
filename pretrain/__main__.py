"""Train the network, and write its weights. Stop it at any time: the same command goes on, to the same result."""

import argparse
from pathlib import Path

import numpy as np

from flockcast.model.members import pretrained
from pretrain.training import ROUNDS, SEED, train


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pretrain", description=__doc__)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--start", type=Path, help="weights to go on from")
    parser.add_argument("--anchor", type=Path, help="weights whose forecasts it leaves only for a clear gain")
    parser.add_argument("--checkpoints", type=Path, default=Path("out/pretrain"))
    parser.add_argument("--out", type=Path, default=Path(pretrained.__file__).with_name(f"{pretrained.WEIGHTS}.npz"))
    given = parser.parse_args()
    given.checkpoints.mkdir(parents=True, exist_ok=True)
    checkpoint = given.checkpoints / f"seed{given.seed}-rounds{given.rounds}.pt"
    np.savez(given.out, **train(given.seed, given.rounds, checkpoint, given.start, given.anchor).layers())


if __name__ == "__main__":
    main()
