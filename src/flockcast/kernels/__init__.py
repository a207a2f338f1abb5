"""The numerics, in Numba. Arrays go in and come out; every kernel has a NumPy twin in tests/twins.py."""
