"""A run's blocks on this machine.

Up to a quarter of a block's work is Python's, which the threads of one process cannot share. So several blocks run at
once, each in a forked worker. A block that follows another reads its lessons as they are written.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from mmap import mmap
from pathlib import Path

import numpy as np

from flockcast.batch.blocks import forking, lessons, task
from flockcast.batch.blocks.manifest import Blocks, new_name
from flockcast.batch.blocks.task import Done, Order, Supervisor
from flockcast.model.driver import first_run
from flockcast.options import memory

ROW_COPIES = 4  # of a block's rows that are in memory at once, about
STATUS = np.dtype([("share", float), ("has_ended", bool)])  # of a block


class LocalRun:
    """`progress` is given the share of each block that is done."""

    def __init__(
        self, job: Blocks, orders: Sequence[Order], threads: int, progress: Callable[[np.ndarray], None]
    ) -> None:
        self._job, self._orders, self._threads, self._progress = job, orders, threads, progress
        self._files = [new_name() for _ in orders]
        self._places = {order.rows: place for place, order in enumerate(orders)}  # as `Order.follows` names blocks
        shared_memory = mmap(-1, STATUS.itemsize * max(len(orders), 1))
        self._status = np.frombuffer(shared_memory, STATUS, len(orders))
        self._workers = self._count_workers()

    def results(self) -> Iterator[Done]:
        """In order."""
        places = range(len(self._orders))
        with ExitStack() as stack:
            if not gc.get_freeze_count():  # the caller's own freezing is left as it is
                gc.freeze()  # or each block's collection would go through all of Numba's objects
                stack.callback(gc.unfreeze)
            if self._workers == 1:
                yield from map(self._run, places)
                return
            # Otherwise each worker would load the kernels for itself.
            first_run.load(self._job.new_flock().sites.spec.design, self._job.options.has_groups)
            yield from forking.each(self._run, places, self._workers, self._show_progress)

    def _count_workers(self) -> int:
        """One for each thread, as far as there are blocks, and memory for them."""
        wanted = min(self._threads, len(self._orders))
        if wanted < 2 or not forking.is_possible():
            return 1
        flock, shares = self._job.new_flock(), self._job.options.has_groups

        def needed(order: Order) -> int:
            sites, rows = len(order.block.names), Path(order.work, order.rows).stat().st_size
            return sites * flock.bytes_each(sites, order.settings.keeps_models, shares) + ROW_COPIES * rows

        room = memory.spare(threads=0) // max(map(needed, self._orders))
        return int(np.clip(room, 1, wanted))

    def _run(self, place: int) -> Done:
        order = self._orders[place]
        logs = {rows: self._log(self._places[rows]) for rows in order.follows.values() if rows in self._places}
        try:
            return task.run(order, self._files[place], logs, Supervisor(partial(self._tell, place), self._threads_each))
        finally:
            self._status["has_ended"][place] = True

    def _log(self, place: int) -> lessons.Source:
        path = task.work_file(self._orders[place].work, self._files[place], "lessons")
        return lessons.Source(path, is_growing=lambda: not self._status["has_ended"][place])

    def _tell(self, place: int, share: float) -> None:
        self._status["share"][place] = share
        if self._workers == 1:
            self._show_progress()

    def _show_progress(self) -> None:
        self._progress(self._status["share"])

    def _threads_each(self) -> int:
        unfinished = int(np.count_nonzero(~self._status["has_ended"]))
        return self._threads // min(unfinished, self._workers)
