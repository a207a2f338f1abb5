"""Imports run one way, as docs/architecture.md lists the layers."""

import ast
from pathlib import Path

import flockcast

# A module belongs to the longest of these that its name starts with. It may import from its own and from earlier ones.
LAYERS = """
errors limits flags memory layout storage calendar kernels trainers core members monitors sharing migrations driver
sharing.signals foundation transport options tables configure report api regression batch
api.result api.saved api.views api.regression api.compiling serve paper compat cli
""".split()  # noqa: SIM905
HOME = Path(flockcast.__file__).parent
ABOVE_BATCH = LAYERS.index("api.result")


def layer(name):
    found = [each for each in LAYERS if f"{name}.".startswith(f"{each}.")]
    number = LAYERS.index(max(found, key=len)) if found else None
    return ABOVE_BATCH if found and LAYERS[number].startswith("api.") else number


def imports(node):
    """Those that only a type checker follows are left out."""
    if isinstance(node, ast.ImportFrom) and node.module.startswith("flockcast"):
        yield from (f"{node.module}.{each.name}".removeprefix("flockcast.") for each in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_no_layer_imports_from_a_later_one():
    modules = {".".join(path.relative_to(HOME).with_suffix("").parts): path for path in HOME.rglob("*.py")}
    assert {name for name in modules if layer(name) is None} == {"__init__", "__main__", "moved"}
    upward = [
        (name, imported)
        for name, path in modules.items()
        if layer(name) is not None
        for imported in imports(ast.parse(path.read_text()))
        if (layer(imported) or 0) > layer(name)
    ]
    assert not upward
