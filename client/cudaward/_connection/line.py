"""A session's control socket, once welcomed. Nothing here waits for the broker to read."""

import select
import socket
import threading
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from cudaward._connection.finalizer import outside_cycles
from cudaward._connection.output import Output
from cudaward_proto import link
from cudaward_proto.codec import decode
from cudaward_proto.control import ANSWER_TIMEOUT, Control, NoDaemon
from cudaward_proto.errors import OutOfMemory
from cudaward_proto.messages import AskSegment, Cancel, Map, Printed, Release, Waiting

if TYPE_CHECKING:
    from cudaward_proto.actors import Join
    from cudaward_proto.tunnel import Withdraw

_READ_SIZE = 96 << 10


class ControlLine:
    def __init__(self, control: Control) -> None:
        self.control, self.fd = control, control.socket.fileno()
        self._socket = outside_cycles(control.socket)  # a connection's finaliser hangs up on it
        self.output = Output()
        # A message may go twice. Cancel(1) and Release(1) are equal as tuples, so these are bytes.
        self.unsent: dict[bytes, None] = {}
        self.is_muted = False  # they stay unsent, since it is about to hang up
        self._unparsed, self._reading = bytearray(), threading.RLock()
        self._hang_up = select.poll()
        self._hang_up.register(self.fd, select.POLLHUP)
        control.socket.setblocking(False)

    def has_hung_up(self) -> bool:
        try:
            return bool(self._hang_up.poll(0))
        except RuntimeError:  # another thread is asking
            return False

    def tell(self, message: "Cancel | Release | Waiting | Join | Withdraw") -> None:
        self.unsent[link.frame(message)] = None
        self.flush()

    def release(self, segment: int) -> None:
        self.tell(Release(segment))

    def flush(self) -> None:
        with suppress(OSError):  # it is full or closed
            for frame in list(self.unsent):
                if self.is_muted:
                    return
                link.send_some(self.control.socket, frame, None)
                self.unsent.pop(frame, None)

    def read(self) -> bool:
        """Any thread may. False if this call has interrupted one that is reading."""
        if self._reading._is_owned():  # type: ignore[attr-defined]
            return False
        rest, output = self._unparsed, self.output
        with self._reading:
            with suppress(OSError):  # chained in C, so that no Ctrl-C lands in between
                any(map(rest.extend, map(self.control.socket.recv, [_READ_SIZE])))
            while len(rest) >= (end := 4 + int.from_bytes(rest[:4], "big")):
                printed = [each for each in [decode(rest[4:end])] if isinstance(each, Printed)]
                count = output.received + len(printed)
                output.unshown += printed
                rest[:end], output.received = b"", count  # with no call since the line before
        return True

    def await_message(self) -> bool:
        """Briefly, since another thread may have taken it. Gives what `read` does."""
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        poller.poll(1)
        return self.read()

    def ask_for_segment(self, number: int, size: int) -> int:
        """The reply has a socket of its own, so an interrupted request leaves nothing behind."""
        try:
            ours, theirs = socket.socketpair()
        except OSError as error:
            raise OutOfMemory(f"no shared memory could be had: {error.strerror}") from None
        with theirs, closing(replies := Control(ours, self.control.whom)):
            self.flush()
            try:
                link.send(self.control.socket, AskSegment(number, size), [theirs.fileno()])
            except BlockingIOError:
                raise self.control.frozen(ANSWER_TIMEOUT) from None
            except OSError:
                raise NoDaemon from None
            theirs.close()
            replies.expect(Map)
            if (fd := replies.reader.take_fd()) is None:
                raise OutOfMemory("this process has no file descriptor left for shared memory")
            return fd

    def hang_up(self) -> None:
        with suppress(OSError):
            self.control.socket.shutdown(socket.SHUT_RDWR)
