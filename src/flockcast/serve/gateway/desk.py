"""Where requests, from any thread, wait for the one thread that owns the service."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeVar

from flockcast import limits
from flockcast.errors import RunError
from flockcast.serve.engine.durable import Service
from flockcast.serve.engine.rows import Row

WAITING = 2 * limits.BATCH_ROWS  # rows that may queue for the journal
Answer = TypeVar("Answer")


class Unavailable(RunError):
    """The gateway is starting, stopping or behind. Nothing has changed, and the same request may be sent again."""


class NotYet(Exception):
    """A question has done its share of a long task, and is to be asked again once the others have had their turn."""


class Question(NamedTuple, Generic[Answer]):
    ask: Callable[[Service], Answer]
    answer: Future[Answer]


class Submission(NamedTuple):
    rows: Sequence[Row]
    refusals: Future[list[str | None]]  # None for each row that is on the disk


class Desk:
    def __init__(self) -> None:
        self.closed: str | None = "the gateway is starting"  # why, if it is
        self.waiting = 0  # rows
        self._questions: deque[Question[Any]] = deque()
        self._submissions: deque[Submission] = deque()
        self._unfinished: deque[Question[Any]] = deque()
        self._lock = threading.Lock()
        self._bell = threading.Event()

    def ask(self, question: Callable[[Service], Answer]) -> Future[Answer]:
        """Questions go before rows that wait, so each must be quick."""
        answer: Future[Answer] = Future()
        with self._lock:
            self._check_open()
            self._questions.append(Question(question, answer))
        self.wake()
        return answer

    def submit(self, rows: Sequence[Row]) -> Future[list[str | None]]:
        refusals: Future[list[str | None]] = Future()
        with self._lock:
            self._check_open()
            if self.waiting and self.waiting + len(rows) > WAITING:
                raise Unavailable(f"the gateway is behind, with {self.waiting:,} rows waiting")
            self._submissions.append(Submission(rows, refusals))
            self.waiting += len(rows)
        self.wake()
        return refusals

    def wake(self) -> None:
        self._bell.set()

    # The rest is for the service's thread.

    @property
    def is_answering(self) -> bool:
        return bool(self._unfinished)

    def wait(self, seconds: float) -> None:
        self._bell.wait(seconds)
        self._bell.clear()

    def answer(self, service: Service) -> None:
        """The questions that are waiting now, and one of the unfinished."""
        for _ in range(len(self._questions)):
            if (question := self._questions.popleft()).answer.set_running_or_notify_cancel():
                self._try(question, service)
        if self._unfinished:
            self._try(self._unfinished.popleft(), service)

    def take(self, rows: int) -> list[Submission]:
        """The oldest submissions, up to about that many rows."""
        taken = []
        with self._lock:
            while self._submissions and rows > 0:
                submission = self._submissions.popleft()
                self.waiting -= len(submission.rows)
                rows -= len(submission.rows)
                taken.append(submission)
        return [submission for submission in taken if submission.refusals.set_running_or_notify_cancel()]

    def close(self) -> None:
        with self._lock:
            self.closed = "the gateway is stopping"
        futures: list[Future[Any]] = [question.answer for question in self._questions]
        for future in futures + [submission.refusals for submission in self._submissions]:
            if future.set_running_or_notify_cancel():
                future.set_exception(Unavailable(self.closed))
        for question in self._unfinished:
            question.answer.set_exception(Unavailable(self.closed))
        self._unfinished.clear()
        self._questions.clear()
        self._submissions.clear()

    def _try(self, question: Question[Any], service: Service) -> None:
        try:
            question.answer.set_result(question.ask(service))
        except NotYet:
            self._unfinished.append(question)
        except Exception as error:  # it is raised again for whoever asked
            question.answer.set_exception(error)

    def _check_open(self) -> None:
        if self.closed:
            raise Unavailable(self.closed)
