"""The public face: a Client outlives its sessions, and reconnects after a restart or a fork."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cudaward import _registry
from cudaward._launch import join_daemon, portable_environment, wheel_folders
from cudaward._matmul import Call, prepare_matmul
from cudaward._options import find_machine, make_hello
from cudaward._registry import Device
from cudaward._session import Session
from cudaward._ticket import product_ticket
from cudaward_proto.errors import DaemonUnavailable
from cudaward_proto.messages import Hello
from cudaward_proto.text import printable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from cudaward._array import Array
    from cudaward._functions import CallTicket
    from cudaward._kernel import Kernel
    from cudaward_proto.ssh import Address

Result = TypeVar("Result")
_ONLY_NDARRAY = frozenset([np.ndarray])


class Client(Executor):
    """A connection to one device, made by `connect`. Threads may share it.

    Most of the package is imported where it is first needed, so that a script starts quickly.
    """

    device: Device

    def __init__(self, hello: Hello, address: Address | None = None) -> None:
        self._hello, self._address = hello, address
        self._closed = False
        self._forget_session()
        self._live_session()
        _registry.register(self)

    def matmul(self, a: ArrayLike, b: ArrayLike, /, *, tf32: bool = False) -> Any:
        """`numpy.matmul(a, b)`, computed on this client's device. See `cudaward.matmul`."""
        if (type(a) is not np.ndarray or type(b) is not np.ndarray) and _any_resident(a, b):
            return _resident_matmul(a, b, tf32=tf32)
        return self._multiply(prepare_matmul(a, b, tf32=tf32))

    def asarray(
        self, values: Any, /, dtype: DTypeLike | None = None, *, copy: bool | None = None
    ) -> Array:
        """An Array on this client's device. The values are copied before this returns."""
        from cudaward import xp

        return xp.asarray(values, dtype=dtype, device=self, copy=copy)

    def kernel(self, source: str, name: str, options: Sequence[str] = ()) -> Kernel:
        """Compile a `__global__` function of CUDA C++ with NVRTC's options. Raises CompileError."""
        from cudaward._kernel import Kernel

        return Kernel(self, source, name, options)

    def call(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """`fn(*args, **kwargs)` in this client's private worker, where a crash harms nobody."""
        if _is_ours(fn):
            built_in: Result = self.submit(fn, *args, **kwargs).result()
            return built_in
        ticket = _call_ticket()(self, fn, args, kwargs)
        result: Result = ticket.session.run(ticket)
        return result

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """The future of `call`. The arguments are copied before this returns."""
        if fn is matmul or getattr(fn, "__func__", None) is Client.matmul:
            if _ONLY_NDARRAY.issuperset(map(type, args)) or not _any_resident(*args):
                call, session = prepare_matmul(*args, **kwargs), self._live_session()
                session.wait_for_room(call[0].input_size + call[0].output_size)
                return session.courier.carry(
                    product_ticket(session.next_number(), call, session.pool)
                )
            fn = _resident_matmul
        if _is_ours(fn):
            from cudaward._kernel import submit_launch
            from cudaward._submitting import submit_built_in

            return submit_launch(self, fn, args, kwargs) or submit_built_in(self, fn, args, kwargs)
        ticket = _call_ticket()(self, fn, args, kwargs)
        return ticket.session.courier.carry(ticket)

    def publish(self, name: str, array: Any, /) -> Array:
        """Give every client on this device a read-only copy, and return that."""
        from cudaward import _publishing

        return _publishing.publish(self, name, array)

    def lookup(self, name: str, /) -> Array:
        """A published array, which stays as it is while it is held. Raises KeyError."""
        from cudaward import _publishing

        return _publishing.lookup(self, name)

    def unpublish(self, name: str, /) -> None:
        from cudaward import _publishing

        _publishing.unpublish(self, name)

    def synchronize(self) -> None:
        """Wait for all work so far, and raise the first error on an Array that nobody has seen."""
        if (session := self._session) and not session.closing:
            try:
                session.synchronize()
            except DaemonUnavailable:
                session.has_blocks = False  # it has been said
                raise

    def close(self) -> None:
        """Synchronize, then disconnect. NumPy results stay valid, and Arrays are lost."""
        self.shutdown()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._closed = True
        if (session := self._session) is None:
            return
        try:
            if wait and not cancel_futures and not session.courier.is_this_thread:
                with suppress(DaemonUnavailable):
                    self.synchronize()
        except BaseException as error:
            cancel_futures = not isinstance(error, Exception)
            raise
        finally:
            session.close(block=wait, cancel=cancel_futures)

    def __enter__(self) -> Client:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.shutdown(cancel_futures=error is not None)

    def __del__(self) -> None:
        if session := self._session:
            session.close(block=False, cancel=False)

    def __reduce__(self) -> Any:
        raise TypeError("a Client cannot be pickled: call cudaward.connect() in the other process")

    def __repr__(self) -> str:
        state = ", closed" if self._closed else ""
        return f"<cudaward.Client on {self.device.kind} ({self.device.name}){state}>"

    def _multiply(self, call: Call) -> Any:
        session = self._session
        if session and not self._closed and (product := session.multiply(call)) is not None:
            return product
        session = self._live_session()
        return session.run(product_ticket(session.next_number(), call, session.pool))

    def _forget_session(self) -> None:
        self._lock = threading.Lock()
        self._session: Session | None = None

    def _live_session(self) -> Session:
        session = self._session
        if session is not None and not self._closed and session.is_alive():
            return session
        with self._lock:
            if self._closed:
                raise RuntimeError("this client is closed")
            if self._session is None or self._session is session:
                self._session = self._open_session()
            return self._session

    def _open_session(self) -> Session:
        if self._address:
            from cudaward._remote import open_session

            session = open_session(self._address, self._hello)
        else:
            hello = self._hello._replace(
                environment=portable_environment(), wheel_folders=wheel_folders()
            )
            paths, control, welcome = join_daemon(hello)
            session = Session(paths, control, hello, welcome)
        welcome = session.welcome
        if welcome.notice:
            print(f"cudaward: {printable(welcome.notice)}", file=sys.stderr)
        if not hasattr(self, "device") or self.device.key != welcome.key:
            facts = (welcome.kind, welcome.name, welcome.ordinal, welcome.memory, welcome.key)
            self.device = Device(self, *facts)
        return session


def connect(
    device: str | None = None,
    *,
    address: str | None = None,
    name: str = "",
    timeout: float | None = None,
    memory_limit: float | str | None = None,
) -> Client:
    """Connect to this user's daemon, starting it if need be, and wait until the device is ready.

    device: "auto", "gpu", "gpu:N" or "cpu"; by default CUDAWARD_DEVICE, or else "auto".
    address: "ssh://[user@]host[:port]" for the daemon there; by default CUDAWARD_ADDRESS.
    name: shown by `cudaward status`.
    timeout: seconds that a job may run, not counting its wait, before it raises JobTimeout.
    memory_limit: bytes, or a size like "8G", for its arrays; by default the daemon's limit.

    Raises LoadError, with a report, if there is a GPU and its CUDA does not work.
    """
    device, machine = find_machine(device, address)
    return Client(make_hello(device, machine, name, timeout, memory_limit), machine)


def matmul(a: ArrayLike, b: ArrayLike, /, *, tf32: bool = False) -> Any:
    """`numpy.matmul(a, b)`, computed in the daemon's worker through a default client.

    With an Array among the operands, the result is an Array on its device.
    tf32: let a GPU round float32 and complex64 inputs to 10 bits of mantissa, for speed.
    """
    if (type(a) is not np.ndarray or type(b) is not np.ndarray) and _any_resident(a, b):
        return _resident_matmul(a, b, tf32=tf32)
    call = prepare_matmul(a, b, tf32=tf32)  # bad arguments start no daemon
    return _registry.default_client()._multiply(call)


def _any_resident(*operands: Any) -> bool:
    arrays = sys.modules.get("cudaward._array")  # if it is not imported, there is no Array
    kind = getattr(arrays, "Array", None)
    return any(type(operand) is kind for operand in operands)


def _resident_matmul(a: Any, b: Any, /, *, tf32: bool = False) -> Any:
    from cudaward import xp

    return xp.matmul(a, b, tf32=tf32)


@cache
def _call_ticket() -> type[CallTicket]:
    from cudaward._functions import CallTicket

    return CallTicket


def _is_ours(function: Callable[..., Any]) -> bool:
    """Also through `functools.partial`."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__module__", "")).partition(".")[0] == "cudaward"
