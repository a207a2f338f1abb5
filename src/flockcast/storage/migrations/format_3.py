"""Trees of format 3, as format 4 has them. Files of formats 1 and 2 come through here too."""

from collections.abc import Callable

import numpy as np

from flockcast.storage.codec import Tree

_NETWORKS = {"pretrained", "effects and pretrained", "pretrained by period", "lags and pretrained"}


def site(arrays: Tree, spec: Tree) -> tuple[Tree, Tree]:
    """One site's arrays, by part and then by stage, and the spec that names them. `Stage.carry` does the rest."""
    past, learnt, shared = dict(arrays["past"]), dict(arrays["learnt"]), arrays.get("shared", {})
    for name in past.keys() & _NETWORKS:
        past[name] = past[name] | {"memory": _with_distances(_with_guesses_of_growth(past[name]["memory"]))}
    past["autoregression"] = past["autoregression"] | _in_two_rings(past["autoregression"]["phases"])
    past["intake"] = past["intake"] | {"watch": past["intake"]["watch"] | _from_history(past["intake"]["history"])}
    if effects := learnt.get("effects"):  # the events were theirs
        units = effects["units"]
        usual = {"readings": units["readings"], "mean": units["mean"], "square": units["noise"] ** 2}
        past["events"], learnt["events"] = {}, {"usual": usual, "events": _with_smaller_cells(effects["events"])}
    migrated = {"past": past, "learnt": learnt}
    filters, progress = shared.get("autoregression", {}).get("filters"), shared.get("intake", {})
    if filters and any(step["weights"].size for step in filters.values()):
        flocks = {new: progress[old] for new, old in (("since", "since"), ("rows", "ages")) if old in progress}
        migrated["common"] = {"intake": {"flocks": flocks}, "autoregression": filters}
    return migrated, spec


def _with_guesses_of_growth(memory: Tree) -> Tree:
    """They follow the twelve plain guesses, and start with the record of the first of those, the last value."""
    series = memory["series"]
    changes = {
        "changes": 1.0 * series["steps"],
        "drift": series["trends"][:, -1],
        "scatter": 0.8 * series["motion"] ** 0.5,
    }
    return (
        memory
        | {"growth": changes}
        | {
            name: np.concatenate([part[..., :12], part[..., :1].repeat(4, -1), part[..., 12:]], axis=-1)
            for name, part in memory.items()
            if name in ("skills", "pending")
        }
    )


def _with_distances(memory: Tree) -> Tree:
    """The guesses that awaited their readings were kept whole, with their consensus last."""
    consensus = memory["pending"][..., -1]
    distances = np.nan_to_num(memory["pending"][..., :-1] - consensus[..., None])
    unit = np.abs(distances).max(axis=-1)
    distances = (distances / np.where(unit, unit, 1)[..., None]).astype(np.float32)
    return memory | {"agreed": {"consensus": consensus, "unit": unit}, "distances": distances}


def _in_two_rings(phases: Tree) -> Tree:
    return {
        "phases": {name: values[..., -1:] for name, values in phases.items()},
        "shorter_phases": {name: values[..., :-1] for name, values in phases.items()},
    }


def _with_smaller_cells(events: Tree) -> Tree:
    """Each had a scale for every visit, and more digits."""
    smaller = {}
    for name in events.keys() & {"month", "year", "holidays"}:
        cells = events[name]
        visited = np.arange(cells["scales"].shape[-1]) < cells["count"][..., None]
        smaller[name] = {
            "scale": (cells["scales"] * visited).sum(axis=-1) / cells["count"].clip(1),
            "errors": cells["errors"],
            "shares": cells["shares"].astype(np.float32),
            "ticks": cells["ticks"].astype(np.int32),
            "count": cells["count"].astype(np.int32),
        }
    return dict(events) | smaller


def _from_history(history: np.ndarray) -> Tree:
    readings = history[np.isfinite(history)]
    moves = np.abs(np.diff(readings, prepend=readings[:1]))
    found = {
        "whole": (readings == readings.round()).all(),
        "surprise": moves @ moves / max(len(moves), 1),
        "longest_move": moves.max(initial=0.0),
    }
    return {name: np.array([value], float) for name, value in found.items()}


def forecaster(tree: Tree) -> Tree:
    _name_bounds_as_flags(tree["group"]["settings"], tree["sites"] and tree["sites"]["outputs"])
    return tree


def fleet(tree: Tree) -> Tree:
    if tree["kind"] == "Forecaster":
        _name_bounds_as_flags(tree["group"]["settings"], tree["shard"] and tree["shard"]["outputs"])
    return tree


def replay(tree: Tree) -> Tree:
    if replayed := tree["replay"]:
        _name_bounds_as_flags(*(sites["outputs"] for sites in (replayed["shard"], replayed["twins"]) if sites))
    layout, options, calendar, compare, clock, saves = tree["head"]
    standing = {name: value for name, _, value in (layout.get("memory") or {}).get("readings", ())}  # under --fill last
    if layout.get("fill") not in (None, "last") and replayed:
        standing = dict.fromkeys(replayed["shard"]["sites"], float(layout["fill"]))
    issued = layout["known"] if layout.get("issued") else ()
    head = {"head": (layout, options, calendar, compare, saves), "clock": clock, "issued": issued}
    return tree | head | {"recent": None, "standing": standing, "backups": {}, "closures": {}, "first_ticks": {}}


def regression(tree: Tree) -> Tree:
    """Each sequence had its fold, its last moment that was learnt, and the rows that its next window needs."""
    keys, moments, inputs = [], [np.empty(0)], [np.empty((0, tree["design"]["width"]))]
    for site_name, own in tree["sites"].items():
        own.update(folds={}, learnt_through={})
        for name, (fold, learnt, times, rows) in own["sequences"].items():
            if fold is not None:
                own["folds"][name], own["learnt_through"][name] = fold, learnt
            if len(times):
                keys += [(site_name, name)] * len(times)
                moments.append(times)
                inputs.append(rows)
    moment, unknown = np.concatenate(moments), np.full((len(keys), 3), np.nan)  # a row's label, learnt and place
    rows = {
        "site": [site_name for site_name, _ in keys],
        "sequence": [name for _, name in keys],
        "moment": moment if (moment % 1).any() else moment.astype(np.int64),
        "values": np.column_stack([unknown, np.concatenate(inputs)]),
    }
    return tree | {"rows": rows, "predictions": None, "files": {}, "is_upgraded": True, "saves": 0}


def _name_bounds_as_flags(*records: Tree | None) -> None:
    for record in filter(None, records):
        record.update(min=record["minimum"], max=record["maximum"])


# By `Storable.kind`. A kind that is not here is stored as it was.
FILES: dict[str, Callable[[Tree], Tree]] = {
    "Forecaster": forecaster,
    "Fleet": fleet,
    "replay": replay,
    "Regression": regression,
}
