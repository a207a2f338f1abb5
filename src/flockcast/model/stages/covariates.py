"""Running statistics of each covariate.

A wild value, such as a logger's -9999, counts as missing. The statistics start afresh when they prove to be in the
wrong unit: after a run of wild values, or a run that hardly moves within the range that they have seen. The second
also clears a wild value that came too early to be known for one.
"""

import numpy as np

from flockcast.kernels.compiler import helper, inline

COVARIATE = np.dtype(
    [
        (name, float)
        for name in (
            "readings",  # since the statistics started
            "value",  # the last one that was believed
            "change",
            "variance",  # of the changes
            "medium",  # a moving average of the values,
            "mean",  # and their long-run mean and variance
            "spread",
            "low",  # the range of the values, which is of no account until `moves` is positive
            "high",
            "moves",  # changes that were not zero
            "between",  # 1 once a third value has been seen: it is no flag
            "wild",  # the last wild value, and
            "doubt",  # how far the current run of them has gone towards a restart at 1
            "quiet",  # moves since the values left a narrow band around
            "rest",  # this one
            "lulls",  # restarts that such a run has caused
            "restarts",  # of either kind. What was learnt about the covariate before the last one is void
        )
    ]
)

LARGEST = 1e150  # its square is finite
RATE = 0.002
LEAP = 12.0  # usual moves that a wild value must jump
WILD_RUN = 6  # wild values, each unlike the last, that make a new unit
PATIENCE = 100  # ticks for the same where they are all alike, and the most moves for a first lull
UNUSUAL = 2.5  # standard deviations from the mean
NARROW = 0.01  # of the range


def last_given(statistics: np.ndarray) -> np.ndarray:
    """Each one's last value, even if that was wild. NaN where it has had none."""
    believed = np.where(statistics["readings"] > 0, statistics["value"], np.nan)
    return np.where(statistics["doubt"] > 0, statistics["wild"], believed)


@inline
def is_unusual(now: np.void) -> bool:
    """Whether the latest value is a rare one, such as a flag that is seldom on."""
    return (now["value"] - now["mean"]) ** 2 > UNUSUAL**2 * now["spread"] > 0


@inline
def believed(now: np.void, value: float) -> float:
    """A coming value, or NaN if the statistics in `now` would take it for missing."""
    return value if abs(value) < LARGEST and not _is_wild(now, value) else np.nan


@inline
def _is_wild(now: np.void, value: float) -> bool:
    """Whether it is both far outside the range and a leap. Young statistics need much more to be sure."""
    if now["moves"] == 0:
        return False
    youth = (1 if now["between"] else 5) + 100 / now["moves"] ** 2  # two values say little of a third
    usual = np.sqrt(now["variance"] * now["readings"] / now["moves"])  # size of a move, however rare they are
    beyond = max(now["low"] - value, value - now["high"])
    leap = abs(value - now["value"])
    return beyond > 0.5 * youth * (now["high"] - now["low"]) and leap > LEAP * youth * usual


@helper
def record(now: np.void, value: float) -> None:
    """Take the next tick's value. One that is not finite is missing."""
    now["change"] = 0.0
    if not abs(value) < LARGEST:
        return
    if _is_wild(now, value):
        _doubt(now, value)
        if now["doubt"] < 1:
            return
        _restart(now)
    elif _has_gone_quiet(now, value):
        now["lulls"] += 1
        _restart(now)
    _believe(now, value)


@inline
def _doubt(now: np.void, value: float) -> None:
    """A sentinel is always the same. Lone wild values that differ are a heavy tail, like rain's, so they count."""
    repeated = value == now["wild"]
    if now["between"] and not repeated and now["doubt"] == 0:
        width = now["high"] - now["low"]
        now["low"] = max(min(now["low"], value), now["low"] - 0.25 * width)
        now["high"] = min(max(now["high"], value), now["high"] + 0.25 * width)
    now["doubt"] += 1 / (PATIENCE - 0.5) if repeated else 1 / (WILD_RUN - 0.5)
    now["wild"] = value


@inline
def _has_gone_quiet(now: np.void, value: float) -> bool:
    """Each lull makes the next one wait longer, so that the nights of a light sensor soon stop counting."""
    if abs(value - now["rest"]) >= NARROW * (now["high"] - now["low"]):
        now["rest"] = value
        now["quiet"] = 0
    elif value != now["value"]:
        now["quiet"] += 1
    return now["quiet"] > min(4 + now["moves"] / 2, PATIENCE) * 4 ** now["lulls"]


@inline
def _restart(now: np.void) -> None:
    now["restarts"] += 1
    now["readings"] = 0
    now["moves"] = 0
    now["between"] = 0
    now["quiet"] = 0


@inline
def _believe(now: np.void, value: float) -> None:
    if now["readings"] == 0:
        now["value"] = now["medium"] = now["mean"] = value
        now["variance"] = now["spread"] = 0.0
    if now["moves"] == 0:
        now["low"] = now["high"] = now["value"]
    elif value != now["low"] and value != now["high"]:
        now["between"] = 1
    now["change"] = value - now["value"]
    now["value"] = value
    now["doubt"] = 0
    now["readings"] += 1
    now["moves"] += now["change"] != 0
    now["low"] = min(now["low"], value)
    now["high"] = max(now["high"], value)

    young = 1 / now["readings"]  # each average is a plain mean until it has values enough
    now["variance"] += max(young, RATE) * (now["change"] ** 2 - now["variance"])
    now["medium"] += max(young, 0.1) * (value - now["medium"])
    now["mean"] += max(young, RATE / 2) * (value - now["mean"])
    now["spread"] += max(young, RATE / 2) * ((value - now["mean"]) ** 2 - now["spread"])
