"""What a notebook can ask of a flock, whether it has just run or was saved."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from flockcast import report
from flockcast.api.frames import coming
from flockcast.batch.flock import Flock
from flockcast.batch.latest import latest
from flockcast.batch.reporting import parts, report_content
from flockcast.batch.total import TOTAL
from flockcast.errors import InputError
from flockcast.model.blocks import FORECAST
from flockcast.report import wording

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class View:
    """Where `site` is left out, it is the total, or the only site."""

    _flock: Flock

    def plot(self, site: str | None = None) -> "Figure":
        """The site's last readings, its alerts and its latest forecast, as a Matplotlib figure."""
        name = self._chosen(site)
        return report.plot(self._content(name), name)

    def explain(self, site: str | None = None) -> pd.DataFrame:
        """Columns that add up to the site's latest forecast, indexed by its times.

        They are level, seasons, holidays if they were asked for, each known covariate by its name, and rest.
        """
        flock, name = self._flock, self._chosen(site)
        last = latest(flock)[name]
        times = coming(flock.calendar, last.start, flock.options.horizon)
        return pd.DataFrame(parts(flock, name, last.bands[FORECAST, 0]), times)

    def __getstate__(self) -> dict[str, Any]:
        """The flock goes as bytes, so that a pickle does not name its class."""
        return {name: value.to_bytes() if name == "_flock" else value for name, value in vars(self).items()}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        if isinstance(values.get("_flock"), bytes):  # an earlier release pickled the flock itself
            self._flock = Flock.from_bytes(values["_flock"])

    def _repr_html_(self) -> str:
        return report.summary_html(self._content())

    def _brief(self) -> str:
        flock = self._flock
        sites = wording.counted(len(flock.names), "site") + " and their total" * bool(flock.totals)
        target = f"{wording.shorten(flock.layout.target, 40)} at " if flock.layout.target else ""
        return f"{target}{sites}, {wording.duration(flock.calendar, flock.options.horizon)} ahead"

    def _content(self, *drawn: str) -> report.Content:
        return report_content(self._flock, self._flock.metrics(), drawn)

    def _chosen(self, site: object) -> str:
        names = list(latest(self._flock))
        if site is None and self._flock.totals and TOTAL in names:
            return TOTAL
        if site is None and len(names) > 1:
            raise InputError(f"there are {len(names):,} sites, so name one, such as {names[0]!r:.40}")
        return self._flock.checked(names[0] if site is None and names else site, names)
