"""A member writes only its own columns and its own arrays."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

from flockcast.model import members
from flockcast.model.batch import Arguments
from flockcast.model.design import Covariate, Design
from flockcast.model.driver.ensemble import ensemble_of, resolve
from flockcast.model.driver.sites import Sites
from flockcast.model.rows import Rows
from flockcast.options.model import Options
from flockcast.readings.calendar import Calendar
from flockcast.readings.calendar.values import DAY
from flockcast.sharing.graph import site_places
from flockcast.storage import arrays
from flockcast.transport.shard import Shard

COVARIATES = Covariate("promotion", known=True), Covariate("upstream", known=False)
DESIGNS = [
    Design(3, (7, 365), COVARIATES, Calendar("wall", DAY), pretrained=on, finds_period=True) for on in (True, False)
]
BY_COLUMN = "forecasts", "spreads", "fitted"
QUIET, STEP, WATCHED = 400, 20, 3  # rows: before any is watched, between exchanges, and then watched


def sites_for_every_member():
    """One follows a covariate, one has a period that is no season, one is mostly zero, and one is new."""
    rng, count = np.random.default_rng(0), QUIET + WATCHED + 3
    x = np.column_stack([np.arange(count) % 11 < 3, rng.normal(size=count)])
    y = {"follows": 6 * np.roll(x[:, 1], 5), "cycles": np.resize(rng.normal(0, 8, 17), count)}
    y = {name: 100 + own + 5 * x[:, 0] + rng.normal(size=count) for name, own in y.items()}
    return y | {"sparse": 1.0 * (rng.random(count) < 0.05), "new": y["follows"]}, x


def contents(sites, batch):
    """As bytes, by whose they are: a column's, a stage's, or the batch's."""
    found = {}
    for name, array in batch._asdict().items():
        if name in BY_COLUMN:
            found |= {(column.name, name): array[:, at].tobytes() for at, column in enumerate(sites.plan.columns)}
        else:
            found |= {("batch", field): array[field].tobytes() for field in array.dtype.names or ()}
            found |= {} if array.dtype.names else {("batch", name): array.tobytes()}
    for name in sites.plan.stages:
        own = arrays.leaves((sites.state.of(name), sites.commons.arrays[name]))
        found[name, "arrays"] = [array.tobytes() for array in own]
    return found


def test_the_designs_have_every_member():
    for build in members.REGISTRY:
        assert any(build(design, ensemble_of(design).columns) for design in DESIGNS), build


@pytest.mark.parametrize("design", DESIGNS, ids=["pretrained", "plain"])
def test_no_member_writes_outside_its_own_columns(design, monkeypatch):
    (y, x), options = sites_for_every_member(), Options(graph="complete", share="signals")
    shard = Shard(Sites(resolve(design), options.outputs()), site_places(options, list(y)))
    sites, written, bound = shard.sites, defaultdict(set), Arguments.bound
    stages = {stage.columns[0].name: stage for stage in sites.plan.stages.values() if stage.columns}

    def watched(args, step):
        batch, column = (args._fields[name].value for name in ("batch", "column"))
        if column < 0 or tick < QUIET:
            return step()
        before, more = contents(sites, batch), step()
        changed = {key for key, value in contents(sites, batch).items() if value != before[key]}
        written[sites.plan.columns[column].name] |= changed
        return more

    monkeypatch.setattr(Arguments, "bound", lambda args, kernel: partial(watched, args, bound(args, kernel)))
    starts = [*range(0, QUIET, STEP), *range(QUIET, QUIET + WATCHED + 1)]
    for tick, end in pairwise(starts):
        names = [name for name in y if name != "new" or tick >= QUIET - STEP]
        sites.observe({name: Rows(tick, y[name][tick:end], x[tick : end + 3]) for name in names})
        envelopes = shard.open(end - 1).outgoing
        while envelopes:
            envelopes = shard.phase(envelopes).outgoing
        shard.close()

    for first, stage in stages.items():
        own = {(column.name, name) for column in stage.columns for name in BY_COLUMN}
        assert written[first] <= own | {(stage.name, "arrays")}, stage.name
        assert written[first] & own, f"{stage.name} abstained throughout"
