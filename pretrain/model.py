"""The network in PyTorch, and its loss. forecasting/pretrained/network.py runs the same network in Numba."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flockcast.members.pretrained import memory, network
from flockcast.members.pretrained.memory import SHOWN, UNITS, WIDE
from pretrain.examples import Examples

_LEVELS = torch.tensor(network.LEVELS)
# Takes the factors on the normal gaps to each quantile's distance from the median.
_PLACES, _GAPS = np.arange(len(_LEVELS)), np.arange(len(_LEVELS) - 1)[:, None]
_LADDER = torch.tensor(network.NORMAL_GAPS[:, None] * (1.0 * (_GAPS < _PLACES) - (_GAPS < network.MEDIAN))).float()
# Each level's loss counts as if it were as large as the median's, or the tails would hardly be learnt.
_EMPHASIS = (4 * _LEVELS * (1 - _LEVELS)) ** -0.5


class Forecasts(NamedTuple):
    point: Tensor
    quantiles: Tensor
    state: Tensor  # the LSTM's output and cell after each window


class Model(nn.Module):
    def __init__(self, recurrent: bool = True) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.lstm = nn.LSTM(memory.READING_INPUTS, UNITS, batch_first=True)
        self.cutoff = nn.Linear(memory.CUTOFF_INPUTS + UNITS, WIDE)
        self.anchor = nn.Linear(memory.ANCHOR_INPUTS, WIDE, bias=False)
        self.step = nn.Linear(memory.STEP_INPUTS, WIDE, bias=False)
        self.narrow = nn.Linear(WIDE, memory.NARROW)
        self.outputs = nn.Linear(memory.NARROW, network.SKEW + 1)
        with torch.no_grad():
            self.lstm.bias_ih_l0[UNITS : 2 * UNITS] = torch.linspace(-1, 3, UNITS)  # memories of many lengths
            self.outputs.weight *= 0.1
            self.outputs.bias.zero_()

    def forward(self, batch: Examples, state: Tensor) -> Forecasts:
        """A window in mid-series starts from `state`, another series', so that the LSTM learns to run for ever."""
        remembered = torch.zeros(*batch.places.shape, UNITS)
        if self.recurrent:
            outputs, ends = self.lstm(batch.readings, tuple(state * ~batch.opening[:, None]))
            remembered = outputs.gather(1, batch.places[..., None].expand(-1, -1, UNITS))
            state = torch.stack(ends).detach()
        wide = self.anchor(batch.anchors)
        wide += self.step(batch.steps)
        wide += self.cutoff(torch.cat([batch.cutoffs, remembered], -1))[:, :, None]
        outputs = self.outputs(self.narrow(wide.relu_()).relu())
        factors, coefficients, gaps, width, shift, skew = outputs.split([SHOWN, SHOWN, len(_LADDER), 1, 1, 1], -1)

        weights = batch.anchors[..., :SHOWN].square() * _exp(factors)
        point = (weights * batch.distances).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)
        point = point + network.COEFFICIENT_UNIT * (coefficients * batch.steps[..., :SHOWN]).sum(-1, keepdim=True)
        point = point + network.SHIFT_UNIT * shift
        median = point + network.SHIFT_UNIT * skew * _exp(width)
        return Forecasts(point[..., 0], median + _exp(gaps + width) @ _LADDER, state)

    def layers(self) -> dict[str, np.ndarray]:
        """As the package ships them: a row for each input, and then the bias."""
        lstm = self.lstm
        gates = torch.cat([lstm.weight_ih_l0.T, lstm.weight_hh_l0.T, (lstm.bias_ih_l0 + lstm.bias_hh_l0)[None]])
        layers = {"gates": gates}
        for name in ("cutoff", "anchor", "step", "narrow", "outputs"):
            layer = getattr(self, name)
            bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
            layers[name] = torch.cat([layer.weight.T, bias[None]])
        layers["outputs"] = nn.functional.pad(layers["outputs"], (0, memory.OUTPUTS - self.outputs.out_features))
        if not self.recurrent:
            layers["cutoff"][memory.CUTOFF_INPUTS : -1] = 0
        return {name: layer.detach().numpy() for name, layer in layers.items()}


def _exp(exponent: Tensor) -> Tensor:
    return exponent.clamp(-network.LARGEST_EXPONENT, network.LARGEST_EXPONENT).exp()


def loss(forecasts: Forecasts, batch: Examples) -> Tensor:
    """The pinball loss, and a squared error that turns linear far out, both in units of the forecast's own spread.

    So easy and hard series count alike. The unit is known at the cutoff and held fixed: one taken from the errors that
    followed would discount every surprise, and the bands would come out too narrow.
    """
    present = batch.truth.isfinite()
    truth = batch.truth.nan_to_num()
    quantiles = forecasts.quantiles.detach()
    spread = (quantiles[..., -3] - quantiles[..., 2]) / 3.3 + 0.15
    misses = truth[..., None] - torch.maximum(forecasts.quantiles, torch.minimum(batch.floor, truth)[..., None])
    pinball = (misses * (_LEVELS - (misses < 0).float())) @ _EMPHASIS / len(_LEVELS) / spread
    squared = 4 * torch.sqrt(1 + ((truth - forecasts.point) / spread / 2).square()) - 4
    return ((pinball + 0.3 * squared) * present).sum() / present.sum()
