"""Prometheus gauges by site, so that its rules can act on forecasts."""

from collections.abc import Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from flockcast.model.panels import FORECAST, LOWER, QUANTILES, UPPER
from flockcast.readings.calendar import Calendar
from flockcast.serve.engine.answers import Json
from flockcast.serve.gateway.views import Status

BANDS = {
    FORECAST: ("forecast", "The forecast for a step ahead."),
    LOWER: ("forecast_lower", "The lower end of its interval."),
    UPPER: ("forecast_upper", "The upper end of its interval."),
}
SUMMARIES = {
    "silent": "1 while the site's rows are overdue.",
    "held": "Rows that are held until the site reaches their times.",
    "recent_rmse": "Recent RMSE one step ahead.",
    "recent_relative_rmse": "The same, over that of the last value.",
    "recent_coverage": "The share of recent readings that were within the interval made one step before.",
}


class SiteMetrics(Collector):
    def __init__(self, calendar: Calendar, levels: Sequence[float], steps: Sequence[int]) -> None:
        self._calendar, self._levels, self._steps = calendar, levels, steps
        self._statuses: Sequence[Status] = ()
        self._summaries: Sequence[Json] = ()

    def text(self, statuses: Sequence[Status], summaries: Sequence[Json]) -> bytes:
        self._statuses, self._summaries = statuses, summaries
        return generate_latest(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for band, (name, meaning) in BANDS.items():
            yield self._by_step(_family(name, meaning, "step"), band)
        quantiles = _family("forecast_quantile", "A quantile of the forecast.", "step", "quantile")
        for band, level in enumerate(self._levels, QUANTILES):
            self._by_step(quantiles, band, str(level))
        yield quantiles
        yield from self._latest()
        for key, meaning in SUMMARIES.items():
            family = _family(f"site_{key}", meaning)
            for summary in self._summaries:
                if summary[key] is not None:
                    family.add_metric([summary["site"]], summary[key])
            yield family

    def _by_step(self, family: GaugeMetricFamily, band: int, *labels: str) -> GaugeMetricFamily:
        for site in self._statuses:
            values = site.bands[band].tolist()
            for step in self._steps:
                family.add_metric([site.name, str(step), *labels], values[step - 1])
        return family

    def _latest(self) -> Iterator[GaugeMetricFamily]:
        cutoff = _family("cutoff_seconds", "The time that the forecast is from: since 1970, or the plain number.")
        reading = _family("reading", "The reading at the cutoff.")
        episode = _family("episode_open", "1 while the site has an open episode of that kind.", "kind")
        ticks, calendar = [site.cutoff for site in self._statuses], self._calendar
        times = calendar.times(ticks) if calendar.unit == "number" else calendar.moments(ticks).asi8 / 1e6
        for site, time in zip(self._statuses, times.tolist(), strict=True):
            cutoff.add_metric([site.name], time)
            if site.reading is not None:
                reading.add_metric([site.name], site.reading)
            for kind in site.open_kinds:
                episode.add_metric([site.name, kind], 1)
        yield from (cutoff, reading, episode)


def _family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"flockcast_{name}", meaning, labels=["site", *labels])
