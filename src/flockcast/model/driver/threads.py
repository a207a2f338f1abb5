"""Work on several groups of sites at once. The kernels release the GIL."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numpy as np

Part = TypeVar("Part")
Worker = TypeVar("Worker")

PARTS = 8  # for each thread, so that one on a busy core does not hold up the others
FEWEST = 16  # items, that are worth a further part


def split(items: np.ndarray, threads: int) -> list[np.ndarray]:
    """Views, of which none is empty unless `items` is."""
    count = min(threads, len(items))
    return np.array_split(items, count) if count > 1 else [items]


def split_finely(items: np.ndarray, threads: int) -> list[np.ndarray]:
    """For `share`."""
    return split(items, max(threads, min(len(items) // FEWEST, PARTS * threads)) if threads > 1 else 1)


def share(work: Callable[[Worker, Part], object], workers: Sequence[Worker], parts: Sequence[Part]) -> None:
    """Each worker has a thread, and whichever is free takes the next part."""
    waiting = iter(parts)

    def take(worker: Worker) -> None:
        for part in waiting:
            work(worker, part)

    each(take, workers[: max(len(parts), 1)])


def each(work: Callable[[Part], object], parts: Iterable[Part]) -> None:
    """The calling thread takes the first part."""
    first, *others = parts
    futures = [_pool(os.getpid()).submit(work, part) for part in others]
    try:
        work(first)
    finally:
        if futures:
            wait(futures)
    for future in futures:
        future.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it needs a pool of its own. They start as needed."""
    return ThreadPoolExecutor(max_workers=1024)
