"""A fleet that is too large for memory, run and saved a block of sites at a time."""
