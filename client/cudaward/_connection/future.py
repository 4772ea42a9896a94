"""The future of a request. Whoever asks for its result reads the ledger, with no hand-over."""

import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from functools import partial
from math import inf
from operator import attrgetter
from time import monotonic
from typing import Any

from cudaward._connection.pool import results_lock
from cudaward._connection.session import Session
from cudaward._connection.stream import Request
from cudaward_proto.errors import DaemonUnavailable


class _Condition(threading.Condition):
    """Entered and left in C. In Python, Ctrl-C can land in between and leave the lock held."""

    __enter__ = property(attrgetter("_lock.__enter__"))
    __exit__ = property(attrgetter("_lock.__exit__"))


class _Waiters(list[Any]):
    """`concurrent.futures.wait` adds to this, and then only the sender can settle the future."""

    __slots__ = ("session",)
    session: Session

    def append(self, waiter: Any) -> None:
        super().append(waiter)
        _hurry(self.session)


class AwaitableFuture(Future[Any]):
    def __await__(self) -> Generator[Any, None, Any]:
        """Not by `asyncio.wrap_future`, which never ends if the job has raised StopIteration."""
        if not self.done():
            import asyncio

            loop, is_done = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # the loop is closed
                    loop.call_soon_threadsafe(is_done.set)

            self.add_done_callback(wake)
            try:
                yield from is_done.wait().__await__()
            except asyncio.CancelledError:
                self.cancel()
                raise
        try:
            return self.result()
        finally:
            del self  # its exception's traceback holds this frame


class JobFuture(AwaitableFuture):
    """A built-in job's stays pending, and so can be cancelled, until its answer is here."""

    def __init__(
        self, session: Session, request: Request, finish: Callable[[], Any], is_own_code: bool
    ) -> None:
        # Future's own would make a Condition only for it to be replaced.
        self._condition, self._state = _Condition(), "PENDING"
        self._result = self._exception = None
        self._waiters, self._done_callbacks = _Waiters(), list[Any]()
        self._waiters.session = self._session = session
        self._work: tuple[Request, Callable[[], Any]] | None = request, finish
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._is_own_code = is_own_code
        request.future = self

    def cancel(self) -> bool:
        if os.getpid() != self._session.pid:
            return super().cancel()
        self._catch_up()
        self._withdraw()
        self._take_answer()
        return self.cancelled()

    def running(self) -> bool:
        self._catch_up()
        return super().running()

    def done(self) -> bool:
        self._catch_up()
        return super().done()

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        super().add_done_callback(fn)
        _hurry(self._session)

    def result(self, timeout: float | None = None) -> Any:
        self._wait(timeout)
        try:
            return super().result(0)
        finally:
            del self  # its exception's traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def prepare(self) -> None:
        """Turn the answer into a result. It runs no callback."""
        if not (work := self._work) or work[0].answer is None:
            return
        if self._is_own_code:
            self._session.show_output(work[0].answer)
        with results_lock:
            if self._work is work:
                outcome: tuple[Any, BaseException | None]
                try:
                    outcome = work[1](), None
                except Exception as error:
                    outcome = None, error.with_traceback(None)
                self._outcome = self._outcome or outcome  # a handler may have got there first
                self._work = work[0].future = None

    def settle(self) -> None:
        if self._outcome is None:
            return
        result, error = self._outcome
        if isinstance(error, CancelledError) and Future.cancel(self):
            with self._condition:
                if self._state == "CANCELLED":
                    self.set_running_or_notify_cancel()
            return
        with suppress(InvalidStateError):
            if error is None:
                self.set_result(result)
            else:
                self.set_exception(error)

    def _withdraw(self) -> None:
        """It fails if the call moves meanwhile: a lock against that would deadlock a handler."""
        session, work, cancelled = self._session, self._work, (None, CancelledError())
        if work is None:
            return
        if self._is_own_code:
            session.prepare_to_withdraw(work[0])
        with session.stream.lock:
            is_pending = self._work is work and self._state == "PENDING"
            is_in_time = is_pending and (not self._is_own_code or session.withdraw(work[0]))
            if is_in_time and self._work is work:  # with no call between the test and the store
                self._outcome, self._work = cancelled, None
                session.cancel(work[0])

    def _mark_running(self) -> None:
        with self._condition:
            self._state = "RUNNING" if self._state == "PENDING" else self._state

    def _wait(self, timeout: float | None) -> None:
        until = inf if timeout is None else monotonic() + timeout
        while True:
            if work := self._work:
                if os.getpid() != self._session.pid:
                    raise DaemonUnavailable(
                        "this job was submitted before a fork, and is the parent's"
                    )
                self._session.wait(partial(self._has_moved_on, work), until)
            self._take_answer()
            if self._work is None or self._work is work:  # or else it is being repeated
                return

    def _has_moved_on(self, work: tuple[Request, object]) -> bool:
        return work[0].answer is not None or self._work is not work

    def _catch_up(self) -> None:
        if (work := self._work) and os.getpid() == self._session.pid:
            self._session.stream.turn()
            if self._is_own_code and self._session.has_begun(work[0]):
                self._mark_running()
        self._take_answer()

    def _take_answer(self) -> None:
        if (work := self._work) and work[0].answer is not None:
            if self._is_own_code:
                prepare_answered(self._session)
            self.prepare()
        if self._state in ("PENDING", "RUNNING"):
            self.settle()
            answered = self._session.stream.answered
            try:
                if self._state == "FINISHED" and answered and answered[0] is self:
                    answered.remove(self)
            except (IndexError, ValueError):  # another thread has taken it
                pass


def prepare_answered(session: Session) -> None:
    """Calls that share a random generator must take their answers in order."""
    for future in list(session.stream.answered):
        future.prepare()


def _hurry(session: Session) -> None:
    if (sender := session.sender) and not session.has_ended:
        sender.wake()
