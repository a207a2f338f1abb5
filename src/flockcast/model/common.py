"""What a stage needs in order to have a part that is common to several sites.

Under a complete graph, a group of sites has one common part. Under any other, each site has its own, which travels.
Sites only read it. It learns at an exchange, from their logs and in a fixed order, so threads change nothing.
"""

import numpy as np

from flockcast.kernels.compiler import inline
from flockcast.kernels.records import Record

NONE = -1  # in place of a common part
NEVER_TAUGHT = 2**62

LINK = np.dtype(  # of one site
    [
        ("common", "i8"),  # the place of its common part, or NONE
        ("taught", "i8"),  # the tick up to which its group has had its rows
        ("key", "u8"),  # of its name, by which it is drawn
    ]
)
FLOCK = np.dtype(  # what one common part has seen
    [
        ("since", "i8"),  # the last round. Earlier rows must not be forecast from it
        ("rows", "f8"),  # of each site, on average
        ("sites", "i8"),  # that had rows in that round
    ]
)
VISIT = np.dtype(  # of a common part to one site's log
    [
        ("site", "i8"),
        ("common", "i8"),
        ("after", "i8"),  # it learns the rows after this tick,
        ("through", "i8"),  # and up to this one
        ("count", "i8"),  # of those,
        ("latest", "i8"),  # and the tick of the last
        ("age", "i8"),  # the site's,
        ("cohort", "i8"),  # and its cohort
        ("sites", "i8"),  # that it visits in a round
        ("stays", "?"),  # whether it is a group's, and so may hold what must not travel
    ],
    align=True,
)

CROWD = 64  # sites, from which the common part has rows enough that each need learn less by itself
AGES = (16, 64, 256)  # at which a newcomer enters the next cohort
PEERS, COHORTS = len(AGES), len(AGES) + 1  # the last cohort has the sites that are about as old as their flock
NEWCOMERS = 2  # sites that another cohort is taken to have at one time
TALLY_RATE = 1 / 8  # at which a site's tallies of its latest labels fade
MEMORY = 400  # ticks over which those fade in the common part
AGEING = 2.0  # a member improves as it learns, so its errors also fade with this power of the site's age


@inline
def cohort(age: int, flock_rows: float) -> int:
    """What suits a site that grew up with its flock does not suit one that joins a flock which knows much more."""
    if flock_rows > 2 * age + AGES[0]:
        for number, older in enumerate(AGES):
            if age < older:
                return number
    return PEERS


@inline
def gather(sums: np.ndarray, tallies: np.ndarray, visit: Record) -> None:
    """Add a site's tallies to the common sums. Sites move together, so their labels say less than their number."""
    memory = min(MEMORY, 1 + visit.age / AGEING) if visit.cohort == PEERS else MEMORY
    kept = np.exp(-visit.count / (visit.sites * memory))
    together = visit.sites if visit.cohort == PEERS else min(visit.sites, NEWCOMERS)
    weight = visit.count * TALLY_RATE / np.sqrt(together)
    for place in range(sums.size):
        sums.flat[place] = kept * sums.flat[place] + weight * tallies.flat[place]
