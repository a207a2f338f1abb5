"""Tables as people have them, read into one series a site on a common time grid."""

from importlib import import_module
from typing import TYPE_CHECKING

from flockcast.options.layout import Layout

if TYPE_CHECKING:
    from flockcast.readings.tables.reader import Scan, Table, read, read_edges, scan, table_of

__all__ = ["Layout", "Scan", "Table", "read", "read_edges", "scan", "table_of"]


def __getattr__(name: str) -> object:
    """Import the reader on first use: a live node needs a layout, but not DuckDB."""
    if name not in __all__:
        raise AttributeError(f"module 'flockcast.readings.tables' has no attribute {name!r}")
    return getattr(import_module("flockcast.readings.tables.reader"), name)
