"""What users hold in Python: forecasters, regressors, fleets, and the results of `run` and `load`."""
