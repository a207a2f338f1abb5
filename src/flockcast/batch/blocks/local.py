"""A run's blocks in this process.

A fifth of a block's work is Python's, which one thread does alone. So with several threads two blocks run at once, and
one's Python overlaps the other's kernels. A block that follows the other reads its lessons as they are written.
"""

import gc
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from flockcast.batch.blocks import lessons, task
from flockcast.batch.blocks.manifest import new_name
from flockcast.batch.blocks.task import Done, Order, Supervisor

AT_ONCE = 2  # blocks. Each takes memory, and more would mostly wait for Python
PATIENCE = 0.0002  # seconds that a thread waits for the GIL. With the usual 0.005, one block's writing stalls the other


class LocalRun:
    """`progress` is given a block's place among the orders, and the share of it that is done."""

    def __init__(self, orders: Sequence[Order], threads: int, progress: Callable[[int, float], None]) -> None:
        self._orders, self._threads, self._progress = orders, threads, progress
        self._files = {order.rows: new_name() for order in orders}  # a block goes by its `rows`, as in `Order.follows`
        self._unfinished = set(self._files)
        self._stopping = threading.Event()

    def results(self) -> Iterator[Done]:
        """In order."""
        with ExitStack() as stack:
            if not gc.get_freeze_count():  # the caller's own freezing is left as it is
                gc.freeze()  # or each block's collection would go through all of Numba's objects
                stack.callback(gc.unfreeze)
            if self._threads > 1:
                stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(PATIENCE)
            pool = ThreadPoolExecutor(AT_ONCE)
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(self._stopping.set)
            yield from (pool.map if self._threads > 1 else map)(self._run, range(len(self._orders)))

    def _run(self, place: int) -> Done:
        order = self._orders[place]
        logs = {rows: self._log(order.work, rows) for rows in order.follows.values() if rows in self._files}
        supervisor = Supervisor(partial(self._tell, place), self._threads_each)
        try:
            return task.run(order, self._files[order.rows], logs, supervisor)
        finally:
            self._unfinished.remove(order.rows)

    def _log(self, work: str, rows: str) -> lessons.Source:
        path = task.work_file(work, self._files[rows], "lessons")
        return lessons.Source(path, is_growing=lambda: rows in self._unfinished)

    def _tell(self, place: int, share: float) -> None:
        if self._stopping.is_set():
            raise CancelledError
        self._progress(place, share)

    def _threads_each(self) -> int:
        return max(self._threads // min(len(self._unfinished), AT_ONCE), 1)
