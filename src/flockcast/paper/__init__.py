"""`flockcast paper`: the paper's experiments, run again."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flockcast.errors import whole
from flockcast.paper import data, figures
from flockcast.paper.experiments import NAMES, Setup, growth, squared_errors

_EXCHANGE = Setup(particles=80, state_noise=0.0004, rate=0.1, carry=True, deal=False)
_SENTENCES = Setup(particles=50, state_noise=0.025**2, rate=0.055, carry=False, deal=True)
_PANELS = {  # by key in results.json: the title, and the set-up
    "exchange": ("state carried", _EXCHANGE),
    "exchange_reset": ("state reset", replace(_EXCHANGE, carry=False)),
    "sentences": ("state reset", _SENTENCES),
    "sentences_carried": ("state carried", replace(_SENTENCES, carry=True)),
    "sentences_wider_noise": ("state reset, observation variance 0.15", replace(_SENTENCES, observation_noise=0.15)),
}


def reproduce(folder: Path, out: Path, seeds: int) -> dict[str, Any]:
    whole("--seeds", seeds, 1, 1000)
    data.check(folder)
    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {"seeds": seeds, "names": NAMES, "spread": {}, "first_fifth": {}, "last_fifth": {}}
    for number, task, title, stream in (
        (2, "exchange", "Hong Kong dollars per US dollar", data.exchange(folder)),
        (3, "sentences", "the sentiment of sentences", data.sentences(folder)),
    ):
        panels = {}
        for key, (name, setup) in _PANELS.items():
            if key.startswith(task):
                runs = [squared_errors(stream, setup, seed) for seed in range(seeds)]
                panels[name] = errors = {method: np.array([run[method] for run in runs]) for method in NAMES}
                fifth = errors["naive"].shape[1] // 5
                results[key] = {method: float(values.mean()) for method, values in errors.items()}
                results["spread"][key] = {method: float(values.mean(axis=1).std()) for method, values in errors.items()}
                for part, samples in (("first_fifth", slice(fifth)), ("last_fifth", slice(-fifth, None))):
                    results[part][key] = {method: float(values[:, samples].mean()) for method, values in errors.items()}
        figures.draw(out / f"figure{number}.png", f"Figure {number}: {title}", panels, logarithmic=task == "exchange")
    results["growth"] = growth()
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    return results
