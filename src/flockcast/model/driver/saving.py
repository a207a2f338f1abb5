"""One site's arrays, to a tree and back, under the same spec or another.

A kernel checks no bounds, so all that is read from a file is checked here first.
"""

from flockcast.errors import whole
from flockcast.model.design import Design
from flockcast.model.driver.ensemble import Ensemble, State
from flockcast.model.spec import Spec
from flockcast.model.stage import SavedStage
from flockcast.model.stages.queries import Log
from flockcast.options import limits
from flockcast.storage import Tree, arrays

LONGEST_LOG = 100_000
WIDEST = 64  # columns of one covariate


def restore(ensemble: Ensemble, site: State, tree: Tree) -> None:
    """Into a new site, from a tree of the same spec. Its log stays empty if that has another length now."""
    arrays.restore(site.past, tree["past"])
    arrays.restore(site.learnt, tree["learnt"])
    if "log" in tree and tree["log"]["intake"]["ticks"].shape == Log(*site.log["intake"]).ticks.shape:
        arrays.restore(site.log, tree["log"])
    check(ensemble, site)


def carry(ensemble: Ensemble, site: State, tree: Tree, spec: Spec) -> None:
    """Into a new site, from a tree of another spec. A stage that the tree lacks stays new, as does the log."""
    intake = tree["past"]["intake"]
    tick = int(intake["progress"]["tick"][0])
    clock = tick + int(intake["clock"]["shift"][0])
    for name, stage in ensemble.stages.items():
        if name in tree["past"]:
            learnt, names = tree["learnt"].get(name, {}), spec.stages.get(name, {})
            saved = SavedStage(tree["past"][name], learnt, names, spec.design, tick, clock)
            stage.carry(site.of(name), saved)
    check(ensemble, site)


def check(ensemble: Ensemble, sites: State) -> None:
    for name, stage in ensemble.stages.items():
        stage.check(sites.of(name))


def check_sizes(design: Design, log: int | None, sites: Tree) -> None:
    """They are within the limits, and a saved site has arrays to match, so a small file cannot ask for much memory."""
    whole("its horizon", design.horizon, 1, limits.HORIZON)
    whole("its number of units", design.hidden, 0, limits.UNITS)
    whole("its log", 1 if log is None else log, 1, LONGEST_LOG)
    limits.check("its number of seasons", len(design.seasons), limits.SEASONS)
    limits.check("its number of covariates", len(design.covariates), limits.COVARIATES)
    for season in design.seasons:
        whole("its season", season, 2, limits.SEASON)
    for covariate in design.covariates:
        whole("a covariate's width", covariate.width, 1, WIDEST)
    if design.calendar and min(design.calendar.step, design.calendar.scale) < 1:
        raise ValueError("its calendar has no step")
    if sites and not _fits(design, next(iter(sites.values()))["arrays"]):
        raise ValueError("its arrays do not fit the model")


def _fits(design: Design, tree: Tree) -> bool:
    """Every format has the autoregression's arrays, though the first two held them at the top."""
    rings = tree["past"].get("autoregression") or tree["past"]["rings"]
    weights = (tree["learnt"].get("autoregression") or tree["learnt"]["filters"])["first"]["weights"]
    _, ticks, seasons = rings["phases"]["visits"].shape
    if "shorter_phases" in rings:
        seasons += rings["shorter_phases"]["visits"].shape[2]
    return (
        rings["covariates"]["value"].shape[2] == len(design.columns)
        and seasons == len(design.seasons)
        and ticks > 2 * design.horizon + max(design.seasons, default=0) // 2
        and (not design.compiled or weights.shape[-1] > 4 * design.hidden**2)
    )
