"""Forecasts as the user gets them: those of the chosen cutoffs, as a frame or as lines of CSV."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from flockcast.api.frames import band_columns
from flockcast.batch.sites import Stretch
from flockcast.calendar import Calendar
from flockcast.errors import InputError

KEYS = ("site", "cutoff", "time", "step")
BLOCK = 8192  # lines made at once, so that their cells stay in the processor's cache

_BREAK = b"\xff"  # ends a line until the commas are in; UTF-8 has no such byte
_NEVER = 2**62  # a stride that no series spans


@dataclass(frozen=True)
class Cutoffs:
    """Every `stride`-th cutoff of each site, counted back from its last."""

    stride: int
    last: Mapping[str, int]


def value_columns(quantiles: Sequence[float]) -> list[str]:
    return ["actual", *band_columns(quantiles)]


def stride(cutoffs: object) -> int:
    """What `--cutoffs` means."""
    number = int(cutoffs) if isinstance(cutoffs, str) and re.fullmatch(r"[0-9]{1,18}", cutoffs) else cutoffs
    if isinstance(number, Integral) and not isinstance(number, bool) and int(number) > 0:
        return min(int(number), _NEVER)
    if isinstance(cutoffs, str) and cutoffs in ("all", "last"):
        return 1 if cutoffs == "all" else _NEVER
    raise InputError(f"--cutoffs must be all, last or a whole number from 1 up, not {cutoffs!r:.40}")


@dataclass(frozen=True)
class Forecasts:
    """An entry for each cutoff and site, in that order."""

    calendar: Calendar
    names: list[str]
    site: np.ndarray  # indices into `names`
    cutoff: np.ndarray  # ticks
    values: dict[str, np.ndarray]  # by column, each with a row for an entry and a column for a step

    @classmethod
    def gather(
        cls,
        stretches: Mapping[str, Stretch],
        calendar: Calendar,
        quantiles: Sequence[float],
        cutoffs: Cutoffs | None = None,
    ) -> Self:
        if not stretches:
            return cls.none(calendar, quantiles)
        starts, bands, readings = zip(*stretches.values(), strict=True)
        counts = np.array([band.shape[1] for band in bands])
        horizon = bands[0].shape[2]
        site = np.repeat(np.arange(len(counts)), counts)
        cutoff = (np.array(starts) - counts.cumsum() + counts)[site] + np.arange(len(site))
        order = np.argsort(cutoff, kind="stable")
        if cutoffs:
            last = np.array([cutoffs.last[name] for name in stretches])
            order = order[(last[site[order]] - cutoff[order]) % cutoffs.stride == 0]
        place = order + horizon * site[order]  # each site's readings go on for a horizon past its cutoffs
        actual = np.concatenate(readings)[place[:, None] + np.arange(1, horizon + 1)]
        values = dict(zip(value_columns(quantiles), (actual, *np.concatenate(bands, axis=1)[:, order]), strict=True))
        return cls(calendar, list(stretches), site[order], cutoff[order], values)

    @classmethod
    def none(cls, calendar: Calendar, quantiles: Sequence[float]) -> Self:
        nothing = np.empty(0, np.int64)
        return cls(calendar, [], nothing, nothing, dict.fromkeys(value_columns(quantiles), np.empty((0, 1))))

    def __len__(self) -> int:
        return len(self.site)

    @property
    def steps(self) -> np.ndarray:
        return np.arange(1, self.values["forecast"].shape[1] + 1)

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
        return pd.DataFrame(keys | {name: column.ravel() for name, column in self.values.items()}, copy=False)

    def lines(self) -> Iterator[bytes]:
        """Blocks of whole lines. A JSON array is cells with commas between, and its encoder is quick to write each
        number in the shortest form that reads back exactly."""
        steps = self.steps
        ticks, at = self._ticks()
        sites = _verbatim(_BREAK + _cell(name) for name in self.names)
        times = _verbatim(str(label).encode() for label in self.calendar.labels(ticks).tolist())
        entries = max(BLOCK // len(steps), 1)
        for first in range(0, len(self), entries):
            part = slice(first, first + entries)
            cells = np.empty((len(at[part]), len(steps), len(KEYS) + len(self.values)), object)
            cells[..., 0] = sites[self.site[part], None]
            cells[..., 1] = times[at[part], None]
            cells[..., 2] = times[at[part, None] + steps]
            cells[..., 3] = steps.astype(object)
            for position, column in enumerate(self.values.values(), len(KEYS)):
                cells[..., position] = column[part]
                cells[..., position][~np.isfinite(column[part])] = _verbatim([b""])
            text = msgspec.json.encode(cells.ravel().tolist())
            yield text[len(b"[" + _BREAK) : -len(b"]")].replace(b"," + _BREAK, b"\n") + b"\n"

    def _ticks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each tick that is mentioned, once, and where among them each entry's cutoff is. Its steps follow it."""
        ticks = np.unique(np.unique(self.cutoff)[:, None] + np.arange(len(self.steps) + 1))
        return ticks, ticks.searchsorted(self.cutoff)


def line(texts: Sequence[str]) -> bytes:
    return b",".join(map(_cell, texts)) + b"\n"


def _verbatim(texts: Iterable[bytes]) -> np.ndarray:
    return np.fromiter(map(msgspec.Raw, texts), object)


def _cell(text: str) -> bytes:
    """An apostrophe stops a spreadsheet from running the text as a formula."""
    if re.match(r"'*\s*[=+\-@]|'*[\t\r]", text) and not re.fullmatch(r"[-+]?[\d.]+", text):
        text = "'" + text
    if re.search(r'[,;#"\t\r\n]', text):  # some spreadsheets split at a semicolon or a tab too
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")
