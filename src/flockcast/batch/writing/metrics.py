"""metrics.json, for one flock or for several blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from flockcast.model.figures import ByStep, Figures, as_records, over_sites
from flockcast.options.layout import Layout
from flockcast.options.model import Options

Metrics = dict[str, Any]  # as metrics.json has them


def laid_out(layout: Layout, options: Options, overall: Figures, sites: Mapping, backtest: Metrics | None) -> Metrics:
    graph = options.graph if isinstance(options.graph, str) else "edges"
    return {
        "target": layout.target,
        "options": msgspec.to_builtins(replace(options, graph=graph)),
        "overall": overall,
        "sites": sites,
        "worst_step": _worst_step(overall),
        "backtest": backtest,
    }


def plain(metrics: Metrics) -> Metrics:
    """In dicts alone, for users."""
    return msgspec.to_builtins(metrics, enc_hook=dict)


def indented(value: object, depth: int = 0) -> Iterator[bytes]:
    """JSON, with its outer levels in pieces, so that no more than one site's is ever in memory."""
    newline = b"\n" + b" " * depth
    if (isinstance(value, BySite) or (depth < 2 and isinstance(value, dict))) and value:
        for number, (key, part) in enumerate(value.items()):
            yield (b"," if number else b"{") + newline + b" " + msgspec.json.encode(key) + b": "
            yield from indented(part, depth + 1)
        yield newline + b"}"
    else:
        value = value.for_json() if isinstance(value, ByStep) else value
        yield msgspec.json.format(msgspec.json.encode(value, enc_hook=dict), indent=1).replace(b"\n", newline)


class BlockFigures(NamedTuple):
    """One block's, as it is stored."""

    names: list[str]
    columns: dict[str, np.ndarray]  # by figure, site and step
    relative_to_alone: np.ndarray
    suspects: np.ndarray

    @classmethod
    def of(cls, sites: Mapping[str, ByStep]) -> Self:
        every = list(sites.values())
        dtype = every[0].records.dtype if every else float  # or NumPy would compare every site's fields
        records = np.array([own.records for own in every], dtype)
        return cls(
            names=list(sites),
            columns={name: records[name] for name in records.dtype.names or ()},
            relative_to_alone=np.array([own.relative_to_alone for own in every], float),
            suspects=np.array([own.suspects for own in every], np.int64),
        )

    def by_site(self) -> dict[str, ByStep]:
        records = as_records(self.columns) if self.names else ()
        figures = map(ByStep, records, self.relative_to_alone.tolist(), self.suspects.tolist())
        return dict(zip(self.names, figures, strict=True))


def overall(blocks: Iterable[BlockFigures], like: ByStep) -> ByStep:
    """Each block's means count for as many sites as have the figure. `like` has the figures of no sites."""
    names = (*(like.records.dtype.names or ()), "relative_to_alone")
    sums, counts, suspects = dict.fromkeys(names, np.zeros(1)), dict.fromkeys(names, np.zeros(1)), 0
    with np.errstate(all="ignore"):
        for block in (block for block in blocks if block.names):
            suspects += int(block.suspects.sum())
            for name in names:
                values = block.columns.get(name, block.relative_to_alone[:, None])
                mean, count = over_sites(name, values), np.isfinite(values).sum(axis=0)
                sums[name] = sums[name] + np.where(count, count * (np.log(mean) if "relative" in name else mean), 0.0)
                counts[name] = counts[name] + count
        means = {name: sums[name] / counts[name] for name in names}
        *by_step, (_, alone) = ((name, np.exp(own) if "relative" in name else own) for name, own in means.items())
    return ByStep(as_records({name: np.resize(own, len(like)) for name, own in by_step}), float(alone[0]), suspects)


class BySite(Mapping[str, Any]):
    """Read from the blocks as it is wanted, so it is quick only in its own order."""

    def __init__(self, names: Sequence[Sequence[str]], read: Callable[[int], Mapping[str, Any]]) -> None:
        self._homes = {name: number for number, own in enumerate(names) for name in own}
        self._read = lru_cache(maxsize=1)(read)

    def __getitem__(self, name: str) -> Any:
        return self._read(self._homes[name])[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


def _worst_step(overall: Figures) -> dict[str, float | None] | None:
    """The step whose interval held least often, over all sites."""
    scored = {step: coverage for step, figures in overall.items() if (coverage := figures["coverage"]) is not None}
    step = min(scored, key=scored.__getitem__, default=None)
    return None if step is None else {"step": int(step), "coverage": scored[step]}
