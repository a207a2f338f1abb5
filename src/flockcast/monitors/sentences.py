"""What an episode says. A sentence never has the site's name, which is the user's text."""

from flockcast.calendar import Calendar
from flockcast.kernels.records import Record
from flockcast.monitors.tracker import KINDS

SILENT = "No reading has come for much longer than this site's usual gaps."


def label(tick: int, calendar: Calendar | None) -> str | float:
    """A time as files have it. Without a calendar, it is the row's number."""
    return calendar.labels([tick]).tolist()[0] if calendar else tick


def describe(finding: Record, calendar: Calendar | None) -> str:
    return f"The reading {finding['actual']:.4g} is {KINDS[finding['kind']]}; {finding['forecast']:.4g} was forecast."
