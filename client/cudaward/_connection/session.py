"""One connection to one daemon, shared by a client's threads.

A thread that waits sends the log and reads its own answer. The sender's thread does that for what
nobody waits for.
"""

import itertools
import os
import select
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from cudaward._connection.line import ControlLine
from cudaward._connection.pool import Pool
from cudaward._connection.stream import FLUSH_AFTER, Request, Stream
from cudaward._connection.waiting import Sleepers
from cudaward_proto import segments
from cudaward_proto.control import Control, NoDaemon
from cudaward_proto.errors import DaemonUnavailable, Error, OutOfMemory, from_message, to_message
from cudaward_proto.frames import Data
from cudaward_proto.ledger import (
    COMMITTED,
    FRONT_SIZE,
    HEARD,
    PRINTED,
    STARTED,
    SUBMITTED,
    Answer,
    Ledger,
    pack_fault,
    unpack_fault,
)
from cudaward_proto.messages import CANCELLED, Cancel, Hello, Waiting, Welcome
from cudaward_proto.spin import Spinner

FROZEN_AFTER = 15  # Waiting messages that the broker has not heard, a second apart
_PATIENCE = 0.1  # seconds without progress, after which the broker is told
# `submit` waits while this much is unanswered, since each job holds a copy of its inputs.
_MAX_LARGE_REQUESTS = 64
_MAX_BYTES = 1 << 30

_Reply = TypeVar("_Reply")


