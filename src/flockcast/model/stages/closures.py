"""Shut means zero: the values of known covariates at which a site's reading has always been nothing.

A closed shop or a panel at night says nothing of the level. So members take such a row as missing, and the forecast
and its band are zero wherever such a value comes again.
"""

import numpy as np

from flockcast.kernels.compiler import helper, inline
from flockcast.kernels.records import Record, floats

VALUES = (0.0, 1.0)  # that may mean shut: no days open or no sun, and a flag that is on
COUNTS = floats("zeros", "others")  # of the readings at one such value, or of all
EVIDENCE = 7.0  # the logarithm of the likelihood ratio that proves it
EXCEPTIONS = 0.02  # the share of readings at that value which may be more than nothing


def blank(known: int) -> np.ndarray:
    """Of one site: by covariate and value, and last for all its readings."""
    return np.zeros((1, known * len(VALUES) + 1), COUNTS)


@helper
def is_shut(counts: np.ndarray, known: np.ndarray) -> bool:
    for column in range(len(known) if counts[-1].zeros else 0):
        for number, value in enumerate(VALUES):
            if known[column] == value and _is_proved(counts[column * len(VALUES) + number], counts[-1]):
                return True
    return False


@helper
def record(counts: np.ndarray, known: np.ndarray, reading: float) -> None:
    _count(counts[-1], reading)
    for column in range(len(known)):
        for number, value in enumerate(VALUES):
            if known[column] == value:
                _count(counts[column * len(VALUES) + number], reading)


@inline
def _count(counts: Record, reading: float) -> None:
    counts.zeros += reading == 0
    counts.others += reading != 0


@inline
def _is_proved(here: Record, everywhere: Record) -> bool:
    """Against zeros that come as often as they do at the covariate's other values."""
    if not here.zeros or here.others > EXCEPTIONS * here.zeros:
        return False
    zeros, others = everywhere.zeros - here.zeros, everywhere.others - here.others
    return here.zeros * np.log((zeros + others + 1) / (zeros + 0.5)) > EVIDENCE and others > zeros
