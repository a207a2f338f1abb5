"""report.html: one file, with its data, style and script inside it."""

import json
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

if TYPE_CHECKING:
    from flockcast.replay.flock import Flock
    from flockcast.replay.site import Site

SITES = 250  # drawn one by one; the totals cover them all
STEPS = 48  # the most that are drawn of a long horizon
EDGES = 4_000


def render(flock: "Flock", metrics: dict[str, Any]) -> str:
    sites = dict(list(flock.sites.items())[:SITES])
    steps = np.unique(np.linspace(1, flock.options.horizon, STEPS).round().astype(int)).tolist()
    spans = {name: _span(site) for name, site in sites.items()}
    ticks = np.unique(np.concatenate(list(spans.values())))
    curves = np.array([site.scores.curve for site in flock.sites.values()])
    graph = nx.Graph()
    graph.add_nodes_from(sites)
    graph.add_edges_from(
        (name, other)
        for name, site in sites.items()
        if site.model.place
        for other in site.model.place.neighbours
        if other in sites
    )
    layout = (
        nx.circular_layout(graph)
        if isinstance(flock.options.graph, str)
        else nx.spring_layout(graph, seed=0, iterations=300)
    )
    numbers = {name: number for number, name in enumerate(sites)}
    data = {
        "target": flock.layout.target or "each column",
        "calendar": flock.calendar.describe(),
        "options": metrics["options"],
        "count": len(flock.sites),
        "steps": steps,
        "times": [str(label) for label in flock.calendar.labels(ticks)],
        "overall": _by_step(metrics["overall"], steps),
        "curve": _curve(curves),
        "edges": [(numbers[a], numbers[b]) for a, b in graph.edges][:EDGES],
        "sites": [
            {
                "name": name,
                "first": int(ticks.searchsorted(spans[name][0])),
                "place": layout[name].round(3).tolist(),
                "scores": _by_step(metrics["sites"][name], steps),
                "curve": _curve(site.scores.curve[None]),
                **_series(site),
            }
            for name, site in sites.items()
        ],
    }
    page, style, script = (
        files(__name__).joinpath(f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    text = text.replace("<", "\\u003c")  # so that no name can end the script
    return page.replace("/*style*/", style).replace("/*script*/", script).replace("/*data*/", text)


def _span(site: "Site") -> np.ndarray:
    last = site.model.front.tick
    return np.arange(last + 1 - min(site.scores.rows, len(site.scores.tail)), last + 1 + site.horizon)


def _series(site: "Site") -> dict[str, Any]:
    """Values as whole numbers of a `unit` above a `base`: short, and as fine for 1e-12 as for 1e12 plus a little."""
    tail, latest = site.scores.tail[-site.scores.rows :].T, site.latest
    readings = tail[0][np.isfinite(tail[0])]
    base = float(np.median(readings)) if len(readings) else 0.0
    unit = (float(np.median(np.abs(readings - base)) or np.ptp(readings)) if len(readings) else 0.0) / 1000 or 1e-3

    def whole(rows: np.ndarray) -> list[list[int | None]]:
        return [
            [round(value) if np.isfinite(value) else None for value in row] for row in ((rows - base) / unit).tolist()
        ]

    return {"base": base, "unit": unit, "tail": whole(tail[: 4 if site.horizon == 1 else 7]), "latest": whole(latest)}


def _by_step(scores: dict[str, dict[str, Any]], steps: list[int]) -> dict[str, list[float | None]]:
    return {name: [_short(scores[str(step)].get(name)) for step in steps] for name in scores["1"]}


def _curve(curves: np.ndarray) -> list[float | None]:
    with np.errstate(all="ignore"):
        logs = np.ma.masked_invalid(np.log(curves[:, 0] / curves[:, 1]) / 2)
    return [_short(value) for value in np.ma.exp(logs.mean(axis=0)).tolist()]


def _short(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
