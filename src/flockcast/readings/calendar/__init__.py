"""The grid of times that a series lives on. A *tick* is a position on it, counted from 1970 (or from zero)."""

from flockcast.readings.calendar.grid import Calendar
from flockcast.readings.calendar.inference import infer_calendar
from flockcast.readings.calendar.values import FIRST_YEAR, LAST_YEAR, parse_time

__all__ = ["FIRST_YEAR", "LAST_YEAR", "Calendar", "infer_calendar", "parse_time"]
