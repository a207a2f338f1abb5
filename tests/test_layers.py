"""Imports run one way, as docs/architecture.md lists the layers."""

import ast
from pathlib import Path

import flockcast

# A top folder may import from itself and from earlier ones.
LAYERS = """
pickling errors storage options readings kernels trainers sharing model transport
report batch serve regression api paper compat cli
""".split()  # noqa: SIM905
HOME = Path(flockcast.__file__).parent


def imported_layers(path):
    """Wherever the import stands: in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("flockcast"):
            yield from (f"{node.module}.{each.name}".split(".")[1] for each in node.names)


def test_no_layer_imports_from_a_later_one():
    layers = {path: path.relative_to(HOME).with_suffix("").parts[0] for path in HOME.rglob("*.py")}
    assert set(layers.values()) - set(LAYERS) == {"__init__", "__main__"}
    upward = {
        (str(path.relative_to(HOME)), imported)
        for path, layer in layers.items()
        if layer in LAYERS
        for imported in imported_layers(path)
        if imported not in LAYERS[: LAYERS.index(layer) + 1]
    }
    assert not upward
