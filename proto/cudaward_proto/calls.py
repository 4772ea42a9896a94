"""How a function's pickles and their buffers lie in a job's input, and in its reply."""

import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

PROTOCOL = 5  # the first with buffers outside the pickle
_ALIGNMENT = 64
_COUNT = struct.Struct("<Q")
_REPLY = struct.Struct("<B?6xQ")  # the ending, whether the input is held, and the text's length

Bytes = bytes | bytearray | memoryview


class Ending(IntEnum):
    RETURNED = 0
    RAISED = 1  # the text is the traceback; there are no parts if the exception cannot be pickled
    UNSENDABLE = 2  # the text says why the result cannot be pickled
    PLAIN = 3  # it returned None or a number, whose bare pickle stands in place of the parts


_ENDINGS = tuple(Ending)


class Packed(NamedTuple):
    """Parts, each at an aligned offset, the first being the count and the sizes of the others."""

    size: int
    parts: list[tuple[int, Bytes]]

    def copy_to(self, memory: memoryview) -> None:
        for offset, part in self.parts:
            memory[offset : offset + len(part)] = part


class Reply(NamedTuple):
    ending: Ending
    text: str
    packed: memoryview  # empty if it is in a parcel
    holds_input: bool  # the function kept a view of it, so its segment must not be used again


def pack(parts: list[Bytes]) -> Packed:
    head = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    placed: list[tuple[int, Bytes]] = [(0, head)]
    end = len(head)
    for part in parts:
        start = end + -end % _ALIGNMENT
        placed.append((start, part))
        end = start + len(part)
    return Packed(end, placed)


def unpack(memory: memoryview) -> list[memoryview]:
    (count,) = _COUNT.unpack_from(memory)
    parts, end = [], _COUNT.size * (count + 1)
    for size in struct.unpack_from(f"<{count}Q", memory, _COUNT.size):
        start = end + -end % _ALIGNMENT
        end = start + size
        parts.append(memory[start:end])
    return parts


def reply(ending: Ending, text: str, packed: Bytes, holds_input: bool) -> bytes:
    encoded = text.encode("utf-8", "backslashreplace")
    return b"".join((packed, encoded, _REPLY.pack(ending, holds_input, len(encoded))))


def read_reply(data: memoryview) -> Reply:
    ending, holds_input, length = _REPLY.unpack(data[-_REPLY.size :])
    end = len(data) - _REPLY.size - length
    return Reply(_ENDINGS[ending], str(data[end : end + length], "utf-8"), data[:end], holds_input)


supplies: dict[str, Callable[..., Any]] = {}  # filled by the worker


def from_worker(what: str, *details: Any) -> Any:
    """In a call's pickle, something that only its worker has, such as one of the job's arrays."""
    return supplies[what](*details)


def callers_class(index: int) -> Any:
    """In a pickle, a class that came by value with the call. The client's unpickler supplies it."""
    raise TypeError("only the client that made the call can unpickle its result")
