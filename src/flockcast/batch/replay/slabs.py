"""A flock's models and scores on the disk: a few sites to a *slab*, which is compressed.

Where a site is nothing but arrays, a slab has each array once, with a row for each site. That is several times quicker
than a tree for each site, as it goes straight from memory and back.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from flockcast import storage
from flockcast.batch.replay.sites import Replay
from flockcast.model.driver import saving, threads
from flockcast.model.driver.sites import Sites
from flockcast.model.scores import Scores
from flockcast.model.spec import Spec
from flockcast.sharing import Place
from flockcast.storage import Tree, arrays, codec, compression, spool
from flockcast.transport.shard import Shard

SLAB_BYTES = 16_000_000  # before it is compressed, about


def to_tree(replay: Replay, scores: Scores) -> Tree:
    """`scores` must have all the sites. Those of other names, such as totals, are not in slabs."""
    shard, names = replay.shard, list(replay.shard.places)
    size = max(SLAB_BYTES // sum(array.nbytes for array in arrays.leaves(shard.sites.blank)), 1)
    parts = [names[first : first + size] for first in range(0, len(names), size)]
    slab = partial(_stacked if _are_only_arrays(shard) else _by_site, shard, scores)
    shares = threads.split(np.arange(len(parts)), shard.sites.threads)
    slabs = list(chain.from_iterable(threads.each(lambda numbers: [slab(parts[at]) for at in numbers], shares)))
    groups = sorted({place.group for place in shard.places.values() if place.group is not None})
    others = {
        "shard": shard.sites.to_tree(()) | {"groups": shard.groups_tree(groups)},
        "twins": replay.twins and replay.twins.to_tree(name for name in names if name in replay.twins.index),
        "scores": {name: scores.site_tree(name) for name in scores.store.index if name not in shard.places},
        "places": shard.places,
    }
    return codec.Fixed(codec.frozen(others), slabs=slabs)


def from_tree(tree: Tree, spec: Spec, scores: Scores) -> Replay:
    """The model becomes `spec`. `scores` are filled in. An earlier format has a tree for each site, and no slabs."""
    if "slabs" not in tree:
        replay = Replay.from_tree(tree, spec)
    else:
        later = iter(tree["slabs"])
        first = list(islice(later, 1))
        sites, saved = Sites.like(tree["shard"] | {"sites": _first(first)}, spec)
        shard = Shard(sites, msgspec.convert(tree["places"], dict[str, Place]))
        shard.restore_groups(tree["shard"]["groups"], saved)
        scores.store.add(shard.places)
        for slab in chain(first, later):
            _restore(shard, scores, slab, saved)
        replay = Replay(shard, tree["twins"] and Sites.from_tree(tree["twins"]))
    scores.store.add(tree["scores"])
    for name, own in tree["scores"].items():
        scores.restore(name, own)
    return replay


def write(snapshot: Tree, file: spool.Writer) -> None:
    """Each slab of a flock's snapshot is a record of its own. The rest has only their sites' names."""
    slabs = snapshot["replay"]["slabs"]
    for number, slab in enumerate(slabs):
        file.add(f"slab {number}", slab)
    file.add("snapshot", snapshot | {"replay": snapshot["replay"] | {"slabs": [slab["names"] for slab in slabs]}})


def read(path: Path, site: str | None = None) -> Tree:
    """The snapshot, with each slab read as it is restored. With a `site`, only its slab is."""
    snapshot = spool.first(path, "snapshot", Tree)
    numbers = [number for number, names in enumerate(snapshot["replay"]["slabs"]) if site is None or site in names]
    slabs = (spool.first(path, f"slab {number}", Tree) for number in numbers)
    return snapshot | {"replay": snapshot["replay"] | {"slabs": slabs}}


def _are_only_arrays(shard: Shard) -> bool:
    return not (shard.learners or shard.beliefs or shard.signals)


def _by_site(shard: Shard, scores: Scores, names: Sequence[str]) -> Tree:
    trees = {name: (shard.site_tree(name), scores.site_tree(name)) for name in names}
    return {"names": names, "trees": storage.compressed(trees)}


def _stacked(shard: Shard, scores: Scores, names: Sequence[str]) -> Tree:
    taught = shard.sites.commons.links.arrays[0]["taught"][[shard.sites.index[name] for name in names]]
    return {"names": names, "taught": taught, "arrays": compression.deflated(_arrays(shard.sites, scores, names))}


def _arrays(sites: Sites, scores: Scores, names: Sequence[str]) -> dict[str, Any]:
    places = [sites.index[name] for name in names]
    return {
        "arrays": _rows(sites.state, places),
        "monitors": {kind: _rows(sites.monitored(kind), places) for kind in sites.monitors},
        "scores": _rows(scores.store.arrays, [scores.store.index[name] for name in names]),
    }


def _restore(shard: Shard, scores: Scores, slab: Tree, saved: Spec) -> None:
    """Into sites that have just been added."""
    sites, names = shard.sites, slab["names"]
    spans = (_span([index[name] for name in names]) for index in (sites.index, scores.store.index))
    has_views = "arrays" in slab and saved == sites.spec and all(isinstance(span, slice) for span in spans)
    if has_views and compression.fits(ours := _arrays(sites, scores, names), slab["arrays"]):
        compression.inflate_into(ours, slab["arrays"])
        sites.commons.links.arrays[0]["taught"][[sites.index[name] for name in names]] = slab["taught"]
        saving.check(sites.plan, ours["arrays"])
        return
    for name, (model, figures) in _trees(slab):
        shard.restore(name, model, saved)
        scores.restore(name, figures)


def _first(slabs: Sequence[Tree]) -> Tree:
    """The first site, by its name, if there is one."""
    return {name: model for slab in slabs[:1] for name, (model, _) in islice(_trees(slab), 1)}


def _trees(slab: Tree) -> Iterator[tuple[str, tuple[Tree, Tree]]]:
    """Each site's model and its scores."""
    if "trees" in slab:
        yield from storage.decompressed(slab["trees"]).items()
        return
    stacked = compression.inflated(slab["arrays"])
    for row, name in enumerate(slab["names"]):
        own = _row(stacked, row)
        others = {"taught": int(slab["taught"][row]), "learner": {}, "beliefs": None, "protocol": None}
        figures = own.pop("scores")
        yield name, (own | others, figures)


def _row(tree: Mapping[str, Any], row: int) -> Tree:
    return arrays.each(lambda array: array[row : row + 1], tree)


def _rows(nested: Any, places: list[int]) -> Any:
    """Views, where the places follow one another."""
    span = _span(places)
    return arrays.each(lambda array: array[span], nested)


def _span(places: list[int]) -> slice | list[int]:
    run = range(places[0], places[0] + len(places))
    return slice(run.start, run.stop) if places == list(run) else places
