"""Forecasts as the user gets them: those of the chosen cutoffs, as a frame or as lines of CSV."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from flockcast.batch.replay.stretch import Stretch
from flockcast.model.monitors.sum_table import actuals
from flockcast.model.panels import FORECAST, band_columns
from flockcast.readings.calendar import Calendar

KEYS = ("site", "cutoff", "time", "step")
SUM_KEYS = ("site", "cutoff", "steps")
BLOCK = 2048  # lines made at once, so that their cells stay in the processor's cache

_START = b"\xff"  # stands for a line's first byte until the commas are in; UTF-8 has no such byte


def value_columns(quantiles: Sequence[float]) -> list[str]:
    return ["actual", *band_columns(quantiles)]


@dataclass(frozen=True)
class Forecasts:
    """An entry for each cutoff and site, in that order."""

    calendar: Calendar
    names: list[str]
    site: np.ndarray  # indices into `names`
    cutoff: np.ndarray  # ticks
    steps: np.ndarray
    values: dict[str, np.ndarray]  # by column, each with a row for an entry and a column for each of `steps`
    summed: bool = False  # whether a value is of the sum of that many steps

    @classmethod
    def gather(
        cls,
        stretches: Mapping[str, Stretch],
        calendar: Calendar,
        quantiles: Sequence[float],
        written: np.ndarray | None = None,
        steps: np.ndarray | None = None,
    ) -> Self:
        """`written` has a flag for each cutoff of each stretch in turn. By default all are, and all steps."""
        if not stretches or not (written is None or written.any()):
            return cls._none(calendar, quantiles, summed=False)
        bands = np.concatenate([own.bands for own in stretches.values()], axis=1)
        horizon = bands.shape[2]
        order, site, cutoff = _entries(stretches, bands, written)
        bands = bands.take(order, axis=1)
        if steps is None or len(steps) == horizon:
            steps = np.arange(1, horizon + 1)
        else:
            bands = bands.take(steps - 1, axis=2)
        place = order + horizon * site  # each site's readings go on for a horizon past its cutoffs
        actual = np.concatenate([own.readings for own in stretches.values()])[place[:, None] + steps]
        values = dict(zip(value_columns(quantiles), (actual, *bands), strict=True))
        return cls(calendar, list(stretches), site, cutoff, steps, values)

    @classmethod
    def of_sums(
        cls,
        stretches: Mapping[str, Stretch],
        calendar: Calendar,
        quantiles: Sequence[float],
        written: np.ndarray | None,
        lengths: Sequence[int],
    ) -> Self:
        if not stretches:
            return cls._none(calendar, quantiles, summed=True)
        bands = np.concatenate([own.sums for own in stretches.values() if own.sums is not None], axis=1)
        actual = np.concatenate([actuals(own.readings, own.cutoffs, lengths) for own in stretches.values()])
        order, site, cutoff = _entries(stretches, bands, written)
        values = dict(zip(value_columns(quantiles), (actual[order], *bands[:, order]), strict=True))
        return cls(calendar, list(stretches), site, cutoff, np.array(lengths), values, summed=True)

    @classmethod
    def _none(cls, calendar: Calendar, quantiles: Sequence[float], summed: bool) -> Self:
        nothing, values = np.empty(0, np.int64), dict.fromkeys(value_columns(quantiles), np.empty((0, 1)))
        return cls(calendar, [], nothing, nothing, np.ones(1, np.int64), values, summed)

    def __len__(self) -> int:
        return len(self.site)

    def frame(self) -> pd.DataFrame:
        steps = self.steps
        ticks, at = self._ticks()
        times = self.calendar.times(ticks)
        keys = {
            "site": pd.Index(self.names).take(np.repeat(self.site, len(steps))),
            "cutoff": times[np.repeat(at, len(steps))],
            "time": times[(at[:, None] + steps).ravel()],
            "step": np.tile(steps, len(self)),
        }
        if self.summed:
            keys = {"site": keys["site"], "cutoff": keys["cutoff"], "steps": keys["step"]}
        return pd.DataFrame(keys | {name: column.ravel() for name, column in self.values.items()}, copy=False)

    def lines(self) -> Iterator[bytes]:
        """Blocks of whole lines. A JSON array is cells with commas between, and its encoder is quick to write each
        number in the shortest form that reads back exactly."""
        steps = self.steps
        ticks, at = self._ticks()
        names = [_cell(name) or b'""' for name in self.names]
        sites = _verbatim(_START + name[1:] for name in names)
        initials = np.array([name[0] for name in names], np.uint8)
        times = _verbatim(str(label).encode() for label in self.calendar.labels(ticks).tolist())
        keys = len(SUM_KEYS if self.summed else KEYS)
        entries, empty = max(BLOCK // len(steps), 1), _verbatim([b""])
        for first in range(0, len(self), entries):
            part = slice(first, first + entries)
            cells = np.empty((len(at[part]), len(steps), keys + len(self.values)), object)
            cells[..., 0] = sites[self.site[part], None]
            cells[..., 1] = times[at[part], None]
            cells[..., 2] = times[at[part, None] + steps]
            cells[..., keys - 1] = steps.astype(object)  # a sum has no time
            for position, column in enumerate(self.values.values(), keys):
                cells[..., position] = column[part]
                cells[..., position][~np.isfinite(column[part])] = empty
            text = np.frombuffer(msgspec.json.encode(cells.ravel().tolist()), np.uint8)[len(b"[") :].copy()
            starts = np.flatnonzero(text == _START[0])
            text[starts] = initials[self.site[part]].repeat(len(steps))
            text[starts - 1] = ord("\n")  # the comma before each line, and the bracket after the last
            yield text.tobytes()

    def _ticks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each tick that is mentioned, once, and where among them each entry's cutoff is. Its steps follow it."""
        ticks = np.unique(np.unique(self.cutoff)[:, None] + np.arange(self.steps[-1] + 1))
        return ticks, ticks.searchsorted(self.cutoff)


def _entries(
    stretches: Mapping[str, Stretch], bands: np.ndarray, written: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's place in `bands`, its site and its cutoff. A total has none while all its sites are silent."""
    starts = np.array([own.start for own in stretches.values()])
    counts = np.array([own.cutoffs for own in stretches.values()])
    site = np.repeat(np.arange(len(counts)), counts)
    cutoff = (starts - counts.cumsum() + counts)[site] + np.arange(len(site))
    made = ~np.isnan(bands[FORECAST, :, 0])
    order = np.flatnonzero(made if written is None else made & written)
    order = order[np.argsort(cutoff[order], kind="stable")]
    return order, site[order], cutoff[order]


def line(cells: Sequence[str | float]) -> bytes:
    return b",".join(_cell(cell) if isinstance(cell, str) else _number(cell) for cell in cells) + b"\n"


def _number(value: float) -> bytes:
    return str(value).encode() if math.isfinite(value) else b""


def _verbatim(texts: Iterable[bytes]) -> np.ndarray:
    return np.fromiter(map(msgspec.Raw, texts), object)


def _cell(text: str) -> bytes:
    """An apostrophe stops a spreadsheet from running the text as a formula."""
    if re.match(r"'*\s*[=+\-@]|'*[\t\r]", text) and not re.fullmatch(r"[-+]?[\d.]+", text):
        text = "'" + text
    if re.search(r'[,;#"\t\r\n]', text):  # some spreadsheets split at a semicolon or a tab too
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")
