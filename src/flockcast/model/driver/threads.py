"""Work on several groups of sites at once. The kernels release the GIL."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numpy as np

Part = TypeVar("Part")
Result = TypeVar("Result")
Worker = TypeVar("Worker")

FEWEST = 8  # items, that are worth a further part


def split(items: np.ndarray, threads: int) -> list[np.ndarray]:
    """Views, of which none is empty unless `items` is."""
    count = min(threads, len(items))
    return np.array_split(items, count) if count > 1 else [items]


def shrinking(count: int, threads: int) -> list[range]:
    """Parts of so many items for `share`. They shrink, so the threads end together: guided self-scheduling."""
    parts, start = [], 0
    while start < count:
        size = max((count - start) // (2 * threads), min(FEWEST, count // threads), 1) if threads > 1 else count
        parts.append(range(start, min(start + size, count)))
        start += size
    return parts


def share(work: Callable[[Worker, Part], object], workers: Sequence[Worker], parts: Sequence[Part]) -> None:
    """Each worker has a thread, and whichever is free takes the next part."""
    waiting = iter(parts)

    def take(worker: Worker) -> None:
        for part in waiting:
            work(worker, part)

    each(take, workers[: max(len(parts), 1)])


def each(work: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
    """The calling thread takes the first part."""
    first, *others = parts
    futures = [_pool(os.getpid()).submit(work, part) for part in others]
    try:
        result = work(first)
    finally:
        if futures:
            wait(futures)
    return [result, *(future.result() for future in futures)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it needs a pool of its own. They start as needed."""
    return ThreadPoolExecutor(max_workers=1024)
