"""A flock of live nodes: `flockcast init`, the members, their certificates and their links."""
