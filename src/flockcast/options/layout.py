"""What the user says about a table. This loads no table reader, so `--help` and a live node can use it."""

import math
import re
from typing import Annotated

import msgspec

from flockcast.errors import InputError, whole
from flockcast.options.flags import Flag
from flockcast.options.limits import COVARIATES, LATENESS, VALUE, check

# The flags that also describe rows that come one at a time.
OF_ROWS = ("target", "time", "every", "timezone", "past", "known", "categories", "counter")

_CHOICES = {
    "dates": ("dmy", "mdy", "ymd", "serial", "number"),
    "decimal": (".", ","),
    "duplicates": ("mean", "min", "max", "sum"),
}
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f]")
_NO_WIDTH = re.compile("[\u200b\u2060\ufeff]")

Text = str | None
Names = tuple[str, ...]


class Carryover(msgspec.Struct, frozen=True):
    """What the reader of one night's file leaves for the next."""

    units: dict[str, str] = {}  # of each column that has had numbers; "" for none
    doubted: float | None = None  # the time of a lone row that was set aside, unless true rows have gone on since
    snaps: bool | None = None  # whether rows come one to a step with jitter, once a file has shown how they come
    keys: tuple[str, ...] = ()  # the unused columns that tell the rows of one site and time apart


class Layout(msgspec.Struct, frozen=True):
    """How to read a table. A flag about a file's spelling is revisable: it may differ from night to night."""

    target: Annotated[Text, Flag("COL", "The column to forecast.", default="y, or the only one left")] = None
    time: Annotated[Text, Flag("COL", "The time column, or several, as in year,month,day,hour.")] = None
    site: Annotated[Text, Flag("COL", "The column of site names, or several.", default="unique_id or site")] = None
    past: Annotated[Names, Flag("A,B", "Covariates known up to the cutoff.")] = ()
    known: Annotated[Names, Flag("C,D", "Covariates also known for the time being forecast.")] = ()
    wide: Annotated[bool, Flag("", "Each column is a site.")] = False
    timezone: Annotated[Text, Flag("ZONE", "The local clock, such as Europe/Paris.")] = None
    encoding: Annotated[Text, Flag("NAME", "Of a text file, such as cp1252.", default="UTF-8", revisable=True)] = None
    every: Annotated[Text, Flag("STEP", "The time step, such as 15min, 1h, 1d, 1B or 1mo.")] = None
    dates: Annotated[Text, Flag("dmy|mdy|ymd|serial|number", "How to read ambiguous dates.", revisable=True)] = None
    decimal: Annotated[Text, Flag(".|,", "The decimal mark, where it is ambiguous.", revisable=True)] = None
    duplicates: Annotated[
        Text,
        Flag("mean|min|max|sum", "How to merge values for one site and time. Sum counts every row.", revisable=True),
    ] = None
    missing: Annotated[Names, Flag("A,B", "Further words or numbers that mean a missing value.", revisable=True)] = ()
    categories: Annotated[Names, Flag("A,C", "Covariates that are categories. In a table, text ones are.")] = ()
    sheet: Annotated[Text, Flag("NAME", "The sheet of a workbook.", revisable=True)] = None
    usual_decimal: Text = None  # the mark of earlier files, for one that does not show its own
    time_format: Annotated[Text, Flag("PATTERN", "Of unusual times, such as '%d.%m.%Y %Hh%M'.", revisable=True)] = None
    fill: Annotated[Text, Flag("last|NUMBER", "What a step with no reading holds.", revisable=True)] = None
    skip_bad_rows: Annotated[bool, Flag("", "Set unreadable rows aside, and go on.", revisable=True)] = False
    memory: Carryover | None = None
    censored: Annotated[Text, Flag("COL", "1 where the reading is only a lower bound, as when stock ran out.")] = None
    group: Annotated[Names, Flag("A,B", "Each site's brand, region or kind. The first sets who shares.")] = ()
    issued: Annotated[Text, Flag("COL", "When each forecast of the --known columns was issued.")] = None
    compare: Annotated[
        Text, Flag("COL", "The forecast in use today. It is scored, and is never an input.", revisable=True)
    ] = None
    limits: Names = ()  # the columns of --alert-above and --alert-below
    bounds: Names = ()  # those of `known` that --min and --max put there
    footnotes: Annotated[Names, Flag("p,e", "Marks after a number that leave it as it is.", revisable=True)] = ()
    counter: Annotated[bool, Flag("", "The target is a running total. Forecast its rise in each step.")] = False
    lateness: Annotated[
        int, Flag("STEPS", "With --state, how late a row may come, or be corrected.", revisable=True)
    ] = 48

    def __post_init__(self) -> None:
        check("the number of covariates", len(self.past) + len(self.known), COVARIATES)
        whole("--lateness", self.lateness, 0, LATENESS)
        for flag, choices in _CHOICES.items():
            if getattr(self, flag) not in (None, *choices):
                raise InputError(f"--{flag} must be {' or '.join(map(repr, choices))}, not {getattr(self, flag)!r}")
        if not abs(self._fill_value or 0) <= VALUE:
            raise InputError(f"--fill must be last or a number, such as 0, not {self.fill!r:.40}")
        if self.wide and self.site:
            raise InputError("--wide takes the sites from the column names, so leave out --site")
        if others := {*self.categories} - {*self.past, *self.known}:
            raise InputError(f"--categories names {min(others)!r}, which must also be in --past or --known")
        for flag in ("censored", "group", "compare") if self.wide else ():
            if getattr(self, flag):
                raise InputError(f"--{flag} needs a row for each site and time, so it cannot go with --wide")
        if self.issued and not self.known:
            raise InputError("--issued dates the forecasts of the --known columns, so name those too")

    @property
    def companions(self) -> Names:
        """The columns that are read beside the target, row by row."""
        names = *self.past, *self.known, self.censored, self.compare, *self.limits
        return tuple(dict.fromkeys(name for name in names if name))

    @property
    def has_decimal_comma(self) -> bool:
        """As --decimal says, or else as earlier files showed."""
        return (self.decimal or self.usual_decimal) == ","

    @property
    def _fill_value(self) -> float | None:
        """The number that --fill gives, if it gives one."""
        try:
            return None if self.fill is None or self.fill == "last" else float(self.fill)
        except ValueError:
            return math.nan


def fold(name: str) -> str:
    """A column's name, less its case and spacing."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def plain_spaces(name: str) -> str:
    """A name as it looks: a no-break space is a space, and a space of no width is nothing."""
    return _ODD_SPACE.sub(" ", _NO_WIDTH.sub("", name)).strip()
