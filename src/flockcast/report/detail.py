"""What the page needs to draw one site, as values for JSON."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np

from flockcast.report import wording
from flockcast.report.content import Alert, Band, Past, Run, Site
from flockcast.report.incidents import Json, episodes_drawn

if TYPE_CHECKING:
    from flockcast.model.monitors.episodes import Episode

STEPS = 48  # the most whose scores are shown, of a long horizon
COVARIATES = 5  # named in an explanation; weaker ones are summed
HELPERS = 5
LEFT_OUT = 5  # of a total, that are named
QUANTILES = 25
OWN_PARTS = ("level", "seasons", "holidays", "rest")


def scored_steps(horizon: int) -> np.ndarray:
    return evenly_spaced(horizon, STEPS) + 1


def drawn_ticks(site: Site, horizon: int, alerts: list[Alert], episodes: "list[Episode]") -> list[range]:
    """Of each earlier stretch, and last of the past with what comes next. That goes on until a silence was found."""
    latest = [*(alert.tick for alert in alerts), *(episode.time for episode in episodes)]
    earlier = [range(last + 1 - len(past.actual), last + 1) for last, past in site.earlier.items()]
    return [*earlier, range(site.tick + 1 - len(site.past.actual), max([site.tick + horizon, *latest]) + 1)]


def detail(site: Site, run: Run, alerts: list[Alert], episodes: "list[Episode]") -> Json:
    places = wording.decimals(site)
    steps = scored_steps(run.horizon) - 1
    scores = {column.name: getattr(site.scores, column.name) for column in fields(site.scores)}
    levels = np.sort(list(site.quantiles))[evenly_spaced(len(site.quantiles), QUANTILES)].tolist()
    helpers = sorted(site.helpers.items(), key=lambda helper: -helper[1])[:HELPERS]

    def band(values: Band | None) -> Json | None:
        return {name: _rounded(column, places) for name, column in values._asdict().items()} if values else None

    def stretch(past: Past, ticks: range) -> Json:
        marks = {(int(alert.tick) - ticks.start, alert.kind) for alert in alerts if int(alert.tick) in ticks}
        return {
            "length": len(ticks),
            "actual": _rounded(past.actual, places),
            "near": band(past.near),
            "far": band(past.far) if run.horizon > 1 else None,
            "marks": sorted(marks),
            "episodes": episodes_drawn(episodes, site, ticks, past.actual),
        }

    pasts = [*site.earlier.values(), site.past]
    return {
        "stretches": list(map(stretch, pasts, drawn_ticks(site, run.horizon, alerts, episodes))),
        "coming": band(site.coming),
        "quantiles": [(level, _rounded(site.quantiles[level], places)) for level in levels],
        "parts": [(name, _rounded(values, places)) for name, values in _main_parts(site.parts)],
        "unplanned": [(wording.shorten(name), steps) for name, steps in site.unplanned.items()],
        "sums": _sums(site, run, levels, places),
        "left_out": _left_out(site, run),
        "new": site.is_new,
        "suspect": site.suspect,
        "skipped": site.skipped,
        "scored": wording.when(run.calendar, site.scored) if site.scored else None,
        "scores": {name: brief(values[steps]) for name, values in scores.items() if values is not None},
        "count": int(site.scores.count[0]),
        "weakest": weakest(site.scores.coverage, run),
        "curve": None if site.curve is None else brief(site.curve),
        "helpers": [(wording.shorten(name), _of_rmse(share)) for name, share in helpers],
    }


def weakest(coverage: np.ndarray, run: Run) -> Json | None:
    """The step whose band held least often, which need not be among those shown."""
    if np.isnan(coverage).all():
        return None
    step = int(np.nanargmin(coverage))
    return {"coverage": float(coverage[step]), "ahead": wording.duration(run.calendar, step + 1)}


def brief(values: np.ndarray | list[float]) -> list[float]:
    """To four significant digits, but with every digit before the point."""
    return [float(f"{value:.0f}" if abs(value) >= 1e4 else f"{value:.4g}") for value in np.asarray(values).tolist()]


def _sums(site: Site, run: Run, levels: list[float], places: int) -> list[Json]:
    """The values of each are its band, and then its quantile for each of `levels`."""
    if site.sums is None:
        return []
    band = len(Band._fields)
    rows = [*range(band), *(band + list(site.quantiles).index(level) for level in levels)]
    return [
        {"steps": steps, "span": wording.duration(run.calendar, steps), "values": _rounded(values, places)}
        for steps, values in zip(site.sums.steps, site.sums.bands[rows].T, strict=True)
    ]


def _left_out(site: Site, run: Run) -> Json | None:
    if not site.left_out:
        return None
    names = sorted(site.left_out, key=lambda name: -site.left_out[name])[:LEFT_OUT]
    times = wording.when(run.calendar, [site.left_out[name] for name in names])
    return {"count": len(site.left_out), "sites": list(zip(map(wording.shorten, names), times, strict=True))}


def _of_rmse(share: float) -> float:
    """A share of the squared error as one of the RMSE, which is what the page means by the error."""
    return 1 - max(1 - float(share), 0) ** 0.5


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """The indices of all of `count` things, or of `most` of them, evenly from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _rounded(values: np.ndarray, places: int) -> list[float]:
    """Whole numbers lose their ".0", which would be a quarter of the bytes."""
    rounded = np.round(np.asarray(values, float), places).tolist()
    return [int(value) if value.is_integer() and abs(value) < 1e15 else value for value in rounded]


def _main_parts(parts: Mapping[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    covariates = sorted((name for name in parts if name not in OWN_PARTS), key=lambda name: -np.abs(parts[name]).sum())
    weak = covariates[COVARIATES:] if len(covariates) > COVARIATES + 1 else []
    main = [(wording.shorten(name), values) for name, values in parts.items() if name not in (*weak, "rest")]
    if weak:
        main.append((f"{len(weak)} other inputs", np.sum([parts[name] for name in weak], axis=0)))
    if "rest" in parts:
        main.append(("rest", parts["rest"]))
    return main
