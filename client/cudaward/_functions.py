"""A Python function on its way to the private worker, and its result on the way back."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import cloudpickle

from cudaward._blocks import Block, PublishedBlock, gather
from cudaward._launch import portable_environment
from cudaward._pickling import pickle_call
from cudaward._ticket import BytesTicket
from cudaward_proto import calls, segments
from cudaward_proto.calls import Ending
from cudaward_proto.codec import encode
from cudaward_proto.errors import RemoteError
from cudaward_proto.messages import Done, Failed, Use
from cudaward_proto.operations.own_code import Call
from cudaward_proto.variables import PRECISION_VARIABLES

if TYPE_CHECKING:
    from cudaward._client import Client
    from cudaward._session import Session

_MAX_ARRAYS = 10_000  # a message holds no longer list
_NO_ARRAYS = Use(own_code=True)
_VARIABLES = vars(os.environ)["_data"]  # decoding them all would cost as much as the call


class CallTicket(BytesTicket):
    def __init__(
        self, client: Client, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> None:
        if not callable(function):
            raise TypeError(f"{function!r:.60} is not callable")
        self._name = str(getattr(function, "__qualname__", type(function).__name__))[:200]
        try:
            pickled, buffers, blocks, self._classes = pickle_call(function, args, kwargs)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(f"cannot send {self._name} and its arguments: {error}") from error
        if blocks:
            use = self._claim(client, blocks)
        else:
            self.session, use = client._live_session(), _NO_ARRAYS
        if self.session.cannot_call:
            raise RemoteError(f"cannot send {self._name}: {self.session.cannot_call}")
        chunks = calls.pack(_surroundings_of(self.session), pickled, buffers)
        self.session.wait_for_room(sum(map(len, chunks)))
        operation = _operation(self._name, self.session.paths is not None)
        super().__init__(self.session.next_number(), operation, chunks, self.session.pool, use)

    def _claim(self, client: Client, blocks: tuple[Block, ...]) -> Use:
        if len(blocks) > _MAX_ARRAYS:
            raise ValueError(f"a call takes at most {_MAX_ARRAYS:,} Arrays, not counting views")
        # These are kept until the ticket is, so that no free can get ahead of it.
        _, self.session, self._blocks = gather(blocks, client)
        writes = tuple(block.number for block in blocks if not isinstance(block, PublishedBlock))
        return Use(tuple(block.number for block in self._blocks), writes, own_code=True)

    def result(self, reply: Done | Failed) -> Any:
        self._blocks = ()
        ending, text, packed, holds_input = calls.read_reply(memoryview(self._output(reply)))
        self._give_back_input(reusable=not holds_input)
        if ending is Ending.PLAIN:
            return pickle.loads(packed)
        _, pickled, buffers = calls.unpack(packed or self._parcel())
        if ending is Ending.UNSENDABLE:
            raise TypeError(f"what {self._name} returned cannot be pickled: {text}")
        if ending is Ending.RAISED:
            raise self._exception(text, pickled, buffers)
        try:
            return self._unpickle(pickled, buffers)
        except Exception as error:
            raise TypeError(f"what {self._name} returned cannot be unpickled: {error}") from None

    def _exception(
        self, traceback: str, pickled: memoryview, buffers: list[memoryview]
    ) -> Exception:
        remote = RemoteError(f"{self._name} raised this in its worker:\n{traceback.rstrip()}")
        try:
            error = self._unpickle(pickled, buffers)
        except Exception:
            return remote
        # SystemExit and KeyboardInterrupt would act on this process.
        if not isinstance(error, Exception):
            return remote
        error.__cause__ = remote
        return error

    def _unpickle(self, pickled: memoryview, buffers: list[memoryview]) -> Any:
        unpickler = _Unpickler(io.BytesIO(pickled), buffers=buffers)
        unpickler.classes = self._classes
        return unpickler.load()

    def _parcel(self) -> memoryview:
        fd = self.session.collect(self.number)
        try:
            mapping = segments.Mapping(fd, os.fstat(fd).st_size)
            mapping.make_private(fd)
        finally:
            os.close(fd)
        return memoryview(mapping)


class _Unpickler(pickle.Unpickler):
    """Imports nothing that could bring CUDA into this process."""

    classes: Sequence[type]

    def find_class(self, module: str, name: str) -> Any:
        _require_harmless(module)
        found = super().find_class(module, name)
        if found is calls.callers_class:
            return self.classes.__getitem__
        return _import if found is cloudpickle.cloudpickle.subimport else found


@lru_cache(maxsize=256)
def _operation(name: str, takes_parcel: bool) -> bytes:
    return encode(Call(name, takes_parcel))


def _import(module: str) -> Any:
    _require_harmless(module)
    return cloudpickle.cloudpickle.subimport(module)


def _require_harmless(module: str) -> None:
    package = module.partition(".")[0]
    if module not in sys.modules and package not in sys.stdlib_module_names | {"numpy"}:
        raise pickle.UnpicklingError(
            f"it needs the module {module}, which this process has not imported and which might "
            "load CUDA. Return NumPy arrays and plain Python values, or import it here first."
        )


def _surroundings_of(session: Session) -> bytes:
    """The folder, the module path, and how the environment has changed since the connection."""
    if session.paths is None:
        return b""  # they mean nothing on another machine
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = "/"
    known, pickled = session.surroundings
    if known != (folder, sys.path, _VARIABLES):
        then, now = session.hello.environment, portable_environment()
        changes = {name: now.get(name) for name, _ in then.items() ^ now.items()}
        changes = {k: v for k, v in changes.items() if not k.startswith(PRECISION_VARIABLES)}
        pickled = pickle.dumps((folder, list(map(str, sys.path)), changes))
        session.surroundings = (folder, sys.path.copy(), _VARIABLES.copy()), pickled
    return pickled
