"""One request in the client: its inputs copied in, its frames, and its result taken out."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudaward._copying import PARALLEL_FROM, copy_in_parallel
from cudaward._matmul import Call
from cudaward._pool import Lease, Pool
from cudaward_proto import tunnel
from cudaward_proto.calls import Bytes
from cudaward_proto.codec import split
from cudaward_proto.errors import OutOfMemory, from_message
from cudaward_proto.host_memory import available_memory
from cudaward_proto.link import frame, frame_fields
from cudaward_proto.messages import (
    MAX_PLAIN_BYTES,
    PART_SIZE,
    Done,
    Failed,
    Part,
    Piece,
    Request,
    Use,
)
from cudaward_proto.text import byte_size

SHARED_FROM = 32 << 10  # smaller buffers travel faster in the message
_CHECKED_FROM = 256 << 20


class Ticket:
    number: int
    use: Use | None = None
    size = plain_size = 0
    is_big = False
    then: Callable[[Any], Any] | None = None  # makes a future's result from the job's

    def frames(self, session: bytes) -> Iterable[bytes]:
        raise NotImplementedError

    def add(self, piece: Piece) -> None:
        raise NotImplementedError

    def result(self, reply: Done | Failed) -> Any:
        if isinstance(reply, Failed):
            raise from_message(reply)
        return reply.data

    def give_back(self) -> None:
        """Its segments may be used again: the worker has answered, but not with a result."""


class Errand(Ticket):
    """A request that moves no array between the host and the device."""

    use = Use()

    def __init__(
        self, number: int, kind: Callable[..., Request], *fields: Any, plain_size: int = 0
    ) -> None:
        self.number, self.plain_size = number, plain_size
        self._kind, self._fields = kind, fields

    def frames(self, session: bytes) -> Iterable[bytes]:
        fields, self._fields = self._fields, ()
        return (frame(self._kind(session, self.number, *fields)),)


def product_ticket(number: int, call: Call, pool: Pool) -> Ticket:
    plan = call[0]
    if plan.is_verbatim and plan.input_size + plan.output_size < SHARED_FROM:
        return _SmallProduct(number, call)
    return ArrayTicket(number, call, pool)


class _SmallProduct(Ticket):
    """What ArrayTicket would do, in a third of the time, which is most of a small job's."""

    def __init__(self, number: int, call: Call) -> None:
        self._plan, (a, b) = plan, _ = call
        self._data = a.tobytes().ljust(plan.placements[1].offset, b"\0") + b.tobytes()
        self.number, self.plain_size = number, plan.input_size + plan.output_size

    def frames(self, session: bytes) -> Iterable[bytes]:
        operation, _, input_size, output_size, _, _, _ = self._plan
        buffers = (None, input_size, None, output_size, self._data)
        return (frame_fields(("Job", session, self.number, operation, *buffers, None)),)

    def result(self, reply: Done | Failed) -> Any:
        if isinstance(reply, Failed):
            raise from_message(reply)
        shape = self._plan.shape
        result: NDArray[Any] = np.ndarray(shape, self._plan.dtype, reply.data)
        return result.copy() if shape else result[()]


class _JobTicket(Ticket):
    _source: Lease | None = None
    _target: Lease | None = None
    _data: Any = b""  # the input, if no segment holds it

    def __init__(
        self, number: int, operation: bytes, sizes: tuple[int, int], pool: Pool, use: Use | None
    ) -> None:
        self.number, self.use = number, use
        self._operation, self._sizes, self._pool = operation, sizes, pool
        self.size = self.plain_size = sizes[0] + sizes[1]
        if self.size >= SHARED_FROM:
            self._lease_segments()

    def frames(self, session: bytes) -> Iterable[bytes]:
        data, self._data = self._data, b""
        if len(data) <= PART_SIZE:
            return (self._job(session, data),)
        return self._parts_and_job(session, data)

    def give_back(self) -> None:
        for lease in filter(None, (self._source, self._target)):
            self._pool.mark_answered(lease)
        self._source = self._target = None

    def _parts_and_job(self, session: bytes, data: bytearray) -> Iterable[bytes]:
        ahead, last = split(data)
        for part in ahead:
            if self._pool.is_remote:
                yield tunnel.chunk(self.number, len(data), part)
            else:
                yield frame(Part(session, self.number, part))
        yield self._job(session, last)

    def _job(self, session: bytes, data: Any) -> bytes:
        source = self._source.segment.number if self._source else None
        target = self._target.segment.number if self._target else None
        input_size, output_size = self._sizes
        buffers = (source, input_size, target, output_size, data)
        return frame_fields(("Job", session, self.number, self._operation, *buffers, self.use))

    def _lease_segments(self) -> None:
        input_size, output_size = self._sizes
        self.is_big = True
        if self.size >= _CHECKED_FROM:
            _require_host_memory(self.size, self._pool)
        if input_size >= SHARED_FROM:
            self._source = self._pool.lease(input_size, for_result=False)
            self.plain_size -= input_size if self._source else 0
        if output_size >= SHARED_FROM:
            self._target = self._pool.lease(output_size, for_result=True)
            self.plain_size -= output_size if self._target else 0
        if self.plain_size > MAX_PLAIN_BYTES and not self._pool.is_remote:
            raise OutOfMemory(
                f"the job's arrays take {byte_size(self.size)}, and no shared memory could be "
                f"had for them; without it the limit is {byte_size(MAX_PLAIN_BYTES)}"
            )

    def _require_done(self, reply: Done | Failed) -> Done:
        if isinstance(reply, Failed):
            self._source = self._target = None  # the traceback would keep the segments
            raise from_message(reply)
        return reply


