"""What a helper process does while a first run compiles: the same kernels, from the other end.

python -m flockcast.driver.first_run DESIGN SHARES
"""

import sys

import msgspec
import numpy as np

from flockcast.core.blocks import RUN, nothing_issued
from flockcast.core.design import Design
from flockcast.core.outputs import Outputs
from flockcast.core.scores import Scores
from flockcast.driver.ensemble import resolve
from flockcast.driver.sites import Sites
from flockcast.kernels import preparing


def main(design: Design, shares: bool) -> None:
    sites = Sites(resolve(design), Outputs(), log=1 if shares else None)
    block, issued = sites.lay_out({}), nothing_issued(design.horizon, sites.outputs.wanted(), 0)
    # The run needs these only after its first rows, so it would not compile them beside the others.
    sites.monitoring.observe(block, issued)
    Scores(design.horizon, design.seasons).add_runs(np.zeros(0, RUN), block.readings, issued)
    preparing.share(sites.pipelines()[0].calls()[::-1])


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Design), sys.argv[2] == "True")
