"""paths.csv: whole futures from the latest cutoff. A total's are the sums of its sites'."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pandas as pd

from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.latest import latest
from flockcast.batch.writing import output
from flockcast.model import paths

COLUMNS = [*output.KEYS, "path", "value"]


class PathRows:
    """They are drawn a site at a time, as they are wanted."""

    def __init__(self, flock: Flock, count: int) -> None:
        self._flock, self._count = flock, count
        self._sampler = paths.Sampler(count, flock.options.horizon, flock.options.seed)
        self._latest = latest(flock, self._sampler.levels if flock.names else None)
        self.totals: dict[str, np.ndarray] = {}  # their paths, once the rows have been made
        self._steps = np.arange(1, flock.options.horizon + 1)

    def __len__(self) -> int:
        return len(self._latest) * len(self._steps) * self._count

    def frame(self) -> pd.DataFrame:
        calendar, steps, count = self._flock.calendar, self._steps, self._count
        cutoffs = np.array([own.start for own in self._latest.values()], np.int64)
        columns = (
            pd.Index(list(self._latest)).repeat(len(steps) * count),
            calendar.times(cutoffs).repeat(len(steps) * count),
            calendar.times((cutoffs[:, None] + steps).ravel()).repeat(count),
            np.tile(steps.repeat(count), len(cutoffs)),
            np.tile(np.arange(1, count + 1), len(cutoffs) * len(steps)),
            np.ravel([drawn.T for drawn in self._drawn()]),
        )
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), copy=False)

    def lines(self) -> Iterator[bytes]:
        for (name, own), drawn in zip(self._latest.items(), self._drawn(), strict=True):
            cutoff, *times = map(str, self._flock.calendar.labels(own.start + np.append(0, self._steps)).tolist())
            for step, (time, values) in enumerate(zip(times, drawn.T.tolist(), strict=True), 1):
                keys = output.line([name]).rstrip(b"\n") + f",{cutoff},{time},{step}".encode()
                numbers = msgspec.json.encode(values).strip(b"[]").split(b",")
                yield b"".join(b"%s,%d,%s\n" % (keys, path, number) for path, number in enumerate(numbers, 1))

    def _drawn(self) -> Iterator[np.ndarray]:
        """By path and step, in the order of the latest forecasts, which have the totals last."""
        flock = self._flock
        counted = {total: self._counted(total) for total in flock.totals.members} if flock.totals else {}
        tops = flock.totals.tops.items() if flock.totals else ()
        self.totals = sums = {total: top.paths for total, top in tops if top.paths is not None}
        for name, own in self._latest.items():
            if name in counted:
                yield sums[name]
                continue
            yield (drawn := self._sampler.paths(name, own.bands[:, 0], paths.kept(flock.sites, name)))
            for total, steps in counted.items():
                if name in steps:
                    sums[total] = sums.get(total, 0.0) + drawn[:, steps[name]]

    def _counted(self, total: str) -> dict[str, np.ndarray]:
        """The total's sites, and which of a site's steps stands for each of its own."""
        flock = self._flock
        assert flock.totals
        new_items = flock.newcomers.keys() & flock.totals.members[total]
        return flock.totals.counted(total) | dict.fromkeys(new_items, self._steps - 1)
