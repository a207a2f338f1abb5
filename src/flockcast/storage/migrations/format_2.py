"""A site's arrays of format 2, as format 3 has them.

Format 2 learnt each step by itself, and mixed four forecasts in a chain of pairs.
"""

from typing import Any

import numpy as np

from flockcast.storage.codec import Tree

# Each pair's first guess at its share: when young, when old, the rows half-way, and its worth in rows.
_GUESSES = {"effects": (0.0, 0.9, 100.0, 2.0), "own": (0.8, 0.8, 100.0, 10.0), "borrowed": (0.9, 0.9, 100.0, 2.0)}
_SHARED = (0.1, 0.65, 8.0, 15.0), (0.45, 0.25, 300.0, 6.0)  # at the first step, and at later ones
_OWN_WITHOUT_NETWORK = 1.0, 1.0, 100.0, 20.0
_SHARED_WITHOUT_NETWORK = 1.0, 0.5, 300.0, 10.0
_HEAD_START = 2.0  # telling labels behind the chain's weights. They make a new member look faultless, so they are few
_FEATURES = {"voice": "members", "effect": "member effects"}


_NO_FILTERS = {"weights": np.empty((1, 0))}
NOTHING_SHARED = {  # a gateway's snapshots kept none of it
    "filters": {"first": _NO_FILTERS, "later": _NO_FILTERS},
    "log": {"ticks": np.empty((1, 0))},
}


def spec(tree: Tree) -> Tree:
    """It named the weights of two members, at its top."""
    stages = {"autoregression": {name: tree[name] for name in ("inputs", "first", "later")}}
    return tree | {"stages": stages | ({"effects": {"terms": tree["effects"]}} if tree["effects"] else {})}


def site(tree: Tree, spec: Tree) -> tuple[Tree, Tree]:
    past, learnt, shared, design = tree["past"], tree["learnt"], tree["shared"], spec["design"]
    tick, steps = int(past["progress"]["tick"][0]), _band_middles(design["horizon"])
    rings = past["rings"]
    target = {"last_level" if name == "anchor" else name: ring for name, ring in rings["target"].items()}
    now = _at(target, tick)
    columns, stack = _stack(learnt.get("tallies", {}), spec, steps, len(shared["log"]["ticks"][0]) > 0)

    stages: dict[str, tuple[Tree, Tree, Tree]] = {
        "intake": (_intake(past, design, tick), {}, {name: shared[name] for name in shared.keys() & {"since", "ages"}}),
        "autoregression": (
            rings | {"target": target, "trail": target, "variances": rings["variances"][:, None, steps]},
            _filters(learnt["filters"], steps),
            {"filters": _filters(shared["filters"], steps)},
        ),
        "stack": ({}, stack, {}),
    }
    if calibration := learnt.get("calibration"):
        sizes = {name: values[:, steps] for name, values in calibration["sizes"].items()}
        stages["calibration"] = (
            {},
            {"quantiles": calibration | {"sizes": sizes, "nudges": calibration["nudges"][:, steps]}},
            {},
        )
    if "effects" in spec["stages"]:
        own = learnt["effects"] | {"events": _events(learnt["spikes"])}
        stages["effects"] = past["effects"], own, {"pool": shared.get("effects")}
    for name, old in (("pretrained", "direct"), ("effects and pretrained", "remainder")):
        if spec["network"] and name in columns:
            stages[name] = {"memory": _memory(past[old], design), "clock": past["progress"]["heard"]}, {}, {}
    for name, field in (("last value", "last"), ("last remainder", "remainder")):
        if not design["pretrained"] and field in target:
            last = {"value": target[field], "gap": target["gap"], "readings": target["readings"]}
            changes = {"square": rings["variances"][:, steps], "count": np.tile(now["moves"], (1, len(steps)))}
            stages[name] = {"last": last, "changes": changes}, {}, {}

    features = {
        kind: tuple(_FEATURES.get(n, n) for n in names) for kind, names in spec["stages"]["autoregression"].items()
    }
    names = spec["stages"] | {"autoregression": features, "stack": {"columns": columns}}
    parts = {
        part: {name: own[n] for name, own in stages.items()} for n, part in enumerate(("past", "learnt", "shared"))
    }
    return parts, spec | {"stages": names}


def signals(tree: Tree) -> Tree:
    """What a site has learnt of its neighbours' signals."""
    steps = _band_middles(tree["features"].shape[1])
    return tree | {
        new: {name: values[:, steps] for name, values in tree[old].items()}
        for old, new in (("heads", "filters"), ("units", "units"))
    }


