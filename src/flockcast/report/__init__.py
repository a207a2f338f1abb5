"""Forecasts for people to read: an offline page, a Matplotlib figure and a notebook's display, all from `Content`."""

from flockcast.report.content import Content
from flockcast.report.figure import plot
from flockcast.report.notebook import summary_html
from flockcast.report.page import render
from flockcast.report.standing import to_draw, to_list_and_draw

__all__ = ["Content", "plot", "render", "summary_html", "to_draw", "to_list_and_draw"]
