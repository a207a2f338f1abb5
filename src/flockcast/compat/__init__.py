"""Thin adapters to River and scikit-learn."""
