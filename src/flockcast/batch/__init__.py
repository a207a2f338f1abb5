"""A table replayed in time order, one node for each site: what `flockcast run` does."""
