"""Trees of format 3, as format 4 has them. Files of formats 1 and 2 come through here too."""

from collections.abc import Callable

from flockcast.storage.codec import Tree

# By `Storable.kind`. A kind that is not here is stored as it was.
FILES: dict[str, Callable[[Tree], Tree]] = {}


def site(arrays: Tree, spec: Tree) -> tuple[Tree, Tree]:
    """One site's arrays, by part and then by stage, and the spec that names them. `Stage.carry` does the rest."""
    return arrays, spec
