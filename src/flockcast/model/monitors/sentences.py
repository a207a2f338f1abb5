"""What an episode says. A sentence never has the site's name, which is the user's text."""

import math

from flockcast.kernels.records import Record
from flockcast.model.monitors.ahead import ABOVE
from flockcast.model.monitors.detector import ERROR, LEVEL, NOISE
from flockcast.model.monitors.tracker import KINDS
from flockcast.readings.calendar import Calendar

SILENT = "No reading has come for much longer than this site's usual gaps."


def label(tick: int, calendar: Calendar | None) -> str | float:
    """A time as files have it. Without a calendar, it is the row's number."""
    return calendar.labels([tick]).tolist()[0] if calendar else tick


def describe(finding: Record, calendar: Calendar | None) -> str:
    actual, forecast = _numbers(finding["actual"], finding["forecast"])
    match KINDS[finding["kind"]]:
        case "glitch":
            return f"The reading, {actual}, is so far from its forecast of {forecast} that it may be a glitch."
        case "stuck":
            return f"The reading has stood at {actual} for much longer than it ever did."
        case "outside":
            return f"The reading, {actual}, is far outside the band around its forecast of {forecast}."
        case "expected":
            return _warning(finding, calendar)
    return _unusual(finding)


def _warning(finding: Record, calendar: Calendar | None) -> str:
    forecast, limit = _numbers(finding["forecast"], finding["bound"])
    side, time = "above" if finding["signal"] == ABOVE else "below", label(int(finding["time"]), calendar)
    chance = f"a chance of {finding['score']:.0%}" if finding["score"] < 0.99 else "near certainty"
    return f"The forecast for {time} is {forecast}, with {chance} of a reading {side} the limit of {limit}."


def _unusual(finding: Record) -> str:
    signal, span, rising = finding["signal"], int(finding["span"]), finding["value"] > finding["usual"]
    side = "above" if rising else "below"
    if signal == NOISE:
        now, usual = _numbers(finding["value"] ** 2, finding["usual"] ** 2, digits=2)
        change = "noisier" if rising else "steadier"
        return (
            f"The readings have become much {change}: they miss their forecasts by about {now}, and used to by {usual}."
        )
    actual, forecast = _numbers(finding["actual"], finding["forecast"])
    if signal == LEVEL:
        value, record = _numbers(finding["value"], finding["bound"])
        subject = f"The reading, {value}," if span == 1 else f"The mean of the last {span} readings, {value},"
        return f"{subject} is {side} this site's usual {'high' if rising else 'low'} of {record}."
    gap, usual = _numbers(abs(finding["value"]), finding["bound"], digits=3)
    side = "above" if finding["value"] > 0 else "below"
    if span == 1:
        against = f"its forecast of {forecast}" if signal == ERROR else "what is usual at this time"
        return f"The reading, {actual}, is {gap} {side} {against}. That gap is usually under {usual}."
    against = "their forecasts" if signal == ERROR else "what is usual at this time"
    return f"The last {span} readings average {gap} {side} {against}. That gap is usually under {usual}."


def _numbers(one: float, other: float, digits: int = 4) -> tuple[str, str]:
    """With enough digits to tell them apart."""
    while digits < 15 and one != other and _number(one, digits) == _number(other, digits):
        digits += 1
    return _number(one, digits), _number(other, digits)


def _number(value: float, digits: int) -> str:
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text