def _band_middles(horizon: int) -> np.ndarray:
    """From 0: the step that stands for each of format 3's bands, which are 1, 2, 3-4, 5-7, 8-12 and so on."""
    middles, first = [], 1
    while first <= horizon:
        last = min(first if first < 3 else first * 3 // 2, horizon)
        middles.append((first + last) // 2 - 1)
        first = last + 1
    return np.array(middles)


def _at(rings: Tree, tick: int | np.ndarray) -> Tree:
    return {name: ring[:, tick % ring.shape[1]] for name, ring in rings.items()}


def _intake(past: Tree, design: Tree, tick: int) -> Tree:
    rings, target = past["rings"], past["rings"]["target"]
    now = _at(target, tick)
    watch = {name: now[name] for name in now.keys() & {"readings", "last", "change", "gap", "moves", "variance"}}
    watch |= {name: now[name] for name in now.keys() & {"negative", "zeros", "quiet"}}
    first = np.array([tick - int(now["readings"][0] + now["gap"][0]) + 1])
    found = {
        "progress": past["progress"] | {"first": first},
        "watch": past["watch"] | watch,
        "clock": past["clock"],
        "covariates": _at(rings["covariates"], tick),
        "history": np.where((target["readings"] > 0) & (target["gap"] == 0), target["last"], np.nan),
    }
    if design["seasons"]:  # by the phase of the site's clock
        season = design["seasons"][0]
        ticks = tick - (tick + int(now["shift"][0]) - np.arange(season)) % season
        found["usual"] = {name: values[..., 0] for name, values in _at(rings["phases"], ticks).items()}
    return found


def _filters(tree: Tree, steps: np.ndarray) -> Tree:
    """Each band takes the filter of its middle step. A model with no later steps, or that shared none, has none."""
    later = tree["later"]
    if later["weights"].shape[1]:
        later = {name: later[name][:, steps[1:] - 1] for name in ("weights", "covariance", "noise")}
    return {"first": tree["first"], "later": later}


def _stack(tallies: Tree, spec: Tree, steps: np.ndarray, shares: bool) -> tuple[tuple[str, ...], Tree]:
    """The chain's weights, and a Gram matrix whose best weights they are. The last slot is without shared members."""
    networked, slots = spec["design"]["pretrained"], np.append(steps, 0)
    shared = np.where(slots[:, None] == 0, _SHARED[0] if networked else _SHARED_WITHOUT_NETWORK, _SHARED[1]).T
    chain: dict[str, tuple[str, Any]] = {"pretrained" if networked else "last value": ("own", None)}
    if "effects" in spec["stages"]:
        chain["effects and pretrained" if networked else "last remainder"] = "effects", _GUESSES["effects"]
    chain["autoregression"] = "own", _GUESSES["own"] if networked else _OWN_WITHOUT_NETWORK
    if shares:
        chain["shared autoregression"] = "shared", shared

    weights, labels = np.zeros((2, len(slots), len(chain)))
    for column, (name, guesses) in enumerate(chain.values()):
        tally = {field: values[0, slots] for field, values in tallies[name].items()}
        share = tally.get("share", np.ones(len(slots)))  # format 1 gives its shares outright
        if guesses is None:
            share = np.ones(len(slots))
        elif "share" not in tally:
            young, old, half_way, worth = guesses
            guess = old + (young - old) / (1 + tally["rows"] / half_way)
            share = ((tally["product"] + worth * guess) / (tally["square"] + worth)).clip(0, 1)
        labels[:, column] = tally["rows"]
        if name == "shared":
            labels[-1, column] = 0
        share = share * ((labels[:, column] > 0) | (column == 0))
        weights *= 1 - share[:, None]
        weights[:, column] = share * (labels[:, 0] > 0)
    away = np.eye(len(chain)) - weights[:, :, None]
    gram = np.minimum(labels[:, :1, None], _HEAD_START) * away.mT @ away
    square = tallies["own"].get("error", np.zeros((1, spec["design"]["horizon"])))[:, slots]
    count = labels[None, :, 0] * (square > 0)
    return tuple(chain), {
        "weights": weights[None],
        "labels": labels[None],
        "gram": gram[None],
        "squares": square[..., None].repeat(len(chain), -1),
        "square": square,
        "errors": count,
    }


def _events(table: Tree) -> Tree:
    """The days of the month came first, and then those of the year. It kept no error as a share."""
    table = table | {"shares": np.zeros_like(table["errors"])}
    parts = {"month": slice(31), "year": slice(31, None)}
    return {part: {name: values[:, cells] for name, values in table.items()} for part, cells in parts.items()}


def _memory(tree: Tree, design: Tree) -> Tree:
    """It kept no running quantiles, so they start from its averages."""
    series = tree["series"]
    levels, deviation = series["levels"][0], float(np.sqrt(series["variance"][0]))
    around = (levels[3] + deviation * np.array([-1, 1, -2, 2])).clip(series["lowest"][0], series["highest"][0])
    marks = np.array([[levels[3], levels[2], levels[4], *around, 0.0]])
    series = series | {"marks": marks, "scatter": np.array([0.7 * deviation])}
    return tree | {"series": series, "seasons": np.array([design["seasons"]], np.int64)}
