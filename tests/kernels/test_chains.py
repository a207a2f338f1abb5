"""Compiled code calls a chain's steps as Python would."""

import numba
import numpy as np
import pandas as pd
import pytest

import flockcast
from flockcast.kernels import chains
from flockcast.kernels.bundles import Bundle


@numba.njit
def count_down(args):
    args.left[0] -= 1
    return args.left[0] > 0


@numba.njit
def add(args):
    args.total[0] += args.left[0]


@numba.njit
def halve(args):
    if args.total[0] > args.most:
        raise OverflowError("too much")
    args.total[0] /= 2


def chain(rounds, most=np.inf, python=()):
    left, total = np.array([rounds]), np.zeros(1)
    first, second = Bundle(left=left, total=total), Bundle(most=most, total=total)
    return chains.Chain([first.bound(count_down), first.bound(add), *python, second.bound(halve)]), total


@pytest.mark.parametrize("rounds", [1, 2, chains.ROUNDS, chains.ROUNDS + 1, 100])
def test_each_round_has_every_step_in_order(rounds):
    expected, seen = 0.0, []
    for left in reversed(range(rounds)):
        expected = (expected + left) / 2
    for python in (), [lambda: seen.append(1)]:
        steps, total = chain(rounds, python=python)
        steps.run()
        assert total[0] == expected
    assert len(seen) == rounds


def test_what_a_kernel_raises_reaches_python():
    steps, total = chain(10, most=12.0)
    with pytest.raises(OverflowError, match="too much"):
        steps.run()
    assert total[0] == 9 / 2 + 8


def test_the_usual_models_rows_need_no_python_between_its_stages(monkeypatch):
    monkeypatch.delattr(chains.Chain, "_round_in_python")
    table = pd.DataFrame({"site": np.repeat(["a", "b"], 30), "y": np.arange(60.0)})
    assert len(flockcast.run(table).forecasts) == 60
