"""The series of `shapes.py`."""
