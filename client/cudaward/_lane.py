"""Plain connections to the daemon, each for one thread at a time.

A call that waits takes one and not ZeroMQ, whose I/O threads would double its round trip.
"""

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cudaward_proto import link
from cudaward_proto.control import Control, NoDaemon
from cudaward_proto.errors import DaemonUnavailable, from_message
from cudaward_proto.messages import Answer, Failed
from cudaward_proto.spin import Spinner

SILENCE_SECONDS = 5  # then ask whether the daemon is frozen, or the job is merely long
_MAX_LANES = 8  # each costs descriptors; further threads go through the courier


class Lane:
    def __init__(
        self, control: Control, on_silence: Callable[[], None], sending: Any = None
    ) -> None:
        """`sending` is the lock of a connection that others write to as well."""
        self.control = control
        self._on_silence = on_silence
        self._sending = sending or threading.Lock()
        self._reader = control.reader
        self._poller = select.poll()
        self._poller.register(control.socket, select.POLLIN)
        self._spinner = Spinner()
        if sending is None:
            control.socket.setblocking(False)  # a timeout would cost a system call each way

    def send(self, frame: bytes) -> None:
        rest: bytes | memoryview = frame
        with self._sending:
            while True:
                try:
                    sent = link.send_some(self.control.socket, rest, None)
                except (BlockingIOError, TimeoutError):
                    self._await_room()
                    continue
                except ConnectionError:
                    raise NoDaemon from None
                if sent == len(rest):
                    return
                rest = memoryview(rest)[sent:]

    def receive(self) -> list[Answer]:
        """Waits for some bytes, which may complete no answer."""
        if not self._spinner.until(self._poller.poll):
            while not self._poller.poll(SILENCE_SECONDS * 1000):
                self._on_silence()
        return self._read()

    def poll(self, doorbell: int, milliseconds: int) -> list[Answer]:
        """What has come by the time given, -1 for none, or when the descriptor turns readable."""
        self._poller.register(doorbell, select.POLLIN)
        ready = self._poller.poll(milliseconds)
        return self._read() if any(fd != doorbell for fd, _ in ready) else []

    def _await_room(self) -> None:
        poller = select.poll()
        poller.register(self.control.socket, select.POLLOUT)
        while not poller.poll(SILENCE_SECONDS * 1000):
            self._on_silence()

    def _read(self) -> list[Answer]:
        try:
            return checked(self._reader.read())
        except EOFError:
            raise NoDaemon from None


class Lanes:
    """A session's lanes. One that is borrowed is given back, or closed, by its borrower."""

    def __init__(self, dial: Callable[[], Control | None], on_silence: Callable[[], None]) -> None:
        self._dial, self._on_silence = dial, on_silence
        self._all: set[Lane] = set()
        self._idle: list[Lane] = []
        self._has_hung_up = False
        self.give_back = self._idle.append

    def borrow(self) -> Lane | None:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        with suppress(OSError, NoDaemon, DaemonUnavailable):
            if len(self._all) < _MAX_LANES and (control := self._dial()):
                lane = Lane(control, self._on_silence)
                self._all.add(lane)
                if not self._has_hung_up:
                    return lane
                self.close(lane)
        return None

    def hang_up(self) -> None:
        """Wakes every borrower."""
        self._has_hung_up = True
        for lane in self._all.copy():
            with suppress(OSError):
                lane.control.socket.shutdown(socket.SHUT_RDWR)

    def close(self, lane: Lane) -> None:
        self._all.discard(lane)
        lane.control.close()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.close(self._idle.pop())

    def drop_after_fork(self) -> None:
        for lane in self._all:
            lane.control.close()


def checked(messages: list[Any]) -> list[Answer]:
    """Raises the daemon's complaint about the connection itself."""
    for message in messages:
        if type(message) is Failed and message.job is None:
            raise from_message(message)
    return messages
