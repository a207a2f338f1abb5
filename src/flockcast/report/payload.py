"""The page's data, as JSON that fits in a budget of bytes. Sites that need attention are served first."""

from collections import Counter, defaultdict

import msgspec
import networkx as nx
import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.report import incidents, standing, wording
from flockcast.report.comparison import compared, comparison
from flockcast.report.content import Content, Run, Site
from flockcast.report.detail import brief, detail, drawn_ticks, scored_steps, weakest
from flockcast.report.incidents import Json

CHARTS = 300  # sites that can be drawn
WORST = 5
EDGES = 4_000
TABLE_SHARE = 0.55  # of the budget, the most that the table of sites may take
TIME_BYTES = 80  # the most that one tick's place on the axis and its label take
NETWORK_BYTES = 12 * EDGES + 40 * CHARTS
COLUMNS = ("mae", "relative_rmse", "recent_relative_rmse", "coverage")


def payload(content: Content, budget: int) -> str:
    run = content.run
    figures = {name: standing.figure(content, name) for name in COLUMNS}
    alerts = standing.newest_first(content)
    worst = standing.worst_first(content, figures["relative_rmse"], figures["recent_relative_rmse"])
    episodes, sites = incidents.open_first(content.episodes), {site.name: site for site in content.sites}
    alerts_of, episodes_of = defaultdict(list), defaultdict(list)
    for alert in alerts:
        alerts_of[alert.site].append(alert)
    for episode in episodes:
        episodes_of[episode.site].append(episode)
    glitches = [alert for alert in alerts if alert.kind == "glitch" and alert.site in sites]
    of_groups = _of_groups(content)

    page: Json = {
        "run": _run(content),
        "overall": _overall(content, figures),
        "alerts": None if content.alerts is None else incidents.alerts_listed(alerts, sites, run.calendar),
        "episodes": None if content.episodes is None else incidents.episodes_listed(episodes, run.calendar),
        "comparison": comparison(content),
        "worst": [wording.shorten(content.sites[index].name) for index in worst[:WORST]],
    }
    budget -= len(encode(page)) + NETWORK_BYTES

    rows: dict[int, Json] = {}
    table_budget = int(budget * TABLE_SHARE)
    for index in standing.by_attention(content, worst, alerts):
        site = content.sites[index]
        row = _row(site, index, figures) | {"alerts": len(alerts_of[site.name])} | of_groups.get(site.name, {})
        size = len(encode(row)) + 1
        if size > table_budget:
            break
        rows[index] = row
        table_budget -= size
        budget -= size

    charted: list[int] = []
    ticks: set[int] = set()
    for index in list(rows)[:CHARTS]:
        site = content.sites[index]
        # A site's glitch is in its totals' readings too, and must not flatten their charts.
        inherited = [alert for alert in glitches if sites[alert.site].belongs_to(site)] if site.is_total else []
        chart = encode(detail(site, run, alerts_of[site.name] + inherited, episodes_of[site.name]))
        fresh = set(drawn_ticks(site, run.horizon)) - ticks
        budget -= len(chart) + TIME_BYTES * (len(fresh) + 1)
        if budget < 0:
            break
        rows[index]["chart"] = msgspec.Raw(chart)
        charted.append(index)
        ticks |= fresh

    timeline = np.array(sorted(ticks), np.int64)  # shared by the sites, which mostly cover the same times
    for index in charted:
        rows[index]["start"] = int(timeline.searchsorted(drawn_ticks(content.sites[index], run.horizon).start))
    page["times"] = {"x": _axis(run.calendar, timeline), "labels": wording.when(run.calendar, timeline)}
    page["sites"] = [rows[index] for index in sorted(rows)]
    page["network"] = _network(run, [content.sites[index].name for index in sorted(rows)])
    return encode(page).decode()


def encode(value: object) -> bytes:
    """NaN becomes null, NumPy's scalars become Python's, and no name can end the script that holds it."""
    return msgspec.json.encode(value, enc_hook=np.generic.item).replace(b"<", b"\\u003c")


