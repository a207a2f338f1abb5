"""Tables as people have them, read into one series a site on a common time grid."""

from flockcast.layout import Layout
from flockcast.tables.grid import Series
from flockcast.tables.reader import Table, read, read_edges

__all__ = ["Layout", "Series", "Table", "read", "read_edges"]
