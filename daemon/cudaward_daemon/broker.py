"""The poll loop around the core.

control socket ── Callers ────┐
job socket ────── Router ─────┼─ events ─▶ Core ─▶ instructions, back to the same three
socketpairs ───── Supervisor ─┘
"""

import gc
import logging
import os
import selectors
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from math import inf
from time import monotonic
from typing import Any

from cudaward_daemon import postmortem
from cudaward_daemon.callers import REQUESTS, Callers
from cudaward_daemon.core import events
from cudaward_daemon.core.machine import Core
from cudaward_daemon.core.state import Settings
from cudaward_daemon.core.status import status
from cudaward_daemon.descriptors import Descriptor
from cudaward_daemon.mailbox import Mailbox
from cudaward_daemon.replies import Replies
from cudaward_daemon.residence import Residence
from cudaward_daemon.router import Router
from cudaward_daemon.supervisor import Supervisor
from cudaward_proto import link
from cudaward_proto.errors import ProtocolError, to_message
from cudaward_proto.messages import VERSION, Job, Map, OpenExpress, Request
from cudaward_proto.spin import Spinner
from cudaward_proto.system import return_free_memory

_FRAMES_PER_TURN = 8  # then workers and the control socket get theirs
_MAX_WAIT = 3600.0
_COLLECTING_SECONDS = 1.0  # at a stop, for clients to fetch their functions' last results

log = logging.getLogger(__name__)


