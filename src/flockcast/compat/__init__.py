"""Thin adapters to the interfaces of Nixtla, sktime, River and scikit-learn."""
