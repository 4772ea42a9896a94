"""A step of own code: bytes in, and bytes of a length that is not known beforehand out."""

import pickle
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from cudaward._arrays.blocks import Block
from cudaward._arrays.copying import copy_into
from cudaward._arrays.transfers import lease
from cudaward._connection.connection import Connection
from cudaward._connection.finalizer import Finalizer, finalizer
from cudaward._connection.future import JobFuture, prepare_answered
from cudaward._connection.pool import Lease
from cudaward._connection.session import Session, output_of
from cudaward._connection.stream import Request
from cudaward_proto import calls, link
from cudaward_proto.calls import Bytes
from cudaward_proto.errors import Error
from cudaward_proto.frames import INLINE, MAX_INLINE
from cudaward_proto.ledger import Answer
from cudaward_proto.messages import Release


class OwnRequest(Request):
    __slots__ = ("_connection", "_output", "in_worker", "session", "size")
    interrupt_seconds = 6.0  # more than the broker gives interrupted code, and a new worker takes

    def __init__(
        self,
        connection: Connection,
        session: Session,
        operation: bytes,
        chunks: Sequence[Bytes],
        blocks: Sequence[Block],
    ) -> None:
        """The caller keeps the blocks and the connection until this is in the log."""
        self._connection: Connection = weakref.proxy(connection)  # the log must not keep it open
        self.session, self.size = session, sum(map(len, chunks))
        self._output: memoryview | None = None
        self.in_worker: list[Finalizer] = []  # gives up its parcel or its generator
        data: Any
        source = None
        if self.size < MAX_INLINE:
            data, self.size = b"".join(chunks), 0
        else:
            session.wait_for_room(self.size)
            source = fill_segment(session, chunks, self.size)
            data = source.segment.number, self.size
        reads = tuple([block.number for block in blocks])
        super().__init__((operation, (), reads, data, INLINE), source)
        self.on_answer = partial(_on_answer, session, operation, source, self.in_worker)

    @property
    def payload(self) -> memoryview:
        """Its input, which stays whole after its session has ended."""
        assert self.step is not None
        held: Any = self.held
        return memoryview(held.memory[: self.size] if held else self.step[3])  # type: ignore[arg-type]

    def run(self) -> memoryview:
        """After Ctrl-C it waits for the code to stop, as it would in this process."""
        session, sender = self.session, self._connection.sender_of(self.session)
        try:
            sender.callers.add(self)
            try:
                session.add(self)
                session.wait(self._is_complete)
            except BaseException as error:
                with session.stream.lock:
                    has_begun = not session.withdraw(self) and session.has_begun(self)
                    session.cancel(self)
                if has_begun and self.interrupt_seconds and isinstance(error, KeyboardInterrupt):
                    with suppress(Error):
                        session.wait(self._is_complete, monotonic() + self.interrupt_seconds)
                raise
        finally:
            sender.callers.discard(self)
        if session.stream.answered:
            prepare_answered(session)
        return self.output()

    def submit(self, finish: Callable[[memoryview], Any]) -> JobFuture:
        return self._connection.submit(
            self.session, self, self.size, lambda: finish(self.output()), is_own_code=True
        )

    def output(self) -> memoryview:
        if self._output is None:
            output = output_of(self)
            is_inline = isinstance(output, bytes)
            collect = self.session.collect
            self._output = memoryview(bytearray(output)) if is_inline else collect(*output)
            if not is_inline:  # only now, or Ctrl-C would lose it
                self.in_worker.clear()
                self.session.line.flush()
        return self._output

    def _is_complete(self) -> bool:
        self.session.show_output(answer := self.answer)
        return answer is not None


def fill_segment(session: Session, chunks: Sequence[Bytes], size: int) -> Lease:
    source = lease(session, size, for_result=False)
    rest = source.memory
    for chunk in chunks:
        copy_into(rest[: len(chunk)], np.frombuffer(chunk, np.uint8))
        rest = rest[len(chunk) :]
    return source


def hold_generator(
    in_worker: list[Finalizer], session: Session, operation: Any, position: int
) -> None:
    """The one that the step at that position returned. A step with no answer will close it."""
    chunks = calls.pack(calls.ADVANCE, pickle.dumps((position, "close", b"")), ())
    _hold(in_worker, partial(session.log.append, (operation, (), (), b"".join(chunks), None)))


def _on_answer(
    session: Session, operation: bytes, source: Any, in_worker: list[Finalizer], got: Answer
) -> None:
    position, _, output, _, keeps_input = got
    if keeps_input:
        source.segment.is_retired = True
    if not isinstance(output, bytes):
        release = partial(session.line.unsent.setdefault, link.frame(Release(output[0])))
        _hold(in_worker, release)
        # A list lets go of its last item first, so nothing that is released is still listed.
        _hold(in_worker, partial(session.uncollected.pop, output[0], None))
        session.uncollected.setdefault(*output)
    elif output.endswith(calls.GENERATOR):
        hold_generator(in_worker, session, operation, position)


def _hold(in_worker: list[Finalizer], release: Callable[[], object]) -> None:
    in_worker.append(held := finalizer(int))  # it must not release while it could be dropped
    held.action = release
