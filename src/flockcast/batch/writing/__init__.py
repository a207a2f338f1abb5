"""A run's results: their rows, and the files and databases that they go to."""
