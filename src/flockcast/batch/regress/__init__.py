"""`flockcast regress`: from a table of sequences to a prediction for each example."""
