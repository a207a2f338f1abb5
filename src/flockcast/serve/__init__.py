"""Live sites: the engine that they share, a gateway of many, and nodes of one each."""
