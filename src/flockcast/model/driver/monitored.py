"""What the monitors say of named sites: their episodes, and the bands of their sums."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from flockcast.model import bounds
from flockcast.model.driver.sites import Sites
from flockcast.model.monitors.episodes import Episode, of_finding
from flockcast.model.monitors.sums import Sums

FLOCK_SITES = 100  # the oldest, which stand for a live flock, so that one question does not visit every site


def take_episodes(sites: Sites, name: Callable[[str], str] = str) -> list[Episode]:
    """Those raised or ended since the last call. `name` gives a site's name from its key in `sites`."""
    if not (news := sites.monitoring.take_news()):
        return []
    keys, calendar = {place: key for key, place in sites.index.items()}, sites.spec.design.calendar
    findings = (finding for some in news for finding in some if finding["site"] in keys)
    return [of_finding(name(keys[finding["site"]]), finding, calendar) for finding in findings]


def open_episodes(sites: Sites, key: str, name: str) -> list[Episode]:
    """Those that the site's rows so far leave open."""
    findings = sites.monitored("episodes").open[sites.index[key]]
    return [of_finding(name, finding, sites.spec.design.calendar) for finding in findings[findings["is_open"]]]


def sum_bands(
    sites: Sites, name: str, known: np.ndarray, bands: np.ndarray, levels: Sequence[float] | None = None
) -> np.ndarray:
    """The bands of the site's sums, by sum, where `bands` is its latest forecast for `known` and `levels`."""
    sums = sites.monitors["sums"]
    assert isinstance(sums, Sums)
    flock = np.fromiter(() if sites.log is None else islice(sites.index.values(), FLOCK_SITES), np.int64)
    made = sums.ask(sites.monitored("sums"), sites.index[name], bands, flock, levels)
    return bounds.within(made, bounds.of_sums(sites.bounds(name, known), sites.outputs.sum_over))
