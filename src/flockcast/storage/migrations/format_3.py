"""Trees of format 3, as format 4 has them. Files of formats 1 and 2 come through here too."""

from collections.abc import Callable

import numpy as np

from flockcast.storage.codec import Tree


def site(arrays: Tree, spec: Tree) -> tuple[Tree, Tree]:
    """One site's arrays, by part and then by stage, and the spec that names them. `Stage.carry` does the rest."""
    return arrays, spec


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
    return tree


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
