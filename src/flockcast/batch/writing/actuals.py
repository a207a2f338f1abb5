"""The `actual` of earlier nights' rows, for a database to fill in as the readings come or are corrected."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from flockcast.batch.replay.stretch import Stretch
from flockcast.model.monitors.sum_table import actuals
from flockcast.readings.calendar import Calendar


class Actuals(NamedTuple):
    """Each mapping is by site or total."""

    stretches: Mapping[str, Stretch]
    passed: Mapping[str, int]  # the last cutoff of earlier nights
    changed: Mapping[str, int]  # the first tick that has news

    def of_forecasts(self, calendar: Calendar, horizon: int) -> pd.DataFrame:
        parts, steps = {}, np.arange(1, horizon + 1)
        for name, own in self._with_news(horizon).items():
            ticks = np.arange(max(own.start, self.changed[name]), min(own.end, self.passed[name] + horizon) + 1)[
                :, None
            ]
            parts[name] = ticks - steps, steps, own.readings[ticks - own.start]
        return self._frame(parts, calendar, "step")

    def of_sums(self, calendar: Calendar, lengths: Sequence[int]) -> pd.DataFrame:
        """Of those that begin among the steps that each night replays."""
        parts = {}
        for name, own in self._with_news(0).items():
            cutoffs, sums = np.arange(own.start, own.end + 1)[:, None], actuals(own.readings, own.cutoffs, lengths)
            parts[name] = cutoffs, np.array(lengths), np.where(cutoffs + lengths >= self.changed[name], sums, np.nan)
        return self._frame(parts, calendar, "steps")

    def _with_news(self, reach: int) -> dict[str, Stretch]:
        news = {name: self.stretches[name] for name in self.changed if name in self.stretches}
        return {name: own for name, own in news.items() if own.start <= self.passed[name] + reach}

    def _frame(self, parts: Mapping[str, Sequence[np.ndarray]], calendar: Calendar, key: str) -> pd.DataFrame:
        """Each part has cutoffs, steps and readings that broadcast together."""
        rows = []
        for name, part in parts.items():
            cutoffs, steps, readings = np.broadcast_arrays(*part)
            is_due = (cutoffs <= self.passed[name]) & ~np.isnan(readings)
            rows.append((np.full(is_due.sum(), name, object), cutoffs[is_due], steps[is_due], readings[is_due]))
        if not rows:
            return pd.DataFrame()
        sites, cutoffs, steps, readings = map(np.concatenate, zip(*rows, strict=True))
        return pd.DataFrame({"site": sites, "cutoff": calendar.times(cutoffs), key: steps, "actual": readings})
