"""episodes.csv: every episode that a flock has had. Each run writes it whole, since a later night may end one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from flockcast.batch.replay.flock import Flock
from flockcast.batch.writing import output
from flockcast.model.monitors import episodes
from flockcast.model.monitors.episodes import Episode
from flockcast.readings.calendar import Calendar


@dataclass(frozen=True)
class EpisodeRows:
    episodes: Sequence[Episode]
    calendar: Calendar

    @classmethod
    def of(cls, flock: Flock) -> Self:
        return cls(sorted(flock.episodes.values(), key=lambda own: (own.raised, own.site, own.id)), flock.calendar)

    def __len__(self) -> int:
        return len(self.episodes)

    def frame(self) -> pd.DataFrame:
        return episodes.frame(self.episodes, self.calendar)

    def lines(self) -> Iterator[bytes]:
        ticks = list({tick for own in self.episodes for tick in (own.raised, own.ended, own.time) if tick is not None})
        labels = dict(zip(ticks, self.calendar.labels(np.array(ticks, np.int64)).tolist(), strict=True))
        for episode in self.episodes:
            cells = {name: getattr(episode, name) for name in episodes.COLUMNS}
            yield output.line(list((cells | {name: labels.get(cells[name], "") for name in episodes.TIMES}).values()))
