"""Work in forked processes. They have all that this one has imported and compiled, so they start at once."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, TypeVar

from flockcast.errors import RunError

POLL_SECONDS = 0.2
AHEAD = 2  # items for each worker that may be begun before the first is taken. Their results fill the disk meanwhile

Result = TypeVar("Result")

_work: Callable[[int], Any]  # in a worker


def is_possible() -> bool:
    is_linux = sys.platform == "linux"  # the libraries of macOS do not survive a fork
    has_semaphores = os.access("/dev/shm", os.W_OK)
    may_have_children = not multiprocessing.current_process().daemon
    # A server's threads may each be running a job, and a worker would find their locks held for ever.
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_linux and has_semaphores and may_have_children and is_main_thread


def each(work: Callable[[int], Result], items: Iterable[int], count: int, poll: Callable[[], None]) -> Iterator[Result]:
    """The results in order, from `count` workers. `poll` is called here while they work, and after each result."""
    reading, writing = os.pipe()  # the workers end when this is closed, as it is too if this process is killed
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _become_worker, (work, reading, writing))
    submitted = (pool.submit(_do, item) for item in items)
    try:
        # Python warns of any other thread, such as DuckDB's or the progress bar's. A worker uses nothing of theirs.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            futures: deque[Future[Result]] = deque(islice(submitted, AHEAD * count))
        while futures:
            if wait([futures[0]], POLL_SECONDS).done:
                yield futures.popleft().result()
                futures.extend(islice(submitted, 1))
            poll()
    except BrokenProcessPool:
        raise RunError("a worker was killed, perhaps for want of memory; give fewer --threads") from None
    finally:
        os.close(writing)
        os.close(reading)
        pool.shutdown()


def _become_worker(work: Callable[[int], Any], reading: int, writing: int) -> None:
    global _work
    _work = work
    sys.stdout = sys.stderr = None  # the progress bar's thread may have held their locks at the fork
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too
    os.close(writing)
    threading.Thread(target=_end_when_closed, args=(reading,), daemon=True).start()


def _end_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _do(item: int) -> Any:
    return _work(item)