class Session:
    cannot_call = ""  # why it can run no Python function
    is_remote = False
    surroundings: Any = None  # the pickler of them, once there has been a call

    def __init__(self, control: Control, hello: Hello, welcome: Welcome) -> None:
        self.hello, self.welcome, self.pid = hello, welcome, os.getpid()
        fds = [control.reader.take_fd() for _ in range(3)]
        try:
            memory, reading, writing = (fd for fd in fds if fd is not None)
            ledger = Ledger(segments.map_lazily(memory, FRONT_SIZE, writable=True))
        except (ValueError, OSError):
            raise OutOfMemory("this process has no room for another connection") from None
        finally:
            if fds[0] is not None:
                os.close(fds[0])
        self.stream = stream = Stream(welcome.session, ledger)
        self.log, self.words = stream.log, ledger.words
        self.sleepers = Sleepers(stream, reading, writing)
        self.line = line = ControlLine(control)
        self.pool = Pool(line.ask_for_segment, line.release)
        self.next_block = itertools.count().__next__
        self.room = welcome.allowance  # its blocks can surely take this many more bytes
        # Large results of own code, by number: the size, or the bytes once the actor is lost.
        self.uncollected: dict[int, int | memoryview] = {}
        self.waiters: set[object] = set()
        self.closing = self.has_ended = False
        self.sender: Any = None  # from the first thing that nobody may wait for
        self.ring_from: float = 0  # a step of this cost should not wait for the sender's nap to end
        self._spinner = Spinner(is_for_a_gpu=welcome.kind == "gpu" and not self.is_remote)
        self._hang_up = [(line.fd, select.POLLHUP)]
        self._stalled = -1, inf  # at which position, and when to tell the broker
        self._unheard = 0, 0  # HEARD, and how many messages have gone since

    def is_alive(self) -> bool:
        if not self.has_ended and (self.stream.notice.is_last or self.line.has_hung_up()):
            self.end(self.why_hung_up())
        return not self.has_ended

    def add(self, request: Request, size: int = 0) -> None:
        self.log.append(request)
        self.stream.unanswered[request] = size
        if self.has_ended and self.stream.failure:
            self.stream.deliver(request, (0, self.stream.failure, b"", 0, False))

    def run(self, request: Request) -> Data:
        """Its output. If the wait is interrupted, it is cancelled."""
        try:
            self.add(request)
            self.wait(request.is_answered)
        except BaseException:
            self.cancel(request)
            raise
        return output_of(request)

    def wait(self, is_done: Callable[[], object], until: float = inf) -> None:
        """Raises what fails the whole session meanwhile, unless that has made it done."""
        stream, words = self.stream, self.words
        failure, seen = stream.failure, words[COMMITTED]
        stream.turn()
        if is_done() or (until != inf and monotonic() >= until):
            return

        def has_moved(_: int) -> bool:
            return words[COMMITTED] != seen

        try:
            self.waiters.add(is_done)
            is_first = len(self.waiters) == 1
            for naps in itertools.count():
                if not (is_first and self._spinner.until(has_moved)):
                    is_first = False
                    if self.is_alive():
                        self.sleep(seen, min(until - monotonic(), _PATIENCE), self._hang_up, naps)
                seen = words[COMMITTED]
                stream.take_answers()
                if is_done():
                    return
                if words[PRINTED] > self.line.output.received:
                    self.line.read()  # the sender may be held up, and own code waits for a reader
                stream.turn()
                if is_done() or (until != inf and monotonic() >= until):
                    return
                is_first = is_first and (naps < 2 or self._spinner.is_patient)
                if stream.failure and (self.has_ended or stream.failure is not failure):
                    if self.has_ended:
                        stream.fail(stream.failure)
                    if is_done():  # by another thread, just now
                        return
                    raise error_of(stream.failure)
        finally:
            self.waiters.discard(is_done)
            if (sender := self.sender) and (len(stream.answered) > 1 or stream.unanswered):
                sender.ring()

    def sleep(self, seen: int, seconds: float, also: Any, naps: int = 0) -> None:
        self.sleepers.sleep(seen, max(min(seconds, self.watch_progress()), 0), also, naps)

    def watch_progress(self) -> float:
        """Tell the broker if work stands still. Gives the seconds until the next call is due."""
        committed, now, (stalled_at, tell_at) = self.words[COMMITTED], monotonic(), self._stalled
        if committed >= self.words[SUBMITTED]:
            return inf
        if committed != stalled_at:
            tell_at = now + min(self.hello.timeout or inf, _PATIENCE)
        elif now >= tell_at:
            tell_at = now + 1
            if frozen := self.tell_of_waiting():
                self.stream.fail(pack_fault(to_message(frozen)))
        self._stalled = committed, tell_at
        return tell_at - now

    def tell_of_waiting(self) -> DaemonUnavailable | None:
        """Once a second. Gives an error if the broker has stopped listening."""
        heard, count = self._unheard
        count = count + 1 if heard == self.words[HEARD] else 1
        self._unheard = self.words[HEARD], count % FROZEN_AFTER
        self.line.tell(Waiting())
        return self.line.control.frozen(FROZEN_AFTER) if count >= FROZEN_AFTER else None

    def flush(self) -> None:
        """Send the log, and wait while too much of it is held back for credit."""
        self.stream.turn()
        if self.stream.unsent >= FLUSH_AFTER:
            self.wait(lambda: self.stream.unsent < FLUSH_AFTER)

    def wait_for_room(self, size: int) -> None:
        """Call before copying the inputs of a request that nobody may wait for."""

        def has_room() -> bool:
            sizes = list(filter(None, list(self.stream.unanswered.values())))
            is_few = len(sizes) < _MAX_LARGE_REQUESTS and sum(sizes) + size <= _MAX_BYTES
            return is_few or len(sizes) < 2

        if not has_room():
            self.wait(has_room)

    def cancel(self, request: Request) -> None:
        if request.answer is None and not self.has_ended:
            self.stream.unanswered.pop(request, None)
            with self.stream.lock:
                # One that may have begun stays in the log, for a new worker to learn what it wrote.
                if (position := self.stream.position_of(request)) is None:
                    request.step = None
            if position is not None:
                self.line.tell(Cancel(position))

    def prepare_to_withdraw(self, request: Request) -> None:
        """Whatever `withdraw` needs that cannot be waited for under the lock."""

    def withdraw(self, request: Request) -> bool:
        """Whether this own code is stopped in time. `cancel` must follow, under the same lock."""
        if (position := self.stream.position_of(request)) is None:
            return request.answer is None
        return self.stream.ledger.withdraw(position)

    def has_begun(self, request: Request) -> bool:
        """Of own code."""
        position = self.stream.position_of(request)
        return position is not None and position < self.words[STARTED]

    def show_output(self, answer: Answer | None) -> None:
        """All that goes ahead of this answer. The sender may be waiting for this thread."""
        line, sender = self.line, self.sender
        if answer:
            # After an error, its worker may have died before it could say.
            printed = self.words[PRINTED] if answer[1] else answer[3]
            while line.output.received < printed and self.is_alive() and line.await_message():
                pass
        if line.output.unshown:
            line.output.show()
            if sender:
                sender.wake()  # it stops reading when too much is unshown

    def asking_daemon(self, ask: Callable[[], _Reply]) -> _Reply:
        try:
            return ask()
        except NoDaemon:
            self.end(self.why_hung_up())
            raise error_of(self.stream.failure or b"") from None

    def collect(self, number: int, size: int) -> memoryview:
        """A large result, which the daemon holds until this session ends."""
        try:
            return self.asking_daemon(partial(self._map_result, number, size))
        except Error:
            if isinstance(rescued := self.uncollected.get(number), memoryview):
                return rescued
            raise

    def _map_result(self, number: int, size: int) -> memoryview:
        fd = self.line.ask_for_segment(number, size)
        try:
            mapping = segments.Mapping(fd, size)
            mapping.make_private(fd)
        finally:
            os.close(fd)
        return memoryview(mapping)

    def _rescue_results(self) -> None:
        """Other threads may collect some meanwhile. Whoever wants one that is left is told why."""
        self.line.is_muted = True  # a proxy cannot be asked for what has been released
        with suppress(NoDaemon, Error):  # a frozen daemon would keep each waiting in turn
            for number, size in self.uncollected.copy().items():
                if isinstance(size, int):
                    with suppress(OutOfMemory, OSError):
                        rescued = self._map_result(number, size)
                        if number in self.uncollected:
                            self.uncollected[number] = rescued

    def why_hung_up(self) -> Exception:
        return DaemonUnavailable(
            f"the daemon (pid {self.line.control.pid}) ended before it answered. The next call "
            "starts a new one; `cudaward logs` shows this one's last words."
        )

    def end(self, cause: Exception | None) -> None:
        """Hang up, which makes the daemon drop this session's work and arrays."""
        stream = self.stream
        if not self.has_ended:
            stream.turn()  # for the last answers, and the daemon's last word
            if stream.notice.lost:
                self._rescue_results()
            is_told = stream.notice.refused_to > self.words[SUBMITTED]
            fault = pack_fault(to_message(cause) if cause else CANCELLED)
            told = stream.notice.lost or (stream.notice.refusal if is_told else None)
            stream.failure = told if told and cause else fault
            self.has_ended = True
        self.line.hang_up()
        stream.fail(stream.failure or b"")
        stream.close()
        self.sleepers.wake()
        if sender := self.sender:
            sender.ring()
        else:
            self.release()

    def release(self) -> None:
        self.pool.close()
        self.line.control.close()

    def drop_after_fork(self) -> None:
        """Let go of the parent's connection without a word to the daemon."""
        self.has_ended = True
        self.pool.close()
        self.line.control.close()
        _inherited.append(self.stream)  # even closing its ZeroMQ socket is unsafe here
        if self.sender:
            self.sender.close()


_inherited: list[object] = []


def output_of(request: Request) -> Data:
    """Of a request that has been answered. Raises its error."""
    assert request.answer is not None
    if fault := request.answer[1]:
        raise error_of(fault)
    return request.answer[2]


def error_of(fault: bytes) -> Any:
    failed = unpack_fault(fault)
    return CancelledError("the client was closed") if failed == CANCELLED else from_message(failed)
