"""A client's Python function, in its private worker."""

import ctypes
import io
import os
import pickle
import signal
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from cudaward_daemon.worker import script_state
from cudaward_daemon.worker.import_failures import raise_if_cuda_would_not_load
from cudaward_doctor.watch.child import mark_healthy
from cudaward_kernels.device import Buffer, Device
from cudaward_proto import calls, segments
from cudaward_proto.calls import Ending
from cudaward_proto.errors import OutOfMemory, ProtocolError
from cudaward_proto.host_memory import available_memory
from cudaward_proto.messages import MAX_PLAIN_BYTES, Place
from cudaward_proto.operations.own_code import Call
from cudaward_proto.operations.views import View
from cudaward_proto.text import byte_size

_PARCEL_FROM = 256 << 10
_CHECKED_FROM = 256 << 20
_NOTHING = calls.pack(b"", b"", ())
_fflush = ctypes.CDLL(None).fflush
_first_environment: dict[str, str] = {}
_surroundings = b""  # the client's, when they were last taken on
calls.supplies["script globals"] = script_state.script_globals
calls.supplies["cached function"] = script_state.cached_function
calls.supplies["generator"] = script_state.generator


def take_environment(environment: dict[str, str]) -> None:
    _first_environment.update(environment)
    _set_environment(environment)


def _set_environment(environment: dict[str, str]) -> None:
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


class _Interrupts:
    are_raised = False


def confine_interrupts() -> None:
    """The client's Ctrl-C is for its function, and may come just after that has ended."""

    def on_interrupt(*_: object) -> None:
        if _Interrupts.are_raised:
            _Interrupts.are_raised = False
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, on_interrupt)


def pipe_output() -> Iterator[tuple[int, int]]:
    """Lead stdout and stderr into pipes, and yield their other ends."""
    for stream, name in ((1, "stdout"), (2, "stderr")):
        reading, writing = os.pipe()
        os.dup2(writing, stream)
        os.close(writing)
        by_lines = open(stream, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, by_lines)
        setattr(sys, f"__{name}__", by_lines)
        yield stream, reading


def flush_output() -> None:
    for file in (sys.stdout, sys.stderr):
        try:
            file.flush()
        except Exception:  # the client's code may have closed or replaced it
            continue
    _fflush(None)


def call(
    device: Device, operation: Call, payload: bytes | Buffer, places: Sequence[Place]
) -> tuple[bytes | memoryview, int | None]:
    is_held: Callable[[], object] = type(None)
    if not isinstance(payload, bytes):
        # Views of this keep it alive, which shows whether the function has kept an argument.
        payload = np.frombuffer(payload.data, np.uint8)
        is_held, window = weakref.ref(payload), payload.data
    else:
        window = memoryview(bytearray(payload))
    pid, lent = os.getpid(), list[object]()
    calls.supplies["array"] = partial(_lend, device, places, lent)
    with device.own_code():
        ending, text, chunks = _run(*calls.unpack(window))
        if lent:
            script_state.forget(lent)
            lent.clear()
        if os.getpid() != pid:
            os._exit(0)  # a fork of the function's has come back
    del window, payload
    # What is returned may be a view of an argument, or of memory that the device was writing.
    if ending is Ending.PLAIN:
        output, parcel = chunks[0], None
    else:
        output, parcel = _wrap(chunks, operation.takes_parcel)
    del chunks
    return calls.reply(ending, text, output, is_held() is not None), parcel


def _run(
    surroundings: memoryview, pickled: memoryview, buffers: list[memoryview]
) -> tuple[Ending, str, list[calls.Bytes]]:
    classes: Sequence[type] = ()
    try:
        if (current := bytes(surroundings)) != _surroundings:
            _take_surroundings(current)
        function, args, kwargs, classes = pickle.loads(pickled, buffers=buffers)
        if type(function) is tuple:
            function = script_state.kept_function(*function)
        try:
            _Interrupts.are_raised = True
            result = function(*args, **kwargs)
        finally:
            _Interrupts.are_raised = False
    except BaseException as error:
        raise_if_cuda_would_not_load(error)
        return _raised(error, classes)
    if result is None or type(result) in (bool, int, float):
        return Ending.PLAIN, "", [pickle.dumps(result)]
    try:
        return Ending.RETURNED, "", _pickle(result, classes)
    except Exception as error:
        return Ending.UNSENDABLE, f"{type(error).__name__}: {error}", _NOTHING


def _raised(error: BaseException, classes: Sequence[type]) -> tuple[Ending, str, list[calls.Bytes]]:
    frames = error.__traceback__ and error.__traceback__.tb_next  # past our own
    text = "".join(traceback.format_exception(type(error), error, frames))
    try:
        return Ending.RAISED, text, _pickle(error, classes)
    except Exception:
        return Ending.RAISED, text, _NOTHING


def _take_surroundings(pickled: bytes) -> None:
    global _surroundings
    folder, sys.path[:], changes = pickle.loads(pickled)
    os.chdir(folder)
    changed = (_first_environment | changes).items()
    _set_environment({name: value for name, value in changed if value is not None})
    _surroundings = pickled
    mark_healthy()


def _lend(
    device: Device,
    places: Sequence[Place],
    lent: list[object],
    index: int,
    fields: Any,
    writable: bool,
) -> object:
    view = View(*fields)
    if view.extent() > places[index][2]:
        raise ProtocolError("an array does not fit its block")
    lent.append(device.lend(places[index], view, writable=writable))
    return lent[-1]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    classes: Sequence[type]

    def reducer_override(self, value: Any) -> Any:
        # Sent back by value, a class would replace the methods of the client's own with copies.
        if isinstance(value, type) and value in self.classes:
            return calls.callers_class, (self.classes.index(value),)
        return super().reducer_override(value)


def _pickle(value: object, classes: Sequence[type]) -> list[calls.Bytes]:
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = _Pickler(file, calls.PROTOCOL, buffers.append)
    pickler.classes = classes
    pickler.dump(value)
    return calls.pack(b"", file.getbuffer(), [buffer.raw() for buffer in buffers])


def _wrap(chunks: list[calls.Bytes], takes_parcel: bool) -> tuple[bytes, int | None]:
    size = sum(map(len, chunks))
    if size >= _CHECKED_FROM and size > (available := available_memory()):
        raise OutOfMemory(f"the result takes {byte_size(size)}, and {byte_size(available)} is free")
    if takes_parcel and size >= _PARCEL_FROM:
        with suppress(OSError):
            return b"", _parcel(chunks, size)
    if size > MAX_PLAIN_BYTES:
        raise OutOfMemory(
            f"with no shared memory, a result is at most {byte_size(MAX_PLAIN_BYTES)}"
        )
    return b"".join(chunks), None


def _parcel(chunks: list[calls.Bytes], size: int) -> int:
    fd = segments.create(size)
    try:
        memory = segments.map_lazily(fd, size, writable=True)
        segments.use_huge_pages(memory)
        for chunk in chunks:
            memory[: len(chunk)] = chunk
            memory = memory[len(chunk) :]
    except BaseException:
        os.close(fd)
        raise
    return fd
