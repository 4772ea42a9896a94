"""How a function's pickles and their buffers lie in a job's input, and in its reply."""

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

PROTOCOL = 5  # the first with buffers outside the pickle
_ALIGNMENT = 64
_HEAD = struct.Struct("<3Q")
_SIZE = struct.Struct("<Q")
_REPLY = struct.Struct("<B?6xQ")  # the ending, whether the input is held, and the text's length

Bytes = bytes | bytearray | memoryview


class Ending(IntEnum):
    RETURNED = 0
    RAISED = 1  # the text is the traceback; the pickle is empty if the exception has none
    UNSENDABLE = 2  # the text says why the result cannot be pickled
    PLAIN = 3  # it returned None or a number, whose bare pickle stands in place of a packed one


_ENDINGS = tuple(Ending)


def pack(preface: bytes, pickled: Bytes, buffers: Sequence[Bytes]) -> list[Bytes]:
    """Chunks to be laid end to end. Each buffer is aligned, and follows its size."""
    chunks = [_HEAD.pack(len(preface), len(pickled), len(buffers)), preface, pickled]
    end = _HEAD.size + len(preface) + len(pickled)
    for buffer in buffers:
        padding = -(end + _SIZE.size) % _ALIGNMENT
        chunks += _SIZE.pack(len(buffer)) + bytes(padding), buffer
        end += _SIZE.size + padding + len(buffer)
    return chunks


def unpack(memory: memoryview) -> tuple[memoryview, memoryview, list[memoryview]]:
    """The preface, the pickle and the buffers."""
    preface_size, pickle_size, count = _HEAD.unpack_from(memory)
    middle = _HEAD.size + preface_size
    end = middle + pickle_size
    preface, pickled, buffers = memory[_HEAD.size : middle], memory[middle:end], []
    for _ in range(count):
        (size,) = _SIZE.unpack_from(memory, end)
        start = end + _SIZE.size + -(end + _SIZE.size) % _ALIGNMENT
        end = start + size
        buffers.append(memory[start:end])
    return preface, pickled, buffers


def reply(ending: Ending, text: str, packed: Bytes, holds_input: bool) -> bytes:
    encoded = text.encode("utf-8", "backslashreplace")
    return b"".join((packed, encoded, _REPLY.pack(ending, holds_input, len(encoded))))


def read_reply(data: memoryview) -> tuple[Ending, str, memoryview, bool]:
    """What `reply` was given.

    The packed result is empty if it is in a parcel. If the function holds its input, having kept
    a view of it, the input's segment must not be used again.
    """
    ending, holds_input, length = _REPLY.unpack(data[-_REPLY.size :])
    end = len(data) - _REPLY.size - length
    text = str(data[end : end + length], "utf-8") if length else ""
    return _ENDINGS[ending], text, data[:end], holds_input


supplies: dict[str, Callable[..., Any]] = {}  # filled by the worker
GENERATORS_KEPT = 1024


def from_worker(what: str, *details: Any) -> Any:
    """In a call's pickle, something that only its worker has, such as one of the job's arrays."""
    return supplies[what](*details)


def callers_class(index: int) -> Any:
    """In a pickle, a class that came by value with the call. The client's unpickler supplies it."""
    raise TypeError("only the client that made the call can unpickle its result")
