"""Regression on sequences as `flockcast regress` and a regressing node do it: an ensemble of LSTMs, with intervals."""
