"""What earlier releases stored, as today's format has it.

Each module takes its format to the next, on plain trees. Its names and numbers are frozen: they describe what a
release stored, whatever the model is today. So nothing here imports the model.
"""

from flockcast.storage.codec import Tree
from flockcast.storage.migrations import format_1, format_2, format_3


def file(kind: str, tree: Tree, version: int) -> Tree:
    """The tree of a `Storable` of that kind. Its sites' arrays stay under their own spec, for `site`."""
    for number, migrations in ((1, format_1.FILES), (3, format_3.FILES)):
        if version <= number and kind in migrations:
            tree = migrations[kind](tree)
    return tree


def site(arrays: Tree, spec: Tree) -> tuple[Tree, Tree]:
    """One site's arrays, and the spec that names them. Each stage then carries its own over to today's model."""
    revision = spec["revision"]
    if revision <= 2:
        arrays, spec = format_2.site(arrays, spec)
    if revision <= 3:
        arrays, spec = format_3.site(arrays, spec)
    return arrays, spec
