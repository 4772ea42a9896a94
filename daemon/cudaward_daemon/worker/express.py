"""The worker's ends of the express lanes. `core/express.py` has their rules.

No failure is explained here. The client asks the broker, and gets the error from there.
"""

import os
import selectors
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from time import perf_counter, sleep

from cudaward_daemon.descriptors import is_reserved
from cudaward_daemon.worker.running import Runner
from cudaward_kernels.device import DeviceLost
from cudaward_proto import link
from cudaward_proto.errors import ProtocolError, to_message
from cudaward_proto.messages import (
    MAX_QUICK_BYTES,
    ExpressUsed,
    Job,
    Message,
    Run,
)
from cudaward_proto.spin import Spinner

_SLICE_SECONDS = 300e-6  # then it is seen again who waits
_REPORT_SECONDS = 0.02
# Where this many clients compete for the cores, requests are left to gather. Woken for each one,
# the worker would start with cold caches, and take twice as long.
_CROWD = 8 * (os.cpu_count() or 1)
_GATHER_SECONDS = 400e-6
_BY_TURN = attrgetter("turn")


@dataclass(eq=False, slots=True)
class _Lane:
    client: int
    socket: socket.socket
    reader: link.Reader
    turn: float = 0.0  # its time, plus what it passed up while idle
    jobs: int = 0  # these two since the last report
    seconds: float = 0.0


class Express:
    def __init__(
        self, broker: socket.socket, runner: Runner, say: Callable[[Message], None]
    ) -> None:
        self._runner, self._say = runner, say
        self._selector = selectors.DefaultSelector()
        self._selector.register(broker, selectors.EVENT_READ)
        self._spinner = Spinner()
        self._turn = 0.0
        self._unreported: set[_Lane] = set()
        self._report_at = inf
        self.lanes: dict[int, _Lane] = {}

    def open(self, client: int, fd: int) -> None:
        if client in self.lanes:
            self._drop(self.lanes[client])
        try:
            if is_reserved(fd):
                raise OSError("descriptors are short")
            sock = socket.socket(fileno=fd)
        except OSError:
            os.close(fd)
            return
        sock.setblocking(False)
        lane = self.lanes[client] = _Lane(client, sock, link.Reader(sock))
        self._selector.register(sock, selectors.EVENT_READ, lane)

    def close(self) -> None:
        for lane in list(self.lanes.values()):
            self._drop(lane)
        self._report()

    def serve(self, patience: float | None) -> bool:
        """Until the broker speaks, or False after so many seconds with nothing to do."""
        while True:
            ready = self._wait(patience)
            if not (ready or self._unreported):
                return False
            waiting = [key.data for key, _ in ready if key.data]
            self._serve_a_slice(waiting)
            if perf_counter() >= self._report_at or not self.lanes:
                self._report()
            if len(waiting) < len(ready):
                return True

    def _wait(self, patience: float | None) -> list[tuple[selectors.SelectorKey, int]]:
        select, at_work, ready = self._selector.select, len(self._unreported), None
        if at_work == 1:  # with more, polling would take a core from them
            ready = self._spinner.until(select)
        elif at_work > _CROWD and not (ready := select(0)):
            sleep(_GATHER_SECONDS)
        return ready or select(_REPORT_SECONDS if at_work else patience)

    def _serve_a_slice(self, waiting: list[_Lane]) -> None:
        """The answers leave together, since a client that wakes may take this core."""
        answers = []
        began = now = perf_counter()
        for lane in sorted(waiting, key=_BY_TURN):
            try:
                if messages := lane.reader.read():
                    (job,) = messages
                    answers.append((lane, self._answer(lane, job)))
            except (EOFError, OSError, ProtocolError, ValueError):
                self._drop(lane)
            before, now = now, perf_counter()
            if lane.turn > self._turn:
                self._turn = lane.turn
            lane.turn = self._turn + now - before
            lane.seconds += now - before
            if not self._unreported:
                self._report_at = now + _REPORT_SECONDS
            self._unreported.add(lane)
            if now > began + _SLICE_SECONDS:
                break
        for lane, answer in answers:
            with suppress(OSError):
                if link.send_some(lane.socket, answer, None) == len(answer):
                    continue
            self._drop(lane)  # no client is waited for

    def _answer(self, lane: _Lane, job: Message) -> bytes:
        if type(job) is not Job or job.use or job.input_size + job.output_size > MAX_QUICK_BYTES:
            raise ProtocolError("an express lane takes only quick products")
        try:
            output, _ = self._runner.run(Run(lane.client, *job[1:-1], None, None, False))
        except DeviceLost:
            raise
        except Exception:
            return link.frame(to_message(job.job, ProtocolError("ask the broker")))
        lane.jobs += 1
        return link.frame_fields(("Done", job.job, output))

    def _report(self) -> None:
        self._report_at = inf
        while self._unreported:
            lane = self._unreported.pop()
            self._say(ExpressUsed(lane.client, lane.jobs, lane.seconds))
            lane.jobs, lane.seconds = 0, 0.0

    def _drop(self, lane: _Lane) -> None:
        del self.lanes[lane.client]
        self._selector.unregister(lane.socket)
        lane.reader.close()
