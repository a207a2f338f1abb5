"""The network in PyTorch, and its loss. members/pretrained/network.py runs the same network in Numba."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flockcast.kernels.exponential import LARGEST_EXPONENT
from flockcast.model.members.pretrained import memory, network
from flockcast.model.members.pretrained.memory import MARKS, SHOWN
from flockcast.model.members.pretrained.network import NARROW, WIDE
from pretrain.examples import Examples

_LEVELS = torch.tensor(network.LEVELS).float()
# Takes the factors on the normal gaps to each quantile's distance from the median.
_PLACES, _GAPS = np.arange(len(_LEVELS)), np.arange(len(_LEVELS) - 1)[:, None]
_LADDER = torch.tensor(network.NORMAL_GAPS[:, None] * (1.0 * (_GAPS < _PLACES) - (_GAPS < network.MEDIAN))).float()
# Each level's loss counts as if it were as large as the median's, or the tails would hardly be learnt.
_EMPHASIS = (4 * _LEVELS * (1 - _LEVELS)) ** -0.5


class Forecasts(NamedTuple):
    point: Tensor
    quantiles: Tensor


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cutoff = nn.Linear(memory.CUTOFF_INPUTS, WIDE)
        self.lead = nn.Linear(memory.LEAD_INPUTS, WIDE, bias=False)
        self.step = nn.Linear(memory.STEP_INPUTS, WIDE, bias=False)
        self.narrow = nn.Linear(WIDE, NARROW)
        self.outputs = nn.Linear(NARROW, network.LEANS + MARKS)
        with torch.no_grad():
            self.outputs.weight *= 0.1
            self.outputs.bias.zero_()

    def forward(self, batch: Examples) -> Forecasts:
        wide = self.lead(batch.leads)
        wide += self.step(batch.steps)
        wide += self.cutoff(batch.cutoffs)[:, None]
        outputs = self.outputs(self.narrow(wide.relu_()).relu())
        sizes = [SHOWN, SHOWN, len(_LADDER), 1, 1, 1, MARKS]
        factors, coefficients, gaps, width, shift, skew, leans = outputs.split(sizes, -1)

        weights = batch.leads[..., :SHOWN].square() * _exp(factors)
        point = (weights * batch.distances).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)
        point = point + network.COEFFICIENT_UNIT * (coefficients * batch.steps[..., :SHOWN]).sum(-1, keepdim=True)
        point = point + network.SHIFT_UNIT * shift
        median = point + network.SHIFT_UNIT * skew * _exp(width)
        median = median + network.COEFFICIENT_UNIT * (leans * batch.steps[..., -MARKS:]).sum(-1, keepdim=True)
        return Forecasts(point[..., 0], median + _exp(gaps + width) @ _LADDER)

    def start_from(self, layers: dict[str, np.ndarray]) -> None:
        """Take what `layers` gave. If that knew fewer plain guesses or inputs, the new ones start with no weight."""
        shown = len(layers["step"]) - 1 - memory.CONTEXT - MARKS
        added, place = SHOWN - shown, memory.PLAIN - (SHOWN - shown)
        for name, layer in self.named_children():
            matrix, places = layers[name], [place] * added
            if name == "outputs":
                matrix = np.insert(matrix, places + [shown + place] * added, 0, axis=1)[:, : layer.out_features]
            elif name != "narrow":
                matrix = np.insert(matrix, places + [shown + place] * added * (name == "lead"), 0, axis=0)
            weights = np.pad(matrix[:-1], ((0, layer.in_features + 1 - len(matrix)), (0, 0)))
            layer.weight.data = torch.tensor(weights.T.copy())
            if layer.bias is not None:
                layer.bias.data = torch.tensor(matrix[-1])

    def layers(self) -> dict[str, np.ndarray]:
        """As the package ships them: a row for each input, and then the bias."""
        layers = {}
        for name, layer in self.named_children():
            bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
            layers[name] = torch.cat([layer.weight.T, bias[None]])
        layers["outputs"] = nn.functional.pad(layers["outputs"], (0, network.OUTPUTS - self.outputs.out_features))
        return {name: layer.detach().numpy() for name, layer in layers.items()}


def _exp(exponent: Tensor) -> Tensor:
    return exponent.clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp()


def loss(forecasts: Forecasts, batch: Examples) -> Tensor:
    """The pinball loss, and a squared error that turns linear far out, both in units of the forecast's own spread.

    So easy and hard series count alike. The unit is known at the cutoff and held fixed: one taken from the errors that
    followed would discount every surprise, and the bands would come out too narrow.
    """
    present = batch.truth.isfinite()
    truth = batch.truth.nan_to_num()
    spread = _spread(forecasts)
    misses = truth[..., None] - torch.maximum(forecasts.quantiles, torch.minimum(batch.floor, truth)[..., None])
    pinball = (misses * (_LEVELS - (misses < 0).float())) @ _EMPHASIS / len(_LEVELS) / spread
    squared = 4 * torch.sqrt(1 + ((truth - forecasts.point) / spread / 2).square()) - 4
    return ((pinball + 0.3 * squared) * present).sum() / present.sum()


def departure(forecasts: Forecasts, earlier: Forecasts) -> Tensor:
    """From an earlier network's forecasts. It is an absolute distance, so only a clear gain is worth any."""
    quantiles = (forecasts.quantiles - earlier.quantiles).abs().mean(-1)
    return (((forecasts.point - earlier.point).abs() + quantiles) / _spread(earlier).maximum(_spread(forecasts))).mean()


def _spread(forecasts: Forecasts) -> Tensor:
    quantiles = forecasts.quantiles.detach()
    return (quantiles[..., -3] - quantiles[..., 2]) / 3.3 + 0.15
