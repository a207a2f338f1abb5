"""Trees of format 3, as format 4 has them. Files of formats 1 and 2 come through here too."""

from collections.abc import Callable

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


def _name_bounds_as_flags(*records: Tree | None) -> None:
    for record in filter(None, records):
        record.update(min=record["minimum"], max=record["maximum"])


# By `Storable.kind`. A kind that is not here is stored as it was.
FILES: dict[str, Callable[[Tree], Tree]] = {"Forecaster": forecaster, "Fleet": fleet, "replay": replay}
