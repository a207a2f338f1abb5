"""Each site's errors, gathered as its forecasts stream past, in memory that does not grow with them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from flockcast.kernels.compiler import inline, kernel
from flockcast.kernels.records import Record, finite, floats
from flockcast.model.figures import ByStep, Figures, as_records, from_sums, over_sites
from flockcast.model.panels import FORECAST, LOWER, RUN, UPPER, VERDICT, Issued
from flockcast.storage import Tree, arrays

TAIL = 360  # last ticks kept to be drawn
CURVE = 64  # points of the learning curve, two to each doubling of the rows
RECENT = 200  # rows over which a recent figure fades by a factor of e

SUMS = floats(
    "count",
    "squares",
    "absolutes",
    "covered",
    "widths",
    "last_squares",  # of repeating the last value,
    "last_absolutes",
    "seasonal_squares",  # and the value a season ago
    "recent_count",
    "recent_squares",
    "recent_last_squares",
    "recent_covered",
)
BAND = floats("forecast", "lower", "upper")
DRAWN = np.dtype([("actual", float), ("near", BAND), ("far", BAND)])  # made a step, and a horizon, before
ALONE = floats(
    "forecast",  # the latest, of the first step
    "squares",  # on the rows where both have a forecast: in the flock,
    "lone_squares",  # and alone
)
DOUBT = floats(
    "suspects",  # readings left out of the scores,
    "run",  # how many of them came last, one after another,
    "reading",  # and the latest of those
)
POINT = floats("squares", "last_squares")


class Sheets(NamedTuple):
    """By site. The rings go round by the count of rows."""

    rows: np.ndarray
    sums: np.ndarray  # SUMS, by step
    doubt: np.ndarray  # DOUBT
    doubted: np.ndarray  # SUMS of that run, which join the others if it proves true
    alone: np.ndarray  # ALONE
    curve: np.ndarray  # POINT
    tail: np.ndarray  # a ring of DRAWN
    readings: np.ndarray  # a ring of the last ones, carried through gaps
    issued: np.ndarray  # BAND; for each step h, a ring of the last h


class Scores:
    def __init__(self, horizon: int, seasons: tuple[int, ...]) -> None:
        self.horizon = horizon
        season = min(seasons, default=1)  # with none, the seasonal-naive forecast is the last value
        self._lags = -(-np.arange(1, horizon + 1) // season) * season
        blank = Sheets(
            rows=np.zeros(1, np.int64),
            sums=np.zeros((1, horizon), SUMS),
            doubt=np.zeros(1, DOUBT),
            doubted=np.zeros((1, horizon), SUMS),
            alone=np.array([(np.nan, 0.0, 0.0)], ALONE),
            curve=np.zeros((1, CURVE), POINT),
            tail=_unknown((1, TAIL), DRAWN),
            readings=np.full((1, self._lags[-1]), np.nan),
            issued=_unknown((1, horizon * (horizon + 1) // 2), BAND),
        )
        self.store = arrays.SiteArrays(blank)

    def add(self, name: str, readings: np.ndarray, issued: Issued, censored: np.ndarray | None = None) -> None:
        """Score one site's next readings, and keep the forecasts that were made at them."""
        self.store.add([name])
        self.add_runs(np.array([(self.store.index[name], 0, len(readings), 0, 0, 0)], RUN), readings, issued, censored)

    def add_runs(
        self,
        runs: np.ndarray,
        readings: np.ndarray,
        issued: Issued,
        censored: np.ndarray | None = None,
        by_step: np.ndarray | None = None,
    ) -> np.ndarray:
        """The runs' sites are places in `store`. Suspect and censored readings are drawn, and not scored.

        `by_step` has what each step's forecast of a reading is scored against, as a total's sites come and go.

        Returns DRAWN for each row of `issued`: that of TAIL ticks before, which it has pushed out of the tail.
        """
        verdicts = issued.verdicts if len(issued.verdicts) else np.zeros(len(issued.alone), VERDICT)
        issued = Issued(*map(np.ascontiguousarray, (issued.bands, issued.alone, verdicts)))
        censored = np.zeros(0, bool) if censored is None else np.ascontiguousarray(censored)
        dropped = np.empty(len(verdicts), DRAWN)
        by_step = np.zeros((0, 0)) if by_step is None else np.ascontiguousarray(by_step)
        _add(
            self.store.arrays,
            self._lags,
            runs,
            np.ascontiguousarray(readings, float),
            by_step,
            censored,
            issued,
            dropped,
        )
        return dropped

    def suspects(self, name: str) -> int:
        """How many readings were named a glitch or stuck, and not found true later."""
        return int(self.store.arrays.doubt["suspects"][self.store.index[name]])

    def rows(self, name: str) -> int:
        return int(self.store.arrays.rows[self.store.index[name]])

    def tail(self, name: str, most: int = TAIL) -> np.ndarray:
        """DRAWN, for the site's last ticks, oldest first."""
        rows = self.rows(name)
        return self.store.arrays.tail[self.store.index[name], np.arange(max(rows - most, 0), rows) % TAIL]

    def curve(self, name: str) -> np.ndarray:
        """The first step's RMSE over the last value's, as the rows went by."""
        points = self.store.arrays.curve[self.store.index[name]]
        with np.errstate(all="ignore"):
            return np.sqrt(points["squares"] / points["last_squares"])

    def figures(self, names: Iterable[str]) -> tuple[dict[str, Figures], Figures]:
        """Of each site, and of all. Sites differ in size, so only ratios and coverage are combined."""
        each, overall = self.compact_figures(names)
        return {name: dict(steps) for name, steps in each.items()}, dict(overall)

    def compact_figures(self, names: Iterable[str]) -> tuple[dict[str, ByStep], ByStep]:
        """The same in a tenth of the memory, for many sites."""
        names = list(names)
        places = [self.store.index[name] for name in names]
        sums, alone = self.store.arrays.sums[places], self.store.arrays.alone[places]
        with np.errstate(all="ignore"):
            columns = from_sums(sums)
            shared = np.sqrt(alone["squares"] / alone["lone_squares"])
            combined = {
                name: over_sites(name, values)
                for name, values in columns.items()
                if "relative" in name or "cover" in name
            }
            overall = ByStep(
                as_records(combined), float(over_sites("relative", shared)), sum(map(self.suspects, names))
            )
        records = as_records({"count": sums["count"].astype(int)} | columns)
        each = {
            name: ByStep(steps, relative, self.suspects(name))
            for name, steps, relative in zip(names, records, shared.tolist(), strict=True)
        }
        return each, overall

    def first_step(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Each figure of the first step, by site. It is quick even for all the sites of a gateway."""
        with np.errstate(all="ignore"):
            return from_sums(self.store.arrays.sums[[self.store.index[name] for name in names], 0])

    def site_tree(self, name: str) -> Tree:
        return arrays.to_tree(self.store.site(name))

    def restore(self, name: str, tree: Tree) -> None:
        """It may have been saved with a shorter horizon."""
        self.store.add([name])
        sheet, horizon = self.store.site(name), tree["sums"]["count"].shape[1]
        if horizon == self.horizon:
            arrays.restore(sheet, tree)
            return
        shorter = sheet._replace(sums=sheet.sums[:, :horizon], doubted=sheet.doubted[:, :horizon])
        shorter = shorter._replace(issued=sheet.issued[:, : horizon * (horizon + 1) // 2])
        arrays.restore(shorter, {key: value for key, value in tree.items() if key != "readings"})
        rows = np.arange(-tree["readings"].shape[1], 0) + sheet.rows[0]
        sheet.readings[0, rows % sheet.readings.shape[1]] = tree["readings"][0, rows % len(rows)]
        sheet.tail["far"] = _unknown((1, TAIL), BAND)


def _unknown(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.full((*shape, dtype.itemsize // 8), np.nan).view(dtype).reshape(shape)


@kernel
def _add(
    sheets: Sheets,
    lags: np.ndarray,
    runs: np.ndarray,
    readings: np.ndarray,
    by_step: np.ndarray,
    censored: np.ndarray,
    issued: Issued,
    dropped: np.ndarray,
) -> None:
    bands = issued.bands
    for run in runs:
        site, past, doubt = run.site, sheets.readings[run.site], sheets.doubt[run.site]
        for number in range(run.count):
            row, actual, out = sheets.rows[site], readings[run.row + number], run.out + number
            drawn, verdict = sheets.tail[site, row % TAIL], issued.verdicts[out]
            dropped[out] = drawn
            drawn.actual = actual
            if len(censored) and censored[run.row + number]:
                actual = np.nan
            if verdict.cleared:
                past[(row - 1) % len(past)] = doubt.reading
            if finite(actual):
                _follow_doubt(doubt, sheets.doubted[site], sheets.sums[site], verdict, actual)
            sums = sheets.doubted[site] if verdict.suspect else sheets.sums[site]
            for step in range(1, len(lags) + 1):
                band = sheets.issued[site, step * (step - 1) // 2 + row % step]
                if len(by_step):  # move the band, so that its error is that of the sites that it had
                    shift = actual - by_step[run.row + number, step - 1] if finite(actual) else 0.0
                    _keep(band, band.forecast + shift, band.lower + shift, band.upper + shift)
                if finite(band.forecast - actual) and finite(past[(row - step) % len(past)]):
                    last, seasonal = past[(row - step) % len(past)], past[(row - lags[step - 1]) % len(past)]
                    _tally(sums[step - 1], band, actual, last, last if np.isnan(seasonal) else seasonal)
                    if step == 1 and not verdict.suspect:
                        point = sheets.curve[site, min(int(2 * np.log2(row + 1)), CURVE - 1)]
                        _tally_first(point, sheets.alone[site], band.forecast, actual, last)
                if step == 1:
                    _keep(drawn.near, band.forecast, band.lower, band.upper)
                if step == len(lags):
                    _keep(drawn.far, band.forecast, band.lower, band.upper)
                _keep(band, bands[FORECAST, out, step - 1], bands[LOWER, out, step - 1], bands[UPPER, out, step - 1])
            sheets.alone[site].forecast = issued.alone[out]
            past[row % len(past)] = actual if finite(actual) and not verdict.suspect else past[(row - 1) % len(past)]
            sheets.rows[site] += 1


@inline
def _follow_doubt(doubt: Record, doubted: np.ndarray, sums: np.ndarray, verdict: Record, actual: float) -> None:
    if doubt.run and not verdict.suspect:
        is_true = verdict.cleared == doubt.run
        doubt.suspects -= doubt.run * is_true
        doubt.run = 0
        held, kept = doubted.view(np.float64), sums.view(np.float64)
        for number in range(len(held)):
            kept[number] += held[number] if is_true else 0.0
            held[number] = 0.0
    if verdict.suspect:
        doubt.suspects += 1
        doubt.run += 1
        doubt.reading = actual


@inline
def _keep(band: Record, forecast: float, lower: float, upper: float) -> None:
    band.forecast = forecast
    band.lower = lower
    band.upper = upper


@inline
def _tally(sums: Record, band: Record, actual: float, last: float, seasonal: float) -> None:
    error, covered = band.forecast - actual, band.lower <= actual <= band.upper
    sums.count += 1
    sums.squares += error**2
    sums.absolutes += abs(error)
    sums.covered += covered
    sums.widths += band.upper - band.lower
    sums.last_squares += (last - actual) ** 2
    sums.last_absolutes += abs(last - actual)
    sums.seasonal_squares += (seasonal - actual) ** 2
    sums.recent_count += 1 - sums.recent_count / RECENT
    sums.recent_squares += error**2 - sums.recent_squares / RECENT
    sums.recent_last_squares += (last - actual) ** 2 - sums.recent_last_squares / RECENT
    sums.recent_covered += covered - sums.recent_covered / RECENT


@inline
def _tally_first(point: Record, alone: Record, forecast: float, actual: float, last: float) -> None:
    point.squares += (forecast - actual) ** 2
    point.last_squares += (last - actual) ** 2
    if finite(alone.forecast):
        alone.squares += (forecast - actual) ** 2
        alone.lone_squares += (alone.forecast - actual) ** 2
