"""A foundation model changes the sites' forecasts last of all. Their totals and sums move with them."""

from collections.abc import Mapping, Sequence

import numpy as np

from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.replay.windows import window
from flockcast.model.panels import FORECAST


def with_mixed(
    stretches: Mapping[str, Stretch],
    mixed: Mapping[str, np.ndarray],
    members: Mapping[str, Sequence[str]],
    sum_over: Sequence[int],
) -> dict[str, Stretch]:
    """`mixed` has bands to take the place of some sites' own, and `members` has the sites of each total."""
    shifts = {name: np.nan_to_num(bands[FORECAST] - stretches[name].bands[FORECAST]) for name, bands in mixed.items()}
    for total in members.keys() & stretches.keys():
        own = stretches[total]
        parts = [
            window(shifts[name], own.start - stretches[name].start, own.cutoffs)
            for name in members[total]
            if name in mixed
        ]
        if parts:
            shifts[total] = np.nansum(parts, axis=0)
    moved = dict(stretches)
    for name, shift in shifts.items():
        own = stretches[name]
        sums = None if own.sums is None else _shifted(own.sums, shift.cumsum(axis=1)[:, np.array(sum_over) - 1])
        bands = mixed[name] if name in mixed else _shifted(own.bands, shift)
        moved[name] = own._replace(bands=bands, sums=sums).bounded(sum_over)
    return moved


def _shifted(bands: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """A band that kept above zero still does, unless its forecast no longer does."""
    moved = bands + shift
    return np.where((bands >= 0).all(axis=0) & (moved[FORECAST] >= 0), moved.clip(min=0), moved)
