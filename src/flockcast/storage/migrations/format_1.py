"""Trees of format 1, as format 2 has them. Each model becomes a site under the spec that format 1 implied."""

import numpy as np

from flockcast.storage.codec import Tree

_TARGET = (
    *("readings", "moves", "gap", "shift", "last", "anchor", "negative", "level", "change", "variance", "recent"),
    *("lagged", "fast", "medium", "slow", "mean", "spread", "surprise", "agreement", "usual", "long_agreement"),
    *("long_usual", "still", "quiet"),
)
_PHASE = "visits", "level", "change", "square", "total"
_COVARIATE = "readings", "value", "change", "variance", "medium", "mean", "spread"
_TALLY = "product", "square", "error", "rows"
_BAND = "forecast", "lower", "upper"
_SUMS = "count", "squares", "absolutes", "covered", "widths", "last_squares", "last_absolutes", "seasonal_squares"
_TAIL = 360  # rows kept to be drawn
_CODE = 8  # columns for a category
_MARKS = 128  # the most nodes that a belief names
_NEVER, _NEVER_ADOPTED = -(2**62), 2**62
_ALONE = {"name": "", "neighbours": (), "chances": (1.0,), "exponent": 1.0}  # the place of a model with no graph
_MINUTE = 60_000_000  # microseconds
_HOUR, _DAY, _WEEK = 60 * _MINUTE, 1_440 * _MINUTE, 10_080 * _MINUTE
_LONGEST_SEASON = 100_000
_OF_AGE = 1e6  # rows, so that the old filters count in full


def forecaster(tree: Tree) -> Tree:
    name = tree["place"]["name"] if tree["place"] else ""
    return {"group": _group({name: tree}), "sites": _shard({name: tree})}


def fleet(tree: Tree) -> Tree:
    if tree["kind"] != "Forecaster":
        return tree
    models = {model["place"]["name"]: model for _, model in tree["nodes"]}
    places = [(node, model["place"]) for node, model in tree["nodes"]]
    return tree | {"nodes": places, "group": _group(models), "shard": _shard(models)}


def replay(tree: Tree) -> Tree:
    sites = tree["sites"]
    models = {name: site["model"] for name, site in sites.items()}
    twins = {name: site["alone"] for name, site in sites.items() if site["alone"]}
    compiled = tree["head"][1]["trainer"] == "ekf"  # which needs no twin
    replayed = {
        "shard": _shard(models),
        "twins": None if compiled else _shard(twins),
        "scores": {name: _scores(site["scores"]) for name, site in sites.items()},
    }
    return {"head": tree["head"], "replay": replayed if sites else None, "outlooks": {}, "alerts": {}}


def node(tree: Tree) -> Tree:
    place = tree["model"]["place"]
    shard = _shard({place["name"]: tree["model"]})
    assert shard, "a node's model had its shape from the start"
    site = {"name": place["name"], "life": place["life"], "model": shard["sites"][place["name"]]}
    return site | {"spec": shard["spec"], "number": tree["rows"], "accepted": tree["rows"]}


FILES = {"Forecaster": forecaster, "Fleet": fleet, "replay": replay, "node": node}


def _shard(models: dict[str, Tree]) -> Tree | None:
    """Forecasters of one shape, by name. None if they have no shape yet."""
    if not models or (first := next(iter(models.values())))["shape"] is None:
        return None
    spec = _spec(_design(first["settings"], **first["shape"]))
    logs = [model["place"]["sharing"]["log"] for model in models.values() if model["shared"]]
    sites = {name: _site(model, spec["design"]) for name, model in models.items()}
    return {"spec": spec, "outputs": first["settings"], "log": logs[0] if logs else None, "sites": sites}


def _group(models: dict[str, Tree]) -> Tree:
    fronts = {name: model["front"] for name, model in models.items()}
    return {
        "settings": next(iter(models.values()))["settings"],
        "covariates": next((front["covariates"] for front in fronts.values() if front["covariates"]), None),
        "held": {name: [(y, x, time) for (y, *x), time in front["held"]] for name, front in fronts.items()},
    }