def _run(content: Content) -> Json:
    run, calendar = content.run, content.run.calendar
    steps = scored_steps(run.horizon).tolist()
    scored = [tick for site in content.sites for tick in site.scored or ()]
    return {
        "target": run.target and wording.shorten(run.target),
        "count": sum(not site.is_total for site in content.sites),
        "level": run.level,
        "horizon": run.horizon,
        "steps": steps,
        "ahead": [wording.duration(calendar, step) for step in steps],
        "seasons": [wording.duration(calendar, season) for season in sorted(run.seasons)],
        "dated": _dated(calendar),
        "zone": calendar.zone,
        "newest": wording.when(calendar, [max(site.tick for site in content.sites)])[0] if content.sites else None,
        "scored": wording.when(calendar, [min(scored), max(scored)]) if scored else None,
        "trainer": run.trainer,
        "graph": run.graph,
        "live": run.live,
        "made": run.made and f"{run.made:%H:%M:%S %Z}".strip(),
        "waiting": len(content.waiting),
        "compare": run.compare and wording.shorten(run.compare, 40),
        "foundation": run.foundation and wording.shorten(run.foundation),
        "groupings": list(dict.fromkeys(wording.shorten(name) for site in content.sites for name in site.groups)),
        "sum": next((wording.duration(calendar, site.sums.steps[-1]) for site in content.sites if site.sums), None),
    }


def _overall(content: Content, figures: dict[str, standing.Figure]) -> Json:
    steps = scored_steps(content.run.horizon) - 1
    members = [site for site in content.sites if not site.is_total]
    curves = [site.curve for site in members if site.curve is not None]
    table = np.full((len(curves), max(map(len, curves), default=0)), np.nan)
    for row, curve in zip(table, curves, strict=True):
        row[: len(curve)] = np.where(np.isfinite(curve), curve, np.nan)
    return {
        "relative_rmse": brief(figures["relative_rmse"].overall[steps]),
        "coverage": brief(figures["coverage"].overall[steps]),
        "weakest": weakest(figures["coverage"].overall, content.run),
        "curve": brief(standing.geometric_mean(table)),
        "alone": float(standing.geometric_mean(np.array([site.relative_to_alone for site in members], float))),
    }


def _row(site: Site, index: int, figures: dict[str, standing.Figure]) -> Json:
    """Each score is a triple: over all steps, at the first, and at the last."""
    places = wording.decimals(site)
    scores = {name: brief([of.average[index], of.first[index], of.last[index]]) for name, of in figures.items()}
    optional = {
        "total": site.is_total or None,
        "groups": [list(map(wording.shorten, pair)) for pair in site.groups.items()] or None,
        "sum": site.sums and round(float(site.sums.bands[0, -1]), places),
        "compared": compared(site.backtest),
    }
    return {
        "name": wording.shorten(site.name),
        "places": places,
        "next": round(float(site.coming.forecast[0]), places),
        "scores": [scores[name] for name in COLUMNS],
        "alone": brief(np.array([site.relative_to_alone], float))[0],
        **{name: value for name, value in optional.items() if value is not None},
    }


def _of_groups(content: Content) -> dict[str, Json]:
    """For each group's total: how many sites it has, and its share of all that is forecast."""
    members = Counter(pair for site in content.sites if not site.is_total for pair in site.groups.items())
    whole = next((site.coming.forecast.sum() for site in content.sites if site.is_total and not site.groups), np.nan)
    return {
        site.name: {"members": members[pair], "share": site.coming.forecast.sum() / whole if whole > 0 else None}
        for site in content.sites
        if site.is_total
        for pair in site.groups.items()
    }


def _dated(calendar: Calendar) -> bool:
    """Plotly's axis of dates cannot part times within a millisecond."""
    return calendar.unit != "number" and not (calendar.unit == "elapsed" and calendar.step < 1000)


def _axis(calendar: Calendar, ticks: np.ndarray) -> list[str] | list[float]:
    """Places on the axis, for ticks in order. Dates are text, which Plotly does not shift to the reader's zone."""
    if not _dated(calendar):
        return (calendar.times(ticks) if calendar.unit == "number" else ticks).tolist()
    clock = calendar.moments(ticks).tz_localize(None).to_numpy()
    clock = np.maximum.accumulate(clock)  # so that a line does not double back with the clock
    return [text.replace("T", " ").removesuffix(":00.000") for text in np.datetime_as_string(clock, "ms").tolist()]


def _network(run: Run, names: list[str]) -> Json | None:
    """The linked sites, by their rows in the table. Too many would draw as a blot."""
    rows = {name: row for row, name in enumerate(names)}
    if len(names) > CHARTS + 1 or len(run.edges) > EDGES:
        return None
    edges = sorted((rows[a], rows[b]) for a, b in run.edges if a in rows and b in rows)
    if not edges:
        return None
    graph = nx.Graph()
    graph.add_nodes_from(sorted({row for edge in edges for row in edge}))
    graph.add_edges_from(edges)
    layout = nx.spring_layout(graph, seed=0, iterations=100) if run.graph == "edges" else nx.circular_layout(graph)
    return {"nodes": [(row, *place.astype(float).round(3).tolist()) for row, place in layout.items()], "edges": edges}
