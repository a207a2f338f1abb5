"""Where requests, from any thread, wait for the one thread that owns the service."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar, overload

from flockcast.errors import RunError
from flockcast.options import limits
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.rows import Row

WAITING = 2 * limits.BATCH_ROWS  # rows that may queue for the journal,
SMALL = 100  # but for batches of up to so many
SLICE = 0.01  # seconds that a long question may go on before the others have their turn
Answer = TypeVar("Answer")

# A long question pauses wherever it yields. It yields the name of a site if it is waiting for that to catch up.
Steps = Generator[str | None, None, Answer]


class Unavailable(RunError):
    """The gateway is starting, stopping or behind. Nothing has changed, and the same request may be sent again."""


@dataclass
class Inquiry(Generic[Answer]):
    steps: Callable[[Service], Steps[Answer] | Answer]
    answer: Future[Answer]
    begun: Steps[Answer] | None = None
    awaited: str | None = None
    since: float = 0.0  # when it began to wait for that site


class Submission(NamedTuple):
    rows: Sequence[Row]
    sites: Counter[str]  # how many of the rows each has
    refusals: Future[list[str | None]]  # None for each row that is on the disk
    in_line: bool = False  # whether other sites' rows wait behind it, as they do at a broker


class RequestQueue:
    def __init__(self) -> None:
        self.closed: str | None = "the gateway is starting"  # why, if it is
        self.waiting = 0  # rows
        self._questions: deque[Inquiry] = deque()
        self._submissions: deque[Submission] = deque()
        self._unfinished: deque[Inquiry] = deque()
        self._lock = threading.Lock()
        self._woken = threading.Event()

    @overload
    def ask(self, question: Callable[[Service], Steps[Answer]]) -> Future[Answer]: ...
    @overload
    def ask(self, question: Callable[[Service], Answer]) -> Future[Answer]: ...
    def ask(self, question: Callable[[Service], Steps[Answer] | Answer]) -> Future[Answer]:
        """Questions go before rows that wait, so each must be quick, or be made of quick steps."""
        answer: Future[Answer] = Future()
        with self._lock:
            self._check_open()
            self._questions.append(Inquiry(question, answer))
        self.wake()
        return answer

    def submit(self, rows: Sequence[Row], in_line: bool = False) -> Future[list[str | None]]:
        submission = Submission(rows, Counter(row.site for row in rows), Future(), in_line)
        with self._lock:
            self._check_open()
            if self.waiting and self.waiting + len(rows) > WAITING and len(rows) > SMALL:
                raise Unavailable(f"the gateway is behind, with {self.waiting:,} rows waiting")
            self._submissions.append(submission)
            self.waiting += len(rows)
        self.wake()
        return submission.refusals

    def wake(self) -> None:
        self._woken.set()

    # The rest is for the service's thread.

    @property
    def is_answering(self) -> bool:
        return bool(self._unfinished)

    def awaited(self) -> dict[str, float]:
        """The sites that questions are waiting for, each with the longest wait in seconds."""
        now, waits = time.monotonic(), sorted(self._unfinished, key=lambda question: -question.since)
        return {question.awaited: now - question.since for question in waits if question.awaited is not None}

    def wait(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()

    def answer(self, service: Service) -> None:
        """The questions that are waiting now, and one of the unfinished."""
        for _ in range(len(self._questions)):
            if (question := self._questions.popleft()).answer.set_running_or_notify_cancel():
                self._try(question, service)
        if self._unfinished:
            self._try(self._unfinished.popleft(), service)

    def take(self, rows: int, must_wait: Callable[[Submission], bool]) -> list[Submission]:
        """The oldest submissions that need not wait, up to about that many rows."""
        taken, passed = [], []
        with self._lock:
            while self._submissions and rows > 0:
                if must_wait(submission := self._submissions.popleft()):
                    passed.append(submission)
                    continue
                self.waiting -= len(submission.rows)
                rows -= len(submission.rows)
                taken.append(submission)
            self._submissions.extendleft(reversed(passed))
        return [submission for submission in taken if submission.refusals.set_running_or_notify_cancel()]

    def close(self) -> None:
        with self._lock:
            self.closed = "the gateway is stopping"
        futures: list[Future] = [question.answer for question in self._questions]
        for future in futures + [submission.refusals for submission in self._submissions]:
            if future.set_running_or_notify_cancel():
                future.set_exception(Unavailable(self.closed))
        for question in self._unfinished:
            question.answer.set_exception(Unavailable(self.closed))
        self._unfinished.clear()
        self._questions.clear()
        self._submissions.clear()

    def _try(self, question: Inquiry, service: Service) -> None:
        deadline = time.monotonic() + SLICE
        try:
            steps = question.begun or question.steps(service)
            if not isinstance(steps, Generator):
                return question.answer.set_result(steps)
            awaited = next(steps)
            while time.monotonic() < deadline:
                awaited = next(steps)
        except StopIteration as end:
            question.answer.set_result(end.value)
        except Exception as error:  # it is raised again for whoever asked
            question.answer.set_exception(error)
        else:
            question.since = question.since if awaited == question.awaited else deadline
            question.begun, question.awaited = steps, awaited
            self._unfinished.append(question)

    def _check_open(self) -> None:
        if self.closed:
            raise Unavailable(self.closed)
