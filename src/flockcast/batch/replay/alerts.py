"""A replay's alerts: those that its sites raise, and those about sites whose rows have stopped while others go on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd

from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.writing import output
from flockcast.model.alerts import Alert
from flockcast.model.driver.sites import Sites
from flockcast.model.panels import QUANTILES
from flockcast.readings.calendar import Calendar

COLUMNS = "site", "time", "kind", "actual", "forecast", "lower", "upper"
KEPT = 2_000  # for the report


class Alerts(msgspec.Struct):
    recent: list[Alert] = []
    silent: dict[str, int] = {}  # where each site's present silence was reported

    def raised(self, alerts: Sequence[Alert]) -> list[Alert]:
        """Those that are news, in order. A site that comes back finds its own silence, which was told already."""
        news = [alert for alert in alerts if not (alert.kind == "silent" and self.silent.get(alert.site) == alert.tick)]
        news.sort(key=lambda alert: (alert.tick, alert.site))
        self.recent = [*self.recent, *news][-KEPT:]
        return news

    def stopped(self, sites: Sites, latest: Mapping[str, Stretch], clock: int) -> list[Alert]:
        found = []
        for name, (cutoff, bands, *_) in latest.items():
            if (wait := sites.patience(name)) <= clock - cutoff:
                band = bands[:QUANTILES, 0, wait - 1] if wait <= bands.shape[2] else np.full(QUANTILES, np.nan)
                found.append(Alert(name, cutoff + wait, "silent", np.nan, *band.tolist()))
        news = self.raised(found)
        self.silent = {alert.site: alert.tick for alert in found}
        return news


@dataclass(frozen=True)
class AlertRows:
    alerts: Sequence[Alert]
    calendar: Calendar

    def __len__(self) -> int:
        return len(self.alerts)

    def frame(self) -> pd.DataFrame:
        table = pd.DataFrame(self.alerts, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[3:], float))
        return table.assign(time=self.calendar.times(table["time"].to_numpy(np.int64)))

    def lines(self) -> Iterator[bytes]:
        times = self.calendar.labels([alert.tick for alert in self.alerts]).tolist()
        for (site, _, kind, *values), time in zip(self.alerts, times, strict=True):
            yield output.line([site, time, kind, *values])
