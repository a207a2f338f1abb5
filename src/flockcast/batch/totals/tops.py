"""Questions about the last cutoff, of one flock or of each block in turn. The totals come last, from their tops."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import TypeVar

import numpy as np

from flockcast.batch.blocks.manifest import Blocks
from flockcast.batch.replay import newcomers
from flockcast.batch.replay.flock import Flock
from flockcast.batch.replay.latest import latest
from flockcast.batch.totals import shares, summed
from flockcast.batch.totals.total import Top
from flockcast.batch.writing.reporting import summed_parts

Answer = TypeVar("Answer")


def tops_of(
    flock: Flock,
    levels: tuple[float, ...] | None = None,
    with_parts: bool = False,
    paths: Mapping[str, np.ndarray] | None = None,
) -> dict[str, Top]:
    """By total, if the flock is a block. `paths` are those that its sites add up to."""
    if not (flock.fleet and flock.totals):
        return {}
    found, tops = latest(flock, levels if flock.newcomers else None), {}
    for total, sites in flock.totals.members.items():
        items = [found[name] for name in sites if name in flock.newcomers]
        sums = [own.sums[:, 0] for own in items if own.sums is not None]
        tops[total] = Top(
            share=shares.as_floats(flock.totals.last_share(total, flock.sites.outputs)),
            left_out=flock.totals.left_out(total),
            items=reduce(newcomers.added, (own.bands[:, 0] for own in items)) if items else None,
            item_sums=reduce(newcomers.added, sums) if sums else None,
            parts=summed_parts(flock, total) if with_parts else {},
            paths=paths.get(total) if paths else None,
        )
    return {total: top for total, top in tops.items() if flock.totals.members[total]}


def ask_each(state: Flock | Blocks, ask: Callable[[Flock], tuple[Answer, dict[str, Top]]]) -> list[Answer]:
    """`ask` gives a flock's answer, and its `tops_of`."""
    if isinstance(state, Flock):
        return [ask(state)[0]]
    answers, tops = [], dict[str, Top]()
    for block in state.blocks:
        answer, own = ask(state.present(block))
        answers.append(answer)
        tops = summed.joined(tops, own)
    if state.totals:
        answers.append(ask(state.of_totals(tops))[0])
    return answers or [ask(state.new_flock())[0]]


def flock_of(state: Flock | Blocks, site: str, with_parts: bool = False) -> Flock:
    """The one that has that site or total. A total's parts need every block."""
    if isinstance(state, Flock):
        return state
    if (block := state.home(site)) is not state.totals:
        return state.present(block, site if site in block.sites else None)  # a new item needs its peers
    if not with_parts:
        return state.of_totals()
    tops = (tops_of(state.present(own), with_parts=True) for own in state.blocks)
    return state.of_totals(reduce(summed.joined, tops, dict[str, Top]()))
