"""Time-averaged cumulative squared error, as the paper draws it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from flockcast.paper.experiments import NAMES

_STYLES = {
    "naive": ("black", ":"),
    "control": ("C0", "--"),
    "dpf": ("C0", "-"),
    "pf": ("C2", "-"),
    "sgd": ("C3", "-"),
    "ekf": ("C1", "-"),
    "ekf_small": ("C1", "--"),
}


def draw(path: Path, title: str, panels: Mapping[str, Mapping[str, np.ndarray]], logarithmic: bool) -> None:
    """Each panel has, for each method, squared errors shaped (seeds, samples)."""
    figure = Figure(figsize=(5.2 * len(panels), 4.8), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True)
    for axes, (name, errors) in zip(all_axes, panels.items(), strict=True):
        for method, label in NAMES.items():
            samples, (colour, line) = np.arange(1, errors[method].shape[1] + 1), _STYLES[method]
            low, middle, high = np.quantile(errors[method].cumsum(axis=1) / samples, [0.1, 0.5, 0.9], axis=0)
            axes.plot(samples[9:], middle[9:], color=colour, linestyle=line, label=label)
            axes.fill_between(samples[9:], low[9:], high[9:], color=colour, alpha=0.12, linewidth=0)
        axes.set(title=name, xlabel="samples at a node", yscale="log" if logarithmic else "linear")
        axes.grid(alpha=0.25)
    all_axes[0].set_ylabel("mean squared error so far")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(NAMES), frameon=False)
    figure.suptitle(f"{title} (median over seeds, shaded from the 10th to the 90th percentile)")
    figure.savefig(path, dpi=110)
