"""Slices of rows that may run past either end."""

import numpy as np


def window(rows: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` rows from `start` on, with NaN for those that lie beyond either end."""
    padded, inside = np.full((count, *rows.shape[1:]), np.nan), rows[max(start, 0) : max(start + count, 0)]
    padded[max(-start, 0) :][: len(inside)] = inside
    return padded