def _design(settings: Tree, covariates: Tree, calendar: Tree | None) -> Tree:
    known, categories = covariates["known"], covariates["categories"]
    return {name: settings[name] for name in ("horizon", "trainer", "hidden", "seed")} | {
        "seasons": _usual_seasons(calendar) if settings["seasons"] is None else settings["seasons"],
        "covariates": [
            {"name": name, "known": name in known, "width": _CODE if name in categories else 1}
            for name in (*known, *covariates["past"])
        ],
        "calendar": calendar,
        "pretrained": True,
    }


def _usual_seasons(calendar: Tree | None) -> list[int]:
    if calendar is None or calendar["unit"] == "number":
        return []
    step = calendar["step"]
    cycles = {"business": [5], "month": [12]}.get(calendar["unit"], [_MINUTE, _HOUR, _DAY, _WEEK])
    if step % _DAY == 0:
        cycles = [_WEEK, (365 if step == _DAY else 364) * _DAY]
    return [cycle // step for cycle in cycles if cycle % step == 0 and 1 < cycle // step <= _LONGEST_SEASON][-2:]


def _columns(design: Tree) -> dict[str, bool]:
    """Whether each is known ahead."""
    return {f"{own['name']!r}[{n}]": own["known"] for own in design["covariates"] for n in range(own["width"])}


def _spec(design: Tree) -> Tree:
    seasonal = ["wave cosine", "wave sine", "usual change"] if design["seasons"] else []
    names = {
        "inputs": ["change", "height", *seasonal, *_columns(design)],
        "first": _any_step(design, harmonics=5) + _first_step(design),
        "later": _any_step(design, harmonics=3),
    }
    return {"design": design, "revision": 1, "network": None, "stages": {"autoregression": names}}


def _any_step(design: Tree, harmonics: int) -> list[str]:
    names = ["pull", "change 0 ago", "change 1 ago", "fast gap", "medium gap", "slow gap", "height", "unrest"]
    for season in design["seasons"]:
        waves = [
            f"wave {n + 1} {part}" for n in range(min(harmonics, (season - 1) // 2)) for part in ("cosine", "sine")
        ]
        names += [f"season {season}: {name}" for name in ("last change", "usual change", "usual level", *waves)]
    for column, is_known in _columns(design).items():
        coming = ["coming height", "coming square", "coming change"] if is_known else []
        names += [f"{column}: {name}" for name in ("height", "change", "medium gap", *coming)]
    return names


def _first_step(design: Tree) -> list[str]:
    names = ["constant", "change 2 ago", "change 3 ago", "change 4 ago", "change 5 ago"]
    names += ["carried change", "damped change", "change by height", "distance", "signed square height"]
    for season in design["seasons"]:
        own = "last level", "last change before", "usual change before", "last change after", "usual change after"
        names += [f"season {season}: {name}" for name in own]
        if season == design["seasons"][0]:
            names += ["cycle's strength", "surprise", "change by usual unrest"]
            names += ["young change 0 ago", "young change 1 ago", "young usual change"]
            factors = "youth", "change", "height", "medium gap"
            names += [f"{name} by wave {n} {part}" for n in (1, 2) for name in factors for part in ("cosine", "sine")]
    return names + [f"{column}: change 1 ago" for column in _columns(design)]


def _site(model: Tree, design: Tree) -> Tree:
    """A lane was the first step's learner or the later steps', inside its protocol if the model shared."""
    lanes, shares, is_kalman = model["lanes"], model["shared"], design["trainer"]["type"] == "ekf"
    owns = [lane["own"] if shares else lane for lane in lanes]
    beliefs = [lane if "marks" in lane else None for lane in lanes]
    held = [lane for lane in beliefs if lane]
    own = _filters([owns[0] if is_kalman else None, *owns[1:]])
    shared = _filters([lane and lane["shared"] for lane in beliefs])
    since = max((lane["since"] for lane in held), default=_NEVER_ADOPTED)
    return {
        "arrays": {
            "past": _past(model["front"]["series"]),
            "learnt": {"filters": own, "tallies": _tallies(design["horizon"], beliefs)},
            "shared": {
                "filters": shared,
                "log": {"ticks": np.zeros((1, len(held)))},
                "since": np.array([since]),
                "ages": np.array([_OF_AGE]),
            },
        },
        "learner": {} if is_kalman else owns[0],
        "place": model["place"] or _ALONE,
        "beliefs": {"marks": _marks(held), "round": held[0]["round"]} if held else None,
        "protocol": lanes[0] if shares and not is_kalman else None,
    }


def _past(series: Tree) -> Tree:
    def fields(array: np.ndarray, names: tuple[str, ...]) -> Tree:
        return {name: array[None, ..., number] for number, name in enumerate(names)}

    target, tick = fields(series["target"][:, 0], _TARGET), series["tick"]
    shift = target["shift"][:, tick % len(series["target"])]
    seen = target["last"][target["readings"] > 0]
    now = {name: values[0, tick % values.shape[1]] for name, values in target.items()}
    reach = 4 * np.sqrt(now["spread"])  # format 1 kept no range of the readings, so take a wide one
    low, high = min(seen, default=0.0) - reach, max(seen, default=0.0) + reach
    return {
        "progress": {
            "started": np.array([int(series["started"])]),
            "tick": np.array([tick]),
            "heard": tick + shift.astype(int),
        },
        "clock": {"local": shift, "shift": shift},
        "watch": {
            "low": np.array([low]),
            "high": np.array([high]),
            "longest_still": target["still"].max(axis=1),
            "longest_absent": target["gap"].max(axis=1),
        },
        "rings": {
            "target": target,
            "phases": fields(series["phases"], _PHASE),
            "covariates": fields(series["covariates"], _COVARIATE),
            "variances": series["variances"][None],
        },
    }


def _filters(lanes: list[Tree | None]) -> Tree:
    nothing = {"weights": np.empty((0, 0)), "covariance": np.empty((0, 0))}
    return {
        name: {key: value[None] for key, value in (lane or nothing).items()}
        for name, lane in zip(("first", "later"), [*lanes, None], strict=False)
    }


def _tallies(horizon: int, beliefs: list[Tree | None]) -> Tree:
    """All the weight is at first on the filters, with the shared ones' share as before."""
    rows, share = np.zeros((2, 1, horizon))
    for lane, steps in zip(beliefs, (slice(1), slice(1, None)), strict=False):
        if lane:
            old = dict(zip(_TALLY, lane["trust"].T, strict=True))
            guess = 0.5 + 0.5 / (1 + old["rows"] / 300)
            share[0, steps] = ((old["product"] + 10 * guess) / (old["square"] + 10)).clip(0, 1)
            rows[0, steps] = _OF_AGE
    own = {"share": np.ones_like(share), "rows": np.full_like(rows, _OF_AGE)}
    return {"own": own, "shared": {"share": share, "rows": rows}}


def _marks(lanes: list[Tree]) -> tuple[dict[str, list[int]], int]:
    """Each lane had marks of its own. Where they differ the later one holds, so that no row is counted twice.

    A mark begins with its time.
    """
    marks: dict[str, list[int]] = {}
    floor = _NEVER
    for by_node, lane_floor in (lane["marks"] for lane in lanes):
        floor = max(floor, lane_floor)
        for name, mark in by_node.items():
            marks[name] = max(marks.get(name, mark), mark, key=lambda mark: mark[0])
    crowded_out = list(marks)[:-_MARKS]
    floor = max([floor, *(marks.pop(name)[0] for name in crowded_out)])
    return marks, floor


def _scores(old: Tree) -> Tree:
    """Format 1 kept its latest rows last. Now they go round in rings."""
    rows, horizon = old["rows"], old["sums"].shape[1]

    def ring(values: np.ndarray) -> np.ndarray:
        return np.roll(values, rows, axis=0)[None]

    def band(columns: np.ndarray) -> Tree:
        return {name: columns[..., number] for number, name in enumerate(_BAND)}

    tail = ring(old["tail"][-_TAIL:])
    issued = np.concatenate([ring(old["issued"][-step:, :3, step - 1]) for step in range(1, horizon + 1)], axis=1)
    return {
        "rows": np.array([rows]),
        "sums": dict(zip(_SUMS, old["sums"][:, None], strict=False)),
        "alone": {"forecast": old["issued"][-1, 3, :1], "squares": old["alone"][:1], "lone_squares": old["alone"][1:]},
        "curve": {"squares": old["curve"][:1], "last_squares": old["curve"][1:]},
        "tail": {"actual": tail[..., 0], "near": band(tail[..., 1:4]), "far": band(tail[..., 4:])},
        "readings": ring(old["readings"]),
        "issued": band(issued),
    }
