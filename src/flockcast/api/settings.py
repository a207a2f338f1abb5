"""A forecaster's arguments, checked."""

from collections.abc import Iterable

from msgspec.structs import force_setattr

from flockcast.options.model import SiteOptions
from flockcast.options.trainers import resolve
from flockcast.readings.calendar import infer_calendar
from flockcast.readings.calendar.holidays import check_holidays


class ForecasterSettings(SiteOptions, frozen=True, kw_only=True):
    """With what a table's `Layout` would say of the rows."""

    known: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    every: str | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        force_setattr(self, "trainer", resolve(self.trainer))
        force_setattr(self, "known", self.with_bounds(_names(self.known)))
        force_setattr(self, "categories", _names(self.categories))
        if self.holidays is not None:
            check_holidays(self.holidays)
        if self.every is not None or self.timezone is not None:
            infer_calendar([], self.every or "1h", self.timezone)  # so that a misspelling is found now


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))
