"""The forecasts from a flock's last cutoffs: its sites', its new items' and its totals'."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from flockcast.batch.replay import newcomers
from flockcast.batch.replay.flock import Flock, Outlook
from flockcast.batch.replay.mixing import with_mixed
from flockcast.batch.replay.stretch import Stretch
from flockcast.batch.replay.windows import window
from flockcast.model import foundation


def latest(flock: Flock, levels: tuple[float, ...] | None = None) -> dict[str, Stretch]:
    """With `levels`, those are the quantiles, and each forecast is made again."""
    outputs = flock.sites.outputs if levels is None else replace(flock.sites.outputs, quantiles=levels)
    cutoffs = flock.cutoffs()
    if levels is None:
        outlooks = complete_outlooks(flock)
    else:
        outlooks = {name: _completed(flock, name, Outlook(flock.future(name)), levels) for name in cutoffs}
        outlooks = _with_foundation(flock, outlooks, levels)
    found = {}
    for name, tick in cutoffs.items():
        future, bands, sums, _ = outlooks[name]
        assert bands is not None
        found[name] = Stretch.latest(tick, bands, sums, flock.sites.bounds(name, future)).bounded(outputs.sum_over)
    members = flock.members
    for total in members:
        if flock.totals and (made := flock.totals.latest(total, outputs)):
            bands, bounds = made
            sums = flock.sums_of(total, bands, levels)
            found[total] = Stretch.latest(flock.totals.tick, bands, sums, bounds).bounded(outputs.sum_over)
    if mixed := {name: own.mixed[:, None] for name, own in outlooks.items() if own.mixed is not None}:
        found = with_mixed(found, mixed, members, outputs.sum_over)

    for name, item in flock.newcomers.items():
        peers = _peers(flock, name, found, levels)
        of_sums = [peer.sums[:, 0] for peer in peers if peer.sums is not None]
        found[name] = Stretch.latest(
            flock.clock,
            newcomers.pooled([peer.bands[:, 0] for peer in peers], outputs),
            newcomers.pooled(of_sums, outputs) if of_sums else None,
            flock.sites.bounds(name, window(item.known, flock.clock + 1 - item.start, flock.options.horizon)),
        ).bounded(outputs.sum_over)
        for total in (total for total, sites in members.items() if name in sites):
            found[total] = _added(found[total], found[name]) if total in found else found[name]
    for total, items in items_in_blocks(flock).items():
        found[total] = _added(found[total], items) if total in found else items
    return {name: found[name] for name in (*cutoffs, *flock.newcomers, *members) if name in found}


def items_in_blocks(flock: Flock) -> dict[str, Stretch]:
    """By total: the latest forecast of all the new items that the blocks have for it."""
    tops = flock.totals.tops.items() if flock.totals else ()
    return {
        total: Stretch.latest(flock.clock, top.items, top.item_sums) for total, top in tops if top.items is not None
    }


def complete_outlooks(flock: Flock) -> dict[str, Outlook]:
    """Make what is lacking of each site's latest forecast, and let the totals hold it."""
    for name, tick in flock.cutoffs().items():
        before = flock.outlooks.get(name) or Outlook(flock.future(name))
        after = flock.outlooks[name] = _completed(flock, name, before)
        if flock.totals and before.bands is None and tick <= flock.totals.tick:
            assert after.bands is not None
            flock.totals.hold(name, tick, after.bands, flock.sites.bounds(name, after.future))
    flock.outlooks = _with_foundation(flock, flock.outlooks)
    return flock.outlooks


def _completed(flock: Flock, name: str, outlook: Outlook, levels: tuple[float, ...] | None = None) -> Outlook:
    future, bands, sums, mixed = outlook
    if bands is None:
        future = window(future, 0, flock.options.horizon)
        bands = flock.sites.forecast(name, future, levels)
    if sums is None:
        sums = flock.sums_of(name, bands, levels)
    return Outlook(future, bands, sums, mixed)


def _with_foundation(
    flock: Flock, outlooks: dict[str, Outlook], levels: tuple[float, ...] | None = None
) -> dict[str, Outlook]:
    lacking = {name: own.future for name, own in outlooks.items() if flock.options.foundation and own.mixed is None}
    mixed = mixed_forecasts(flock, lacking, levels) if lacking else {}
    return outlooks | {name: outlooks[name]._replace(mixed=bands) for name, bands in mixed.items()}


def mixed_forecasts(
    flock: Flock, futures: Mapping[str, np.ndarray], levels: tuple[float, ...] | None
) -> dict[str, np.ndarray]:
    """Of the sites that have `futures`. The foundation model reads each beside others, as it does in a run."""
    found: dict[str, np.ndarray] = {}
    cutoffs = [(tick, name) for name, tick in flock.cutoffs().items()]
    for group in foundation.groups(flock.sites, cutoffs, set(flock.sharing)):
        names = [name for _, name in group]
        if futures.keys() & names:
            asked = [foundation.ask(flock.sites, name, futures.get(name, flock.future(name)), levels) for name in names]
            found.update(zip(names, foundation.mix(asked), strict=True))
    return {name: found[name] for name in futures if name in found}


def _peers(flock: Flock, name: str, found: Mapping[str, Stretch], levels: tuple[float, ...] | None) -> list[Stretch]:
    """The forecasts of the sites in a new item's group, or else of all, as if they had its promotions and closures."""
    column, newcomer = flock.layout.group[0], flock.newcomers[name]
    current = [site for site, tick in flock.cutoffs().items() if tick == flock.clock]
    alike = [site for site in flock.cutoffs() if flock.groups[site][column] == flock.groups[name][column]]
    chosen = [site for site in alike if found[site].start == flock.clock] or alike or current or flock.names
    chosen = chosen[:: len(chosen) // (newcomers.PEERS + 1) + 1]

    known = window(newcomer.known, flock.clock + 1 - newcomer.start, flock.options.horizon)
    known[:, ~(np.isnan(known) | (known == 0) | (known == 1)).all(axis=0)] = np.nan  # a price is not a peer's to take
    peers = []
    for site in chosen:
        future = flock.future(site, known)
        if np.array_equal(future, flock.future(site), equal_nan=True):
            peers.append(found[site])
        else:
            bands = flock.sites.forecast(site, future, levels)
            peers.append(Stretch.latest(flock.clock, bands, flock.sums_of(site, bands, levels)))
    return peers


def _added(total: Stretch, item: Stretch) -> Stretch:
    sums = None if total.sums is None or item.sums is None else newcomers.added(total.sums, item.sums)
    return total._replace(bands=newcomers.added(total.bands, item.bands), sums=sums, bounds=None)
