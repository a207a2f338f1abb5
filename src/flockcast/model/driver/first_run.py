"""Kernels that are made ready before a run asks for them.

As a command, it is a helper process of a first run. It compiles what that needs only later, and then some stages:
python -m flockcast.model.driver.first_run DESIGN SHARES
"""

import sys

import msgspec
import numpy as np

from flockcast.kernels import preparing
from flockcast.model.design import Design
from flockcast.model.driver.ensemble import resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.outputs import wanted_by
from flockcast.model.panels import RUN, Issued, nothing_issued
from flockcast.model.scores import Scores
from flockcast.options.model import Outputs
from flockcast.sharing import marks
from flockcast.sharing.relay import relay


def load(design: Design, shares: bool) -> None:
    """Into this process, compiling any that the cache lacks."""
    sites = _no_sites(design, shares)
    sites.pipeline(rows=1).aim(sites.lay_out({}), wanted_by(sites.outputs), _no_forecasts(sites))
    _score_nothing(sites)


def main(design: Design, shares: bool) -> None:
    sites = _no_sites(design, shares)
    _score_nothing(sites)
    if shares:
        _exchange_nothing()
    preparing.share(sites.pipeline(rows=1).calls()[::-1])


def _no_sites(design: Design, shares: bool) -> Sites:
    return Sites(resolve(design), Outputs(), log=1 if shares else None)


def _no_forecasts(sites: Sites) -> Issued:
    return nothing_issued(sites.plan.horizon, wanted_by(sites.outputs), 0)


def _score_nothing(sites: Sites) -> None:
    design, panel, issued = sites.spec.design, sites.lay_out({}), _no_forecasts(sites)
    sites.monitoring.observe(panel, issued)
    Scores(design.horizon, design.seasons).add_runs(np.zeros(0, RUN), panel.readings, issued)


def _exchange_nothing() -> None:
    """Compile the kernels of `sharing.beliefs`. One that is left out here is compiled at the first exchange."""
    blank, members, edges, nobody = marks.blank(1), np.zeros(1, marks.MEMBER), np.zeros(0, marks.EDGE), np.zeros(0, int)
    marks.move(blank, nobody, marks.own(blank, members, nobody))
    marks.offer(blank, members, edges, nobody)
    marks.choose(blank, members, edges, nobody, 0)
    relay(blank.entries, nobody, nobody)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Design), sys.argv[2] == "True")
