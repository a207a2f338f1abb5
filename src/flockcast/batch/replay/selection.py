"""Which of a replay's forecasts are written, and which are scored: --cutoffs, --steps and --score-from."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, time
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from flockcast.errors import InputError
from flockcast.options import limits
from flockcast.readings.calendar import Calendar, parse_time
from flockcast.readings.calendar.values import DAY
from flockcast.readings.tables.issues import first_cutoffs

Cutoffs = str | int | time | range
Steps = str | int | Iterable[int]
Time = str | float | datetime | np.datetime64

_ONLY_LAST = 2**62  # a stride that no series spans


@dataclass(frozen=True)
class Choice:
    """The flags, as far as they can be checked before the table is read."""

    stride: int = 1  # counted back from each site's last cutoff
    daily: time | None = None
    steps: tuple[int, ...] | None = None
    score_from: Time | Literal["last"] | None = None
    back: range | None = None  # the only cutoffs that are forecast from, in steps before each site's last
    first: int | None = None  # the tick of `score_from`, where that has been found already

    @classmethod
    def parse(cls, cutoffs: Cutoffs, steps: Steps | None, score_from: Time | None) -> Self:
        daily = _time_of_day(cutoffs)
        if score_from is not None and str(score_from) != "last":
            try:
                score_from = parse_time(score_from)
            except InputError as error:
                raise InputError(f"--score-from must be last or a time: {error}") from None
        chosen = None if steps is None else _steps(steps)
        if isinstance(cutoffs, range):
            return cls(1, None, chosen, score_from, _steps_back(cutoffs))
        return cls(1 if daily else _stride(cutoffs), daily, chosen, score_from)

    def first_tick(self, calendar: Calendar) -> int | None:
        if self.score_from in (None, "last"):
            return self.first
        try:
            return int(first_cutoffs(pd.Index([self.score_from]), calendar)[0])
        except InputError as error:
            raise InputError(f"--score-from: {error}") from None

    def to_tree(self, calendar: Calendar) -> list[Any]:
        back = self.back and (self.back.start, self.back.stop, self.back.step)
        daily = self.daily and self.daily.isoformat()
        return [self.stride, daily, self.steps, self.score_from == "last", back, self.first_tick(calendar)]

    @classmethod
    def from_tree(cls, tree: list[Any]) -> Self:
        stride, daily, steps, is_last, back, first = tree
        daily, steps, back = daily and time.fromisoformat(daily), steps and tuple(steps), back and range(*back)
        return cls(stride, daily, steps, "last" if is_last else None, back, first)


class Selection:
    """A choice, laid on the ticks of one run. `last` has each site's last cutoff, where that is not the span's end."""

    def __init__(self, choice: Choice, calendar: Calendar, horizon: int, span: range, last: Mapping[str, int]) -> None:
        self.steps = np.array(choice.steps or range(1, horizon + 1))
        if self.steps[-1] > horizon:
            raise InputError(
                f"--steps goes up to {self.steps[-1]:,}, so --horizon must be at least that, not {horizon}"
            )
        self._choice, self._calendar, self._span, self._last = choice, calendar, span, last
        self._daily = None if choice.daily is None else _daily_ticks(choice.daily, calendar, span)
        self._first = span.start if (first := choice.first_tick(calendar)) is None else first

    def first_scored(self, name: str) -> int:
        last, back = self._last_of(name), self._choice.back
        if self._choice.score_from != "last":
            return max(self._first, last - back[-1]) if back else self._first
        if self._daily is None:
            return last
        return int(self._daily[self._daily <= last].max(initial=min(last, self._span.start)))

    def scored(self, name: str, start: int, count: int) -> np.ndarray:
        """Whether each of `count` cutoffs from `start` is."""
        ticks = np.arange(start, start + count)
        chosen = ticks >= self.first_scored(name)
        return chosen & np.isin(self._last_of(name) - ticks, back) if (back := self._choice.back) else chosen

    def written(self, name: str, start: int, count: int) -> np.ndarray:
        ticks, chosen = np.arange(start, start + count), self.scored(name, start, count)
        if self._daily is not None:
            chosen &= np.isin(ticks, self._daily)
        elif self._choice.stride > 1:
            chosen &= (self._last_of(name) - ticks) % self._choice.stride == 0
        return chosen

    def notes(self) -> list[str]:
        calendar, span, stride = self._calendar, self._span, self._choice.stride
        if span and self._first >= span.stop:
            return ["--score-from is after the last reading, so only the latest forecast is made."]
        if span and calendar.unit == "elapsed" and stride < _ONLY_LAST and stride * calendar.step % DAY == 0:
            clock = calendar.moments(span[::-stride]).strftime("%H:%M")
            if clock.nunique() > 1:
                return [
                    f"The clocks change, so --cutoffs {stride} falls at {' and at '.join(clock.unique()[:2])}. "
                    f"--cutoffs {clock[0]} keeps to one local time."
                ]
        return []

    def _last_of(self, name: str) -> int:
        return self._last.get(name, self._span.stop - 1)


def _steps_back(cutoffs: range) -> range:
    if not (cutoffs and 0 <= cutoffs[0] <= cutoffs[-1] <= limits.GAP):
        raise InputError(f"a range of cutoffs counts steps back from the last, as in range(7, 35, 7), not {cutoffs}")
    return cutoffs


def _stride(cutoffs: object) -> int:
    number = int(cutoffs) if isinstance(cutoffs, str) and re.fullmatch(r"[0-9]{1,18}", cutoffs) else cutoffs
    if isinstance(number, Integral) and not isinstance(number, bool) and int(number) > 0:
        return min(int(number), _ONLY_LAST)
    if isinstance(cutoffs, str) and cutoffs in ("all", "last"):
        return 1 if cutoffs == "all" else _ONLY_LAST
    raise InputError(
        f"--cutoffs must be all, last or a whole number from 1 up, or a time such as 12:00, not {cutoffs!r:.40}"
    )


def _time_of_day(cutoffs: object) -> time | None:
    match = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?", str(cutoffs).strip())
    return match and time(int(match[1]), int(match[2]), int(match[3] or 0))


def _steps(steps: Steps) -> tuple[int, ...]:
    words = steps.split(",") if isinstance(steps, str) else steps if isinstance(steps, Iterable) else [steps]
    chosen: set[int] = set()
    for word in words:
        match = re.fullmatch(r"([0-9]{1,9})(?: ?[-–] ?([0-9]{1,9}))?", str(word).strip())
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= limits.HORIZON:
            chosen.clear()
            break
        chosen.update(range(first, last + 1))
    if not chosen:
        raise InputError(f"--steps must be steps from 1 to the horizon, such as 12-35 or 1,7,28, not {steps!r:.40}")
    return tuple(sorted(chosen))


def _daily_ticks(clock: time, calendar: Calendar, span: range) -> np.ndarray:
    """One for each day of the span, and of a year more. Where the clocks skip the time, it is the one an hour on."""
    if calendar.unit in ("number", "month") or calendar.length > DAY:
        raise InputError(f"--cutoffs {clock:%H:%M} needs times of day, and this series runs {calendar.describe()}")
    if not span:
        return np.empty(0, np.int64)
    first, last = calendar.moments([span.start, span.stop]).tz_localize(None).normalize()
    days = pd.date_range(first, last + pd.Timedelta(days=366), freq="B" if calendar.unit == "business" else "D")
    times = (days + pd.Timedelta(clock.isoformat())).as_unit("us")
    ticks = calendar.ticks(times)
    made = calendar.moments(ticks).tz_localize(None)
    if not (made == times).any():
        raise InputError(
            f"--cutoffs {clock:%H:%M} is not a time of this series, which runs {calendar.describe()}; "
            f"the nearest is {made[0]:%H:%M}"
        )
    return ticks
