"""A saved flock is `--lateness` steps behind. To ask anything of it, its recent rows are replayed."""

from functools import partial

from flockcast.batch.replay.feeding import feed
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.loop import Loop, locally
from flockcast.batch.replay.selection import Choice
from flockcast.readings import tables


def caught_up(flock: Flock) -> Flock:
    """One that has just been loaded, as its last run left it."""
    nothing = tables.Scan(flock.calendar, flock.layout, issued=flock.issued)
    table = tables.table_of(nothing, flock.recent, flock.fleet.standing if flock.fleet else None)
    loop = Loop(flock, feed(flock, table, saved=True), Choice(score_from="last"), take_snapshot=None)
    for _ in loop.chunks(partial(locally, threads=1)):
        pass
    return flock
