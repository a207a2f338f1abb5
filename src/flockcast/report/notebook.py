"""A run in a few lines, for a notebook to display."""

from collections import Counter
from html import escape

import numpy as np

from flockcast.report import standing, wording
from flockcast.report.content import Content

ROWS = 10


def summary_html(content: Content) -> str:
    """A fragment with no script and no style sheet. The sites that need attention come first."""
    run = content.run
    if not content.sites:
        return "<p>No site has a reading yet.</p>"
    error, coverage = standing.figure(content, "relative_rmse"), standing.figure(content, "coverage")
    counts = Counter(alert.site for alert in content.alerts or ())

    rows = []
    for index in standing.by_attention(content, standing.worst_first(content))[:ROWS]:
        site = content.sites[index]
        forecast, lower, upper = (wording.number(values[0], wording.decimals(site)) for values in site.coming)
        row = {
            "Site": wording.shorten(site.name, 60),
            "Next time": wording.when(run.calendar, [site.tick + 1])[0] + " (silent since)" * site.is_silent,
            "Forecast": forecast,
            f"{100 * run.level:g}% range": f"{lower} to {upper}",
            "Error": _against_last(error.average[index]),
            "In range": "–" if np.isnan(coverage.average[index]) else f"{coverage.average[index]:.0%}",
        }
        rows.append(row if content.alerts is None else row | {"Alerts": f"{counts[site.name]:,}"})

    sites = wording.counted(sum(not site.is_total for site in content.sites), "site")
    title = f"{wording.shorten(run.target, 60)} at {sites}" if run.target else sites
    ahead = wording.duration(run.calendar, run.horizon)
    head = "".join(f"<th>{escape(name)}</th>" for name in rows[0])
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row.values()) + "</tr>" for row in rows)
    note = "Error is against repeating the last reading. In range is how often the reading fell inside the range."
    if len(content.sites) > ROWS:
        note += f" Only the {ROWS} sites that most need attention are shown."
    # Jupyter and Colab would typeset what lies between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b>, forecast {ahead} ahead</p>'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p><small>{note}</small></p></div>"
    )


def _against_last(ratio: float) -> str:
    if np.isnan(ratio):
        return "–"
    return "the same" if abs(ratio - 1) < 0.01 else f"{abs(ratio - 1):,.0%} {'smaller' if ratio < 1 else 'larger'}"
