"""How many sites a gateway may have, and how many of them in memory."""

from flockcast.model.driver import signals
from flockcast.options import limits, memory
from flockcast.serve.engine.core import Core
from flockcast.serve.engine.paging import IN_USE, Room
from flockcast.serve.gateway.serving import Serving
from flockcast.sharing import Sharing
from flockcast.storage import arrays

BESIDE_MODEL = 60_000  # bytes of a site's rows and marks
NEWS = 50_000  # bytes of all the alerts and episodes that a site may keep,
FEWEST_NEWS = 0.1  # and the least share of those that it keeps in a large gateway
OUTLINE = 3_000  # bytes of a site that is out of memory
LISTS = 1 / 3  # of the memory, for the outlines, alerts and episodes of all sites, where not every model fits
STEP_READINGS = 360 * 8  # bytes for each column of a step whose readings are combined, at ten seconds to the hour
WORKSPACE = 300_000_000  # bytes for bodies, rows that wait, checkpoints on their way, and the page
COPIES = 16  # of a site, in a preview, a snapshot and a checkpoint that are being made
THREADS = 18  # that start later


def bytes_each(core: Core, serving: Serving) -> int:
    options, models = core.options, core.models
    scores = sum(part.nbytes for part in arrays.leaves(core.scores.store.blank))
    each = models.bytes_each(models.log, options.has_groups) + scores + BESIDE_MODEL
    if Sharing.of(options).signals:
        each += signals.bytes_each(options.horizon, degree=2 if options.graph == "ring" else _most(core))
    if serving.duplicates:
        each += (serving.lateness + 1) * STEP_READINGS * (3 + len(core.spec.design.columns))
    memory.check(each, "one site", "use a shorter horizon or shorter seasons")
    return each


def reserve(core: Core, each: int) -> int:
    """Once the kernels are loaded, so that they are counted. A site's place costs no memory until it is used."""
    spare = memory.spare(THREADS) - WORKSPACE - COPIES * each
    most = models = news = int(min(_most(core), max(spare / (each + NEWS), 1)))
    if core.paging.can_evict and most < _most(core) and spare * (1 - LISTS) / each > IN_USE:
        models = int(spare * (1 - LISTS) / each)
        most = int(min(_most(core), max(spare * LISTS / (OUTLINE + FEWEST_NEWS * NEWS), models)))
        news = int((spare * LISTS - most * OUTLINE) / NEWS)
    core.paging.room = Room(models, news)
    core.models.reserve(models + 2)  # with the two sites that face a flock
    core.scores.store.reserve(models)
    return most


def _most(core: Core) -> int:
    if core.paging.can_evict:
        return limits.GATEWAY_SITES
    return limits.COMPLETE if core.options.graph == "complete" else limits.GATEWAY_MODELS