class ArrayTicket(_JobTicket):
    """Arrays in and an array out, as a plan lays them."""

    _received: NDArray[np.uint8] | None = None
    _received_size = 0

    def __init__(self, number: int, call: Call, pool: Pool, use: Use | None = None) -> None:
        plan, inputs = call
        self._plan = plan
        super().__init__(number, plan.operation, (plan.input_size, plan.output_size), pool, use)
        if not self._source:
            size = plan.input_size
            # NumPy asks for huge pages, which are several times quicker to touch first.
            self._data = bytearray(size) if size < PARALLEL_FROM else np.zeros(size, np.uint8).data
        buffer: Any = self._source.memory if self._source else self._data
        for array, place in zip(inputs, plan.placements, strict=True):
            if array.size:
                selection, shape, dtype, offset, strides = place
                copy: NDArray[Any] = np.ndarray(shape, dtype, buffer, offset, strides)
                wanted = array[selection] if selection else array
                if copy.nbytes < PARALLEL_FROM:
                    copy[...] = wanted
                else:
                    copy_in_parallel(copy, wanted)

    def add(self, piece: Piece | Done) -> None:
        if self._received is None:
            self._received = np.empty(self._plan.output_size, np.uint8)
        start, self._received_size = self._received_size, self._received_size + len(piece.data)
        self._received.data[start : self._received_size] = piece.data

    def result(self, reply: Done | Failed) -> Any:
        done = self._require_done(reply)
        shape, dtype = self._plan.shape, self._plan.dtype
        result: NDArray[Any]
        if self.is_big:
            source, target = self._source, self._target
            self._source = self._target = None
            if source:
                self._pool.mark_answered(source)
            if target:
                result = np.ndarray(shape, dtype, target.memory)
                return result if self._pool.mark_answered(target) else result.copy()
            if self._received is not None:
                self.add(done)
                return np.ndarray(shape, dtype, self._received)
        result = np.ndarray(shape, dtype, done.data)
        return result.copy() if shape else result[()]


class BytesTicket(_JobTicket):
    """Bytes in, and bytes of a length that is not known beforehand out."""

    def __init__(
        self, number: int, operation: bytes, chunks: list[Bytes], pool: Pool, use: Use
    ) -> None:
        super().__init__(number, operation, (sum(map(len, chunks)), 0), pool, use)
        self._received = bytearray()
        if not self._source:
            self._data = b"".join(chunks)
            return
        rest = self._source.memory
        for chunk in chunks:
            copy, rest = rest[: len(chunk)], rest[len(chunk) :]
            if len(chunk) < PARALLEL_FROM:
                copy.data[:] = chunk
            else:
                copy_in_parallel(copy, np.frombuffer(chunk, np.uint8))

    def add(self, piece: Piece | Done) -> None:
        self._received += piece.data

    def result(self, reply: Done | Failed) -> Any:
        output = self._output(reply)
        self._give_back_input(reusable=True)
        return output

    def _output(self, reply: Done | Failed) -> bytearray:
        self.add(self._require_done(reply))
        return self._received

    def _give_back_input(self, *, reusable: bool) -> None:
        source, self._source = self._source, None
        if source and reusable:
            self._pool.mark_answered(source)


def _require_host_memory(size: int, pool: Pool) -> None:
    """Shared memory is promised without being there, and then the kernel kills somebody."""
    available = available_memory() + pool.idle_bytes()
    if size > available:
        raise OutOfMemory(
            f"the job's inputs and result need {byte_size(size)} of this machine's memory, "
            f"and {byte_size(available)} is available"
        )
