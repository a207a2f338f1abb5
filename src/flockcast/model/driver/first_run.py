"""What a helper process does while a first run compiles: what that needs only later, and then some stages.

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
from flockcast.model.panels import RUN, nothing_issued
from flockcast.model.scores import Scores
from flockcast.options.model import Outputs
from flockcast.sharing import marks
from flockcast.sharing.relay import relay


def main(design: Design, shares: bool) -> None:
    sites = Sites(resolve(design), Outputs(), log=1 if shares else None)
    panel, issued = sites.lay_out({}), nothing_issued(design.horizon, wanted_by(sites.outputs), 0)
    sites.monitoring.observe(panel, issued)
    Scores(design.horizon, design.seasons).add_runs(np.zeros(0, RUN), panel.readings, issued)
    if shares:
        _exchange_nothing()
    preparing.share(sites.pipeline(rows=1).calls()[::-1])


def _exchange_nothing() -> None:
    """Compile the kernels of `sharing.beliefs`. One that is left out here is compiled at the first exchange."""
    blank, members, edges, nobody = marks.blank(1), np.zeros(1, marks.MEMBER), np.zeros(0, marks.EDGE), np.zeros(0, int)
    marks.move(blank, nobody, marks.own(blank, members, nobody))
    marks.offer(blank, members, edges, nobody)
    marks.choose(blank, members, edges, nobody, 0)
    relay(blank.entries, nobody, nobody)


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Design), sys.argv[2] == "True")
