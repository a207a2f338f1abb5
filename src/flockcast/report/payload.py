"""The page's data, as JSON that fits in a budget of bytes. Sites that need attention are served first."""

from collections import Counter, defaultdict
from itertools import chain

import msgspec
import networkx as nx
import numpy as np

from flockcast.readings.calendar import Calendar
from flockcast.report import incidents, standing, wording
from flockcast.report.comparison import compared, comparison
from flockcast.report.content import Content, Run, Site
from flockcast.report.detail import brief, detail, drawn_ticks, scored_steps, weakest
from flockcast.report.incidents import Json

WORST = 5
LINKED, EDGES = 300, 4_000  # the most sites and links that are drawn as a network
NAMED = 20  # of the sites that have no forecast yet
TABLE_SHARE = 0.3  # of the budget, the most that the table of sites may take
TIME_BYTES = 80  # the most that one tick's place on the axis and its label take
NETWORK_BYTES = 12 * EDGES + 40 * LINKED
COLUMNS = ("mae", "relative_rmse", "recent_relative_rmse", "coverage")


def payload(content: Content, budget: int) -> str:
    run, sites = content.run, {site.name: site for site in content.sites}
    figures = {name: standing.figure(content, name) for name in COLUMNS}
    alerts, episodes = incidents.newest_first(content.alerts), incidents.open_first(content.episodes)
    worst = standing.worst_first(content)
    page: Json = {
        "run": _run(content),
        "overall": _overall(content, figures),
        "alerts": None if content.alerts is None else incidents.alerts_listed(alerts, sites, run.calendar),
        "episodes": None if content.episodes is None else incidents.episodes_listed(episodes, sites, run.calendar),
        "comparison": comparison(content),
        "worst": [wording.shorten(content.sites[index].name) for index in worst[:WORST]],
    }
    budget -= len(encode(page)) + NETWORK_BYTES

    order = standing.by_attention(content, worst)
    drawn = [name for name in standing.to_draw(content, order) if name in sites and sites[name].is_drawn]
    rows = _table(content, figures, drawn, order, int(budget * TABLE_SHARE))
    budget -= len(encode(list(rows.values())))
    charts, timeline = _charts(content, [sites[name] for name in drawn if name in rows], budget)
    page["times"] = {"x": _axis(run.calendar, timeline), "labels": wording.when(run.calendar, timeline)}
    names = [name for index in order if (name := content.sites[index].name) in rows]
    page["sites"] = [rows[name] | charts.get(name, {}) for name in names]
    page["network"] = _network(run, names)
    return encode(page).decode()


def _table(
    content: Content, figures: dict[str, standing.Figure], drawn: list[str], order: list[int], budget: int
) -> dict[str, Json]:
    """A row for each site that there is room for: those that are drawn, and then the others in `order`."""
    indices = {site.name: index for index, site in enumerate(content.sites)}
    alerts = Counter(alert.site for alert in content.alerts or ())
    troubled = {episode.site for episode in content.episodes or () if episode.ended is None}
    of_groups, rows = _of_groups(content), {}
    listed = list(dict.fromkeys([*map(indices.__getitem__, drawn), *order]))[: standing.ROWS]
    ticks = sorted({site.tick for site in content.sites if site.is_silent})
    labels = dict(zip(ticks, wording.when(content.run.calendar, np.array(ticks, np.int64)), strict=True))
    for index in listed:
        site = content.sites[index]
        row = _row(site, index, figures) | {"alerts": alerts[site.name]} | of_groups.get(site.name, {})
        if site.is_silent:  # what it forecast is for times that have passed
            row |= {"silent": labels[site.tick], "next": None, "sum": None}
        elif site.name in troubled:
            row["open"] = True
        if (budget := budget - len(encode(row)) - 1) < 0:
            break
        rows[site.name] = row
    return rows


def _charts(content: Content, drawn: list[Site], budget: int) -> tuple[dict[str, Json], np.ndarray]:
    """Of as many of `drawn` as there is room for, and their ticks. The sites mostly share those, so they come once."""
    run, sites = content.run, {site.name: site for site in content.sites}
    alerts_of, episodes_of = defaultdict(list), defaultdict(list)
    for alert in content.alerts or ():
        alerts_of[alert.site].append(alert)
    for episode in incidents.open_first(content.episodes):
        episodes_of[episode.site].append(episode)
    glitches = [alert for alert in content.alerts or () if alert.kind == "glitch" and alert.site in sites]

    found: dict[str, tuple[bytes, list[int]]] = {}
    ticks: set[int] = set()
    for site in drawn:
        # A site's glitch is in its totals' readings too, and must not flatten their charts.
        inherited = [alert for alert in glitches if sites[alert.site].belongs_to(site)] if site.is_total else []
        own = alerts_of[site.name] + inherited, episodes_of[site.name][: incidents.LISTED]
        chart, stretches = encode(detail(site, run, *own)), drawn_ticks(site, run.horizon, *own)
        fresh = {*chain(*stretches), stretches[-1].stop} - ticks  # with one more, as a margin
        if (budget := budget - len(chart) - TIME_BYTES * (len(fresh) + len(stretches))) < 0:
            break
        found[site.name] = chart, [stretch.start for stretch in stretches]
        ticks |= fresh
    timeline = np.array(sorted(ticks), np.int64)
    return {
        name: {"chart": msgspec.Raw(chart), "starts": timeline.searchsorted(starts).tolist()}
        for name, (chart, starts) in found.items()
    }, timeline


def encode(value: object) -> bytes:
    """NaN becomes null, NumPy's scalars become Python's, and no name can end the script that holds it."""
    return msgspec.json.encode(value, enc_hook=np.generic.item).replace(b"<", b"\\u003c")


def _run(content: Content) -> Json:
    run, calendar = content.run, content.run.calendar
    steps = scored_steps(run.horizon).tolist()
    scored = [tick for site in content.sites for tick in site.scored or ()]
    members = [site for site in content.sites if not site.is_total]
    return {
        "target": run.target and wording.shorten(run.target),
        "count": len(members),
        "groups": sum(site.is_total and bool(site.groups) for site in content.sites),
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
        "made": run.made and f"{run.made:%a} {run.made.day} {run.made:%b %Y, %H:%M:%S %Z}".strip(),
        "waiting": {"count": len(content.waiting), "names": list(map(wording.shorten, content.waiting[:NAMED]))},
        "unlisted": content.unlisted,
        "silent": sum(site.is_silent for site in members),
        "skipped": any(site.skipped for site in members),
        "unplanned": Counter(wording.shorten(name) for site in members for name in site.unplanned),
        "compare": run.compare and wording.shorten(run.compare, 40),
        "foundation": run.foundation and wording.shorten(run.foundation),
        "groupings": list(map(wording.shorten, dict.fromkeys(name for site in content.sites for name in site.groups))),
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
    """The linked sites, by their rows in the table. Too many would be unreadable."""
    rows = {name: row for row, name in enumerate(names)}
    if len(names) > LINKED + 1 or len(run.edges) > EDGES:
        return None
    edges = sorted((rows[a], rows[b]) for a, b in run.edges if a in rows and b in rows)
    if not edges:
        return None
    graph = nx.Graph()
    graph.add_nodes_from(sorted({row for edge in edges for row in edge}, key=names.__getitem__))
    graph.add_edges_from(edges)
    layout = nx.spring_layout(graph, seed=0, iterations=100) if run.graph == "edges" else nx.circular_layout(graph)
    return {"nodes": [(row, *place.astype(float).round(3).tolist()) for row, place in layout.items()], "edges": edges}
