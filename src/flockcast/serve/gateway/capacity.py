"""How many sites a gateway may have."""

from flockcast.model.driver import signals
from flockcast.options import limits, memory
from flockcast.serve.engine.core import Core
from flockcast.serve.gateway.serving import Serving
from flockcast.sharing import Sharing
from flockcast.storage import arrays

BESIDE_MODEL = 100_000  # bytes of a site's rows, marks, alerts and episodes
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
    capacity = int(min(_most(core), max((memory.spare(THREADS) - WORKSPACE) / each - COPIES, 1)))
    core.models.reserve(capacity + 2)  # with the two sites that face a flock
    core.scores.store.reserve(capacity)
    return capacity


def _most(core: Core) -> int:
    return limits.COMPLETE if core.options.graph == "complete" and not core.options.has_groups else limits.SITES
