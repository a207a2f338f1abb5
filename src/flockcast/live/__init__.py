"""Live nodes: `flockcast init` and `flockcast node`."""
