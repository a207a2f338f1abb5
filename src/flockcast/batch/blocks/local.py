"""A run's blocks on this machine.

Up to a quarter of a block's work is Python's, which the threads of one process cannot share. So several blocks run at
once in forked processes, which need import nothing. A block that follows another reads its lessons as they are written.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from mmap import mmap

import numpy as np

from flockcast.batch.blocks import lessons, task
from flockcast.batch.blocks.manifest import Blocks, new_name
from flockcast.batch.blocks.task import Done, Order, Supervisor
from flockcast.errors import RunError
from flockcast.model.driver import first_run
from flockcast.model.driver.ensemble import spec_for
from flockcast.options import memory

LOOK = 0.2  # seconds between looks at the workers' progress
STATUS = np.dtype([("share", float), ("has_ended", bool), ("is_cancelled", bool)])  # of a block

_inherited: "LocalRun"  # in a worker


class LocalRun:
    """`progress` is given the share of each block that is done."""

    def __init__(self, orders: Sequence[Order], threads: int, progress: Callable[[np.ndarray], None]) -> None:
        self._orders, self._threads, self._progress = orders, threads, progress
        self._workers = min(threads, len(orders), _room_for(orders)) if threads > 1 and orders and _can_fork() else 1
        self._files = [new_name() for _ in orders]
        self._places = {order.rows: place for place, order in enumerate(orders)}
        shared = mmap(-1, STATUS.itemsize * max(len(orders), 1))  # with the workers
        self._status = np.frombuffer(shared, STATUS, len(orders))

    def results(self) -> Iterator[Done]:
        """In order."""
        with ExitStack() as stack:
            if not gc.get_freeze_count():  # the caller's own freezing is left as it is
                gc.freeze()  # or each block's collection would go through all of Numba's objects
                stack.callback(gc.unfreeze)
            yield from self._in_workers() if self._workers > 1 else map(self.run, range(len(self._orders)))

    def run(self, place: int) -> Done:
        order = self._orders[place]
        logs = {rows: self._log(self._places[rows]) for rows in order.follows.values() if rows in self._places}
        try:
            return task.run(order, self._files[place], logs, Supervisor(partial(self._tell, place), self._threads_each))
        finally:
            self._status["has_ended"][place] = True

    def _in_workers(self) -> Iterator[Done]:
        job = Blocks.from_tree(self._orders[0].head)
        first_run.load(spec_for(job.options, job.layout, job.calendar).design, job.options.has_groups)  # once for all
        pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("fork"), _become_worker, (self,))
        try:
            # Python warns of any other thread, such as DuckDB's or the progress bar's. A worker uses nothing of theirs.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                futures = [pool.submit(_run_inherited, place) for place in range(len(self._orders))]
            for future in futures:
                while wait([future], LOOK).not_done:
                    self._progress(self._status["share"])
                yield future.result()
            self._progress(self._status["share"])
        except BrokenProcessPool:
            raise RunError("a worker was killed, perhaps for want of memory; give fewer --threads") from None
        finally:
            self._status["is_cancelled"] = True
            pool.shutdown(cancel_futures=True)

    def _log(self, place: int) -> lessons.Source:
        path = task.work_file(self._orders[place].work, self._files[place], "lessons")
        return lessons.Source(path, is_growing=lambda: not self._status["has_ended"][place])

    def _tell(self, place: int, share: float) -> None:
        if self._status["is_cancelled"][place]:
            raise CancelledError
        self._status["share"][place] = share
        if self._workers == 1:
            self._progress(self._status["share"])

    def _threads_each(self) -> int:
        running = min(int(np.count_nonzero(~self._status["has_ended"])), self._workers)
        return self._threads // running


def _can_fork() -> bool:
    """The libraries of macOS do not survive a fork, nor do the locks that a server's other threads hold."""
    is_main = threading.current_thread() is threading.main_thread()
    return sys.platform == "linux" and is_main and not multiprocessing.current_process().daemon


def _room_for(orders: Sequence[Order]) -> int:
    """How many of the blocks the memory holds at once."""
    job, sites = Blocks.from_tree(orders[0].head), max(len(order.block.names) for order in orders)
    each = job.new_flock().bytes_each(sites, orders[0].settings.keeps_models, job.options.has_groups)
    return max(int(memory.spare(threads=0) // (max(sites, 1) * each)), 1)


def _become_worker(run: LocalRun) -> None:
    global _inherited
    _inherited = run
    sys.stdout = sys.stderr = None  # the progress bar's thread may have held their locks at the fork
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and cancels the blocks
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # by which the pool ends the others, once one has been killed
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """If that is killed, a worker would go on holding the locks of its folders."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run_inherited(place: int) -> Done:
    return _inherited.run(place)
