"""A socket straight to the worker, for a run of quick products. It saves two hops of four.

Whatever goes wrong here, the product is sent again through the broker, whose rules then hold.
It goes with a new ticket, since the worker may yet write to the segments of the first.
"""

import select
import socket
import threading
from collections.abc import Callable
from typing import Any

from cudaward._matmul import Call
from cudaward._pool import Pool
from cudaward._ticket import SHARED_FROM, product_ticket
from cudaward_proto import link, system
from cudaward_proto.messages import MAX_QUICK_BYTES, AskExpress, Done, Message
from cudaward_proto.spin import Spinner

_FIRST_DETOUR, _LONGEST_DETOUR = 4, 256  # products that take the broker before a lane is asked for
_PATIENCE_MS = 1000  # the broker cannot see a product that waits here
_BUFFER_SIZE = 128 << 10  # holds any message whole; macOS would give 8 KiB


class Express:
    def __init__(self, pool: Pool, tell_daemon: Callable[[Message, int | None], None]) -> None:
        self._pool, self._tell_daemon = pool, tell_daemon
        self._lock = threading.Lock()
        self._lane: _Lane | None = None
        self._detour = self._detour_left = _FIRST_DETOUR
        self._is_closed = False

    def multiply(self, call: Call) -> Any:
        """The product, or None if it must take the broker."""
        plan = call[0]
        if self._is_closed or plan.input_size + plan.output_size > MAX_QUICK_BYTES:
            return None
        if self._detour_left > 0 or self._lock.locked():
            self._detour_left -= 1
            return None
        # A lane is one client's and holds one job at a time, so it needs no session and no number.
        ticket = product_ticket(0, call, self._pool)
        if ticket.plain_size >= 2 * SHARED_FROM:
            return None
        (frame,) = ticket.frames(b"")
        with self._lock:
            # An interrupted call drops the lane, so no later one can get its answer.
            lane, self._lane = self._lane, None
            try:
                lane = lane or self._open()
                answer = lane.ask(frame)
                self._lane = lane
            except (OSError, EOFError):
                was_worthwhile = lane and lane.answers > _FIRST_DETOUR
                longer = min(2 * self._detour, _LONGEST_DETOUR)
                self._detour = self._detour_left = _FIRST_DETOUR if was_worthwhile else longer
                return None
            finally:
                if lane and (self._is_closed or not self._lane):
                    lane.close()
        if type(answer) is Done:
            return ticket.result(answer)
        ticket.give_back()  # most likely the worker has yet to be given them, by the broker
        return None

    def close(self) -> None:
        """For good. A lane that is in use is closed by its user."""
        self._is_closed = True
        if lane := self._lane:
            lane.close()

    def _open(self) -> "_Lane":
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_SIZE)
                system.forbid_sigpipe(end)
            self._tell_daemon(AskExpress(), theirs.fileno())
            return _Lane(socket.socket(fileno=ours.detach()))


class _Lane:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._reader = link.Reader(sock)
        self._poller = select.poll()
        self._poller.register(sock, select.POLLIN)
        self._spinner = Spinner()
        self.answers = 0
        self.close = self._reader.close

    def ask(self, frame: bytes) -> Message:
        if link.send_some(self._socket, frame, None) < len(frame):
            raise BlockingIOError
        while self._spinner.until(self._poller.poll) or self._poller.poll(_PATIENCE_MS):
            for answer in self._reader.read():
                self.answers += 1
                return answer
        raise TimeoutError