class Broker:
    def __init__(self, residence: Residence, idle_limit: float, memory_limit: int | None) -> None:
        self._residence = residence
        settings = Settings(idle_limit, memory_limit, sys.executable, dict(os.environ))
        self._core = Core(settings, monotonic())
        self._state = self._core.state
        self._selector = selector = selectors.DefaultSelector()
        self._router = Router(residence.job_listener, selector)
        self._mailbox = Mailbox(selector)
        self._supervisor = Supervisor(
            residence.paths.scratch, selector, self._mailbox, self._handle, self._keep_parcel
        )
        self._callers = Callers(
            residence.control_listener, selector, self._handle, self._on_request, self._status
        )
        self._replies = Replies(self._try_send, self._callers.expel)
        self._leave_by = inf
        self._signals, self._signalled = socket.socketpair()
        self._obey: dict[type, Callable[..., events.Event | None]] = {
            events.Reply: self._replies.add,
            events.TellWorker: self._tell_worker,
            events.TellClient: self._callers.tell,
            events.StartWorker: self._supervisor.start,
            events.EndWorker: lambda worker, hung: self._supervisor.end(worker, hung=hung),
            events.InterruptWorker: self._supervisor.interrupt,
            events.DropSlab: self._drop_slab,
            events.DropParcel: self._callers.drop_parcel,
            events.Investigate: self._investigate,
            events.Log: lambda text: log.info("%s", text),
            events.Exit: self._exit,
        }

    def run(self) -> None:
        self._listen_for_signals()
        gc.freeze()  # a full collection need not scan the modules
        gc.set_threshold(5000)  # nor the steps in flight, which are gone by then
        state, router, supervisor = self._state, self._router, self._supervisor
        spinner, select, watched = Spinner(), self._selector.select, self._selector.get_map()
        while True:
            now = monotonic()
            if state.wake_at <= now:
                self._handle(events.DeadlinePassed())
            retry_at = self._flush_replies(now) if self._replies.backlogs else inf
            if supervisor.unflushed:
                supervisor.flush()
            if self._leave_by != inf:
                if now >= self._leave_by or not self._callers.owes_a_parcel():
                    break
                retry_at = min(retry_at, self._leave_by)
            seconds = 0 if router.needs_a_look else min(state.wake_at, retry_at) - now
            ready = spinner.until(select) if seconds > 0 else None
            ready = ready or select(min(seconds, _MAX_WAIT))
            for key, _ in ready:
                # An earlier callback may have closed this descriptor, and reused its number.
                if len(ready) == 1 or watched.get(key.fd) is key:
                    key.data()
            if router.needs_a_look:
                self._serve_router()
        router.close()

    def _flush_replies(self, now: float) -> float:
        self._supervisor.flush()  # a worker should not wait for this
        retry_at = self._replies.flush(now)
        if self._replies.backlogs or self._supervisor.silenced:
            self._supervisor.silence(set(self._workers_with_unread_output()))
        return retry_at

    def _workers_with_unread_output(self) -> Iterator[int]:
        for route, backlog in self._replies.backlogs.items():
            client = self._state.clients.get(backlog.client or 0)
            if client and client.output_route == route and client.station.worker:
                yield client.station.worker.id

    def _serve_router(self) -> None:
        for _ in range(_FRAMES_PER_TURN):
            if (incoming := self._router.receive()) is None:
                return
            route, frame = incoming
            try:
                if frame is None:
                    raise ProtocolError("a message must be a single frame")
                requests: list[Any] = link.unframe(frame)
                if not REQUESTS.issuperset(map(type, requests)):
                    raise ProtocolError("only requests may come by this socket")
            except ProtocolError as error:
                self._replies.add(None, route, to_message(None, error))
                continue
            for request in requests:
                self._on_request(route, request)
            self._supervisor.flush()  # the worker starts on these while we look for more

    def _on_request(self, route: events.Route, request: Request) -> None:
        if type(request) is Job and (request.source is not None or request.target is not None):
            client = self._state.sessions.get(request.session)
            named = {request.source, request.target} - {None}
            if client and client.id != route and not named <= client.segments.keys():
                self._callers.catch_up(client.id)
        self._handle(events.RequestCame(route, request))

    def _handle(self, event: events.Event) -> None:
        consequences = []
        for instruction in self._core.handle(event, monotonic()):
            if consequence := self._obey[type(instruction)](*instruction):
                consequences.append(consequence)
        if type(event) is events.ClientLeft:
            self._replies.forget(event.client)
            self._supervisor.silence(set())  # the next flush silences those that still must be
            return_free_memory()
        for consequence in consequences:
            self._handle(consequence)

    def _try_send(self, route: events.Route, frame: bytes) -> bool:
        if isinstance(route, int):
            return self._callers.try_send(route, frame)
        return self._router.try_send(route, frame)

    def _tell_worker(self, worker: int, message: Any) -> None:
        descriptor = None
        if type(message) is Map:
            descriptor = self._callers.segment(*message)
        elif type(message) is OpenExpress:
            descriptor = self._callers.express(message.client)
        self._supervisor.tell(worker, message, descriptor)

    def _drop_slab(self, slab: int) -> None:
        self._supervisor.slabs.pop(slab, None)

    def _keep_parcel(self, number: int, job: int, descriptor: Descriptor) -> None:
        if (worker := self._state.workers.get(number)) and worker.owner:
            self._callers.keep_parcel(worker.owner.id, job, descriptor)

    def _investigate(self, *fields: Any) -> events.Event | None:
        case = events.Investigate(*fields)

        def conclude() -> None:
            report = postmortem.conclude(case, self._residence.paths.crashes)
            self._mailbox.post(lambda: self._handle(events.Investigated(case.case, report)))

        try:
            threading.Thread(target=conclude, daemon=True).start()
        except RuntimeError:  # at the limit on threads
            return events.Investigated(case.case, case.report.to_dict())
        return None

    def _exit(self) -> None:
        self._leave_by = min(self._leave_by, monotonic() + _COLLECTING_SECONDS)

    def _status(self) -> dict[str, Any]:
        self._state.now = monotonic()
        about = {"pid": os.getpid(), "protocol": VERSION, "log": str(self._residence.paths.log)}
        return about | status(self._state)

    def _listen_for_signals(self) -> None:
        def on_signal() -> None:
            log.info("stopping on %s", signal.Signals(self._signals.recv(64)[0]).name)
            self._handle(events.StopAsked())

        self._signalled.setblocking(False)
        signal.set_wakeup_fd(self._signalled.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda *_: None)
        self._selector.register(self._signals, selectors.EVENT_READ, on_signal)
