"""One call of an actor's method. If the actor may be restarted, the call outlives its daemon."""

import pickle
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cudaward._actors.joining import ActorConnection
from cudaward._actors.pickling import pickle_for_actor
from cudaward._connection.connection import Connection
from cudaward._connection.future import JobFuture
from cudaward._connection.session import Session
from cudaward._own_code.iteration import Exchange, RemoteGenerator
from cudaward._own_code.requests import OwnRequest
from cudaward._own_code.results import GONE, YIELDS, Call, result_of
from cudaward_proto import calls
from cudaward_proto.actors import Invoke
from cudaward_proto.codec import encode
from cudaward_proto.digest import with_item
from cudaward_proto.errors import ActorLost, DaemonUnavailable, RemoteError
from cudaward_proto.ledger import STARTED, SUBMITTED

_MAX_REPEATS = 3  # of one call, or of one item


class _Request(OwnRequest):
    """Ctrl-C ends only the wait: others may share the batch, and all share the actor's state."""

    __slots__ = ()
    interrupt_seconds = 0.0


class MethodCall:
    """Its arguments have been copied by the time that it is made."""

    def __init__(
        self, actor: ActorConnection, method: str, args: Any, kwargs: Any, home: Connection | None
    ) -> None:
        name = f"{actor.spec.factory}.{method}"
        pickled = pickle_for_actor(name, None, args, kwargs)
        self.actor, self.repeats = actor, 0
        self.call = Call(name, (), pickled.chains, actor.home if home is None else lambda: home)
        # Calls that draw from one random generator must each begin where the last has ended.
        self.operation = _operation(method, not pickled.chains)
        self.method = method
        self.request = self.make(self.operation, calls.pack(b"", pickled.pickle, pickled.buffers))

    def run(self) -> Any:
        while True:
            try:
                output = self.request.run()
            except DaemonUnavailable:
                if not self.repeat():
                    raise
            else:
                return self._result(output)

    def submit(self) -> Future[Any]:
        future, request = _Future(self), self.request
        self.actor.send(request.session, request, request.size)
        return future

    def finish(self) -> Any:
        return self._result(self.request.output())

    def make(self, operation: bytes, chunks: Sequence[calls.Bytes]) -> OwnRequest:
        while True:
            session = self.actor.session()
            if session.cannot_call:
                raise RemoteError(f"cannot call {self.call.name}: {session.cannot_call}")
            try:
                return _Request(self.actor, session, operation, chunks, ())
            except DaemonUnavailable:
                if not (_has_ended(session) and self.may_repeat()):
                    raise

    def may_repeat(self) -> bool:
        self.repeats += 1
        return self.actor.spec.restart and self.repeats <= _MAX_REPEATS and not self.actor.is_closed

    def repeat(self) -> bool:
        """Make its request anew, if it has lost its daemon and may go to the next."""
        old = self.request
        if not (_has_ended(old.session) and self.may_repeat()):
            return False
        new = self.make(self.operation, [old.payload])
        self.request = new if self.request is old else self.request  # a handler may have been first
        return True

    def _result(self, output: memoryview) -> Any:
        result = result_of(self.call, output)
        return _MethodGenerator(self) if result is YIELDS else result


class _Future(JobFuture):
    def __init__(self, call: MethodCall) -> None:
        super().__init__(call.request.session, call.request, call.finish, is_own_code=True)
        self._call: MethodCall | None = call

    def prepare(self) -> None:
        call, work = self._call, self._work
        if call and work and call.actor.spec.restart and (answer := work[0].answer):
            with call.actor.lock:
                may_need_daemon = answer[1] or type(answer[2]) is tuple
                if self._work is work and may_need_daemon and self._has_moved(call, work):
                    return
        super().prepare()

    def settle(self) -> None:
        if self._outcome:
            self._call = None  # a future that is done holds no handle
        super().settle()

    def _has_moved(self, call: MethodCall, work: tuple[Any, object]) -> bool:
        """To a new daemon. If none can be had, it fails with the reason why it lost the last."""
        old = work[0]
        try:
            old.output()
        except DaemonUnavailable:
            with suppress(Exception):
                if call.request is old:  # or else Ctrl-C or a handler has come after this
                    call.repeat()
        except Exception:
            return False
        if (new := call.request) is old:
            return False
        if old.answer[0] < old.session.words[STARTED]:
            self._mark_running()
        self._move(call.actor, work, (new, call.finish))
        return True

    def _move(self, actor: ActorConnection, work: Any, moved: tuple[OwnRequest, Any]) -> None:
        """Unless a cancel or a handler has come first. No call parts the test from the store."""
        new, session = moved[0], moved[0].session
        self._waiters.session, new.future = session, self  # type: ignore[attr-defined]
        try:
            now = session, moved
            self._session, self._work = now if self._work is work else (self._session, self._work)
            if self._work is moved:
                work[0].future = None
                actor.send(session, new, new.size)
        except BaseException:
            if self._work is moved and new not in session.log and new.answer is None:
                actor.send(session, new, new.size)
            raise
        finally:
            if self._work is None:  # a cancel may have come before it was listed
                session.stream.unanswered.pop(new, None)


class _MethodGenerator(RemoteGenerator):
    """After a restart the method is called again. If it yields what it did before, it goes on."""

    def __init__(self, opener: MethodCall) -> None:
        super().__init__(opener.actor, opener.request, opener.call)
        self._opener, self._count, self._digest = opener, 0, b""
        self._may_catch_up = opener.actor.spec.restart and not opener.call.chains

    def _request(self, chunks: Sequence[calls.Bytes]) -> OwnRequest:
        return _Request(self._opener.actor, self._session, self._operation, chunks, ())

    def _exchange(self, method: str, args: tuple[Any, ...]) -> Exchange:
        opener, opener.repeats = self._opener, 0
        self._may_catch_up &= method == "send" and args[0] is None
        try:
            output = yield from super()._exchange(method, args)
        except DaemonUnavailable:
            if not (self._may_catch_up and _has_ended(self._session)):
                raise
            output = GONE
        while output == GONE and self._may_catch_up and opener.may_repeat():
            _, pickled, buffers = calls.unpack(opener.request.payload)
            chunks = calls.pack(pickle.dumps((self._count, self._digest)), pickled, buffers)
            request = opener.make(_operation(opener.method, False), chunks)
            try:
                output = yield request
            except DaemonUnavailable:
                if not _has_ended(request.session):
                    raise
            else:
                self._follow(request)
                break
        if self._may_catch_up:
            self._count, self._digest = self._count + 1, with_item(self._digest, [output])
        return output

    def _why_gone(self) -> Exception:
        how = "gave other items when it was called again" if self._may_catch_up else "cannot go on"
        return ActorLost(f"{self._opener.actor.spec} was restarted, and {self._call.name} {how}")


def _has_ended(session: Session) -> bool:
    """A daemon that stops, and a link that breaks, refuse all work a moment before they hang up."""
    if session.stream.notice.refused_to > session.words[SUBMITTED]:
        session.end(session.why_hung_up())
    return not session.is_alive()


@lru_cache(maxsize=1024)
def _operation(method: str, may_batch: bool) -> bytes:
    return encode(Invoke(method, may_batch))
