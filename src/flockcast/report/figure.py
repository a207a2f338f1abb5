"""One site's recent past and what comes next, as a Matplotlib figure."""

from typing import TYPE_CHECKING

import numpy as np

from flockcast.errors import InputError, first_few, require
from flockcast.report import wording
from flockcast.report.content import Content, Run, Site

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, INK, RED = "#1560bd", "#1c2430", "#c0341d"
# For ticks that are years, months, days, hours, minutes and seconds apart: their labels, and the axis's note.
DATE_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
OFFSETS = ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"]


def plot(content: Content, site: str | None = None) -> "Figure":
    """With no `site`, the total or the only site. The figure is not pyplot's, so nothing needs closing."""
    require("matplotlib", "plot", "a plot")
    from matplotlib.figure import Figure

    run, chosen = content.run, _find(content, site)
    count = min(len(chosen.past.actual), max(4 * run.horizon, 24))
    ticks = np.arange(chosen.tick + 1 - count, chosen.tick + 1 + run.horizon)
    actual = chosen.past.actual[-count:]
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    times = _time_axis(axes, run, ticks)

    members = {other.name for other in content.sites if chosen.is_total and other.belongs_to(chosen)}
    alerts = [
        alert
        for alert in content.alerts or ()
        if (alert.site == chosen.name and alert.kind != "silent") or (alert.site in members and alert.kind == "glitch")
    ]
    alerted = np.isin(ticks[:count], [alert.tick for alert in alerts])
    glitches = np.isin(ticks[:count], [alert.tick for alert in alerts if alert.kind == "glitch"])
    trusted = np.where(glitches, np.nan, actual)
    axes.plot(times[:count], trusted, color=INK, linewidth=1.2, marker="." if count <= 60 else "", label="reading")
    _draw_coming(axes, times[count:], chosen, run.level)
    axes.axvline(times[count - 1], color="#98a2b0", linewidth=0.8, linestyle=":")
    if alerted.any():
        limits = axes.get_ylim()  # a glitch is marked at the edge, so that it does not flatten the rest
        marks = np.where(glitches, np.clip(actual, *limits), actual)[alerted]
        axes.plot(times[:count][alerted], marks, "D", color=RED, markersize=5, clip_on=False, label="alert")
        axes.set_ylim(limits)

    ahead = wording.duration(run.calendar, run.horizon).removeprefix("1 ")
    title = f"{wording.shorten(chosen.name, 60)}: the next {ahead}" + ", from when it went silent" * chosen.is_silent
    axes.set_title(title, loc="left", parse_math=False)  # a dollar sign in a name is not TeX
    axes.set_ylabel(wording.shorten(run.target or "", 40), parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6eaf0")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return figure


def _find(content: Content, name: str | None) -> Site:
    for site in content.sites:
        is_default = (site.is_total and not site.groups) or len(content.sites) == 1
        if is_default if name is None else site.name == str(name):
            return site
    known = first_few([site.name for site in content.sites], 3)
    cause = "name the site to plot" if name is None else f"there is no site {name!r:.40}"
    raise InputError(f"{cause}; the sites are {known or 'none yet'}")


def _time_axis(axes: "Axes", run: Run, ticks: np.ndarray) -> np.ndarray:
    """Label the axis on the local clock, and return the ticks' places on it."""
    from matplotlib import dates

    if run.calendar.unit == "number":
        return run.calendar.times(ticks)
    moments = run.calendar.moments(ticks)
    locator = dates.AutoDateLocator(tz=moments.tz)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(
        dates.ConciseDateFormatter(locator, moments.tz, DATE_FORMATS, offset_formats=OFFSETS)
    )
    axes.set_xlabel(run.calendar.zone or "")
    return moments.to_pydatetime()


def _draw_coming(axes: "Axes", times: np.ndarray, site: Site, level: float) -> None:
    """The band, and a fan of the quantiles, paired from the outside in."""
    levels = sorted(site.quantiles)
    ranges = [(site.coming.lower, site.coming.upper, f"{100 * level:g}% range")]
    for low, high in list(zip(levels, reversed(levels), strict=True))[: len(levels) // 2]:
        label = f"quantiles {low:g} to {high:g}" if low == levels[0] else ""
        ranges.append((site.quantiles[low], site.quantiles[high], label))
    axes.plot(times, site.coming.forecast, color=BLUE, marker="o" if len(times) <= 12 else "", label="forecast")
    for depth, (lower, upper, label) in enumerate(ranges):
        alpha = 0.15 if depth == 0 else min(0.22, 0.5 / len(ranges))
        if len(times) == 1:
            axes.vlines(times, lower, upper, color=BLUE, alpha=2 * alpha, linewidth=8, label=label)
        else:
            axes.fill_between(times, lower, upper, color=BLUE, alpha=alpha, linewidth=0, label=label)
    if len(levels) % 2:
        middle = levels[len(levels) // 2]
        style = "_" if len(times) == 1 else "--"
        axes.plot(times, site.quantiles[middle], style, color=BLUE, linewidth=0.8, label=f"quantile {middle:g}")
