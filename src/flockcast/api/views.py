"""What a notebook can ask of a flock, whether it has just run or was saved."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from flockcast import report
from flockcast.api.frames import coming
from flockcast.batch.blocks.manifest import Blocks
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.latest import latest
from flockcast.batch.store import State
from flockcast.batch.totals.tops import flock_of
from flockcast.batch.totals.total import TOTAL
from flockcast.batch.writing.reporting import parts, report_content
from flockcast.errors import InputError
from flockcast.model.panels import FORECAST
from flockcast.report import wording

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class View:
    """Where `site` is left out, it is the total, or the only site."""

    _flock: State

    def plot(self, site: str | None = None) -> "Figure":
        """The site's last readings, its alerts and its latest forecast, as a Matplotlib figure."""
        flock, name = self._find(site)
        return report.plot(report_content(flock, flock.metrics(), [name]), name)

    def explain(self, site: str | None = None) -> pd.DataFrame:
        """Columns that add up to the site's latest forecast, indexed by its times.

        They are level, seasons, holidays if they were asked for, each known covariate by its name, and rest.
        """
        flock, name = self._find(site, with_parts=True)
        last = latest(flock)[name]
        times = coming(flock.calendar, last.start, flock.options.horizon)
        return pd.DataFrame(parts(flock, name, last.bands[FORECAST, 0]), times)

    def __getstate__(self) -> dict[str, Any]:
        """The flock goes as bytes, and blocks as those of their files, so that a pickle does not name their class."""
        state = self._flock
        return vars(self) | {"_flock": state.files() if isinstance(state, Blocks) else state.to_bytes()}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values)
        if isinstance(state := values.get("_flock"), bytes | dict):  # an earlier release pickled the flock itself
            self._flock = Blocks.from_files(state) if isinstance(state, dict) else Flock.from_bytes(state)

    def _repr_html_(self) -> str | None:
        """None for blocks, which would all have to be read."""
        flock = self._flock
        return report.summary_html(report_content(flock, flock.metrics(), ())) if isinstance(flock, Flock) else None

    def _brief(self) -> str:
        flock = self._flock
        sites = wording.counted(len(flock.names), "site") + " and their total" * bool(flock.totals)
        target = f"{wording.shorten(flock.layout.target, 40)} at " if flock.layout.target else ""
        return f"{target}{sites}, {wording.duration(flock.calendar, flock.options.horizon)} ahead"

    def _find(self, site: object, with_parts: bool = False) -> tuple[Flock, str]:
        """The flock that has the site, and its name there."""
        state = self._flock
        if site is None:
            names = list(latest(state)) if isinstance(state, Flock) else [*state.names, *state.members]
            has_total = bool(state.totals) and TOTAL in names
            if len(names) > 1 and not has_total:
                raise InputError(f"there are {len(names):,} sites, so name one, such as {names[0]!r:.40}")
            site = TOTAL if has_total else next(iter(names), None)
        flock = flock_of(state, str(site), with_parts)
        return flock, flock.checked(site, list(latest(flock)))
