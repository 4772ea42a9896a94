"""The control socket: who is let in, the descriptors that they bring and fetch, and their end."""

import itertools
import logging
import os
import selectors
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

from cudaward_daemon import descriptors
from cudaward_daemon.channel import Channel
from cudaward_daemon.core import events
from cudaward_daemon.descriptors import Descriptor
from cudaward_proto import segments
from cudaward_proto.errors import DaemonUnavailable, Error, OutOfMemory, ProtocolError, to_message
from cudaward_proto.messages import (
    MAX_JOBS,
    MAX_SEGMENTS,
    AskExpress,
    AskStatus,
    Cancel,
    Collect,
    Greeting,
    Hello,
    Message,
    Parcel,
    Release,
    Request,
    Share,
    Status,
    Stop,
)
from cudaward_proto.peers import open_exit_watch, peer_of

MAX_CALLERS = 16384  # a client has one for its session, and one for each thread that waits
REQUESTS = frozenset(get_args(Request))
_MAX_UNREAD = 16

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Caller:
    id: int
    pid: int
    channel: Channel = field(init=False)
    exit_watch: Descriptor | None = None
    session: bytes | None = None
    segments: dict[int, Descriptor | None] = field(default_factory=dict)
    parcels: dict[int, Descriptor] = field(default_factory=dict)  # by job
    express: Descriptor | None = None  # while the core decides


class Callers:
    def __init__(
        self,
        listener: socket.socket,
        selector: selectors.BaseSelector,
        handle: Callable[[events.Event], None],
        on_request: Callable[[events.Route, Any], None],
        status: Callable[[], dict[str, Any]],
    ) -> None:
        self._listener = listener
        self._selector = selector
        self._handle = handle
        self._on_request = on_request
        self._status = status
        self._callers: dict[int, _Caller] = {}
        self._sessions: dict[bytes, _Caller] = {}
        self._ids = itertools.count(1)
        listener.setblocking(False)
        selector.register(listener, selectors.EVENT_READ, self._accept)

    def tell(self, client: int, message: Message, descriptor: Descriptor | None = None) -> None:
        if caller := self._callers.get(client):
            caller.channel.queue(message, descriptor)
            caller.channel.flush()

    def try_send(self, number: int, frame: bytes) -> bool:
        """A caller that has gone needs no reply."""
        caller = self._callers.get(number)
        return caller.channel.try_send(frame) if caller else True

    def segment(self, client: int, segment: int) -> Descriptor | None:
        return self._callers[client].segments[segment]

    def express(self, client: int) -> Descriptor | None:
        return self._callers[client].express

    def keep_parcel(self, client: int, job: int, descriptor: Descriptor) -> None:
        if (caller := self._callers.get(client)) and len(caller.parcels) < MAX_JOBS:
            caller.parcels[job] = descriptor

    def drop_parcel(self, client: int, job: int) -> None:
        if caller := self._callers.get(client):
            caller.parcels.pop(job, None)

    def catch_up(self, client: int) -> None:
        """Read all that the client has said. A job can overtake the Share of its segment."""
        caller = self._callers[client]
        for _ in range(4 * MAX_SEGMENTS):
            if not self._read(caller):
                break

    def expel(self, client: int, error: Error) -> None:
        if caller := self._callers.get(client):
            log.warning("dropped the client with pid %d: %s", caller.pid, error)
            self.tell(client, to_message(None, error))
            self._drop(caller)

    def owes_a_parcel(self) -> bool:
        return any(caller.parcels or caller.channel.outbox for caller in self._callers.values())

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError:
            return
        uid, pid = peer_of(sock)
        caller = _Caller(next(self._ids), pid)
        caller.channel = Channel(sock, self._selector, partial(self._read, caller))
        self._callers[caller.id] = caller
        if uid != os.geteuid():
            self.expel(caller.id, DaemonUnavailable(f"this daemon does not serve uid {uid}"))
        elif len(self._callers) > MAX_CALLERS or descriptors.is_reserved(sock.fileno()):
            self.expel(caller.id, DaemonUnavailable("the daemon has no room for another client"))
        else:
            self.tell(caller.id, Greeting(os.getpid()))

    def _read(self, caller: _Caller) -> bool:
        """Whether there may be more."""
        channel = caller.channel
        try:
            for message in channel.reader.read() if channel.is_open else ():
                if type(message) in REQUESTS:
                    self._on_request(caller.id, message)
                elif channel.is_open:
                    self._obey(caller, message)
            return channel.is_open
        except BlockingIOError:
            pass
        except EOFError:
            self._drop(caller)
        except ProtocolError as error:
            self.expel(caller.id, error)
        return False

    def _obey(self, caller: _Caller, message: Message) -> None:
        if len(caller.channel.outbox) > _MAX_UNREAD:
            raise ProtocolError("it asks and does not read the answers")
        if isinstance(message, AskStatus):
            self.tell(caller.id, Status(self._status()))
        elif isinstance(message, Stop):
            log.info("pid %d asked for a stop", caller.pid)
            self._handle(events.StopAsked())
        elif isinstance(message, Hello) and caller.session is None:
            self._greet(caller, message)
        elif isinstance(message, Share) and caller.session is not None:
            self._take_segment(caller, message.segment)
        elif isinstance(message, Release):
            self._handle(events.SegmentReleased(caller.id, message.segment))
            caller.segments.pop(message.segment, None)
        elif isinstance(message, Cancel):
            self._handle(events.JobCancelled(caller.id, message.job))
        elif isinstance(message, AskExpress):
            self._offer_express(caller)
        elif isinstance(message, Collect):
            self._hand_over(caller, message)
        else:
            raise ProtocolError(f"{type(message).__name__} is not expected here")

    def _greet(self, caller: _Caller, hello: Hello) -> None:
        caller.session = os.urandom(16)
        self._sessions[caller.session] = caller
        if (fd := open_exit_watch(caller.pid)) is not None:
            caller.exit_watch = Descriptor(fd)
            self._selector.register(fd, selectors.EVENT_READ, lambda: self._drop(caller))
        self._handle(events.ClientArrived(caller.id, caller.pid, caller.session, hello))

    def _take_segment(self, caller: _Caller, segment: int) -> None:
        descriptor = descriptors.keep(caller.channel.reader.take_fd())
        if segment in caller.segments or len(caller.segments) >= MAX_SEGMENTS:
            raise ProtocolError(f"a client shares at most {MAX_SEGMENTS} segments, each once")
        size = segments.sealed_size(descriptor.number) if descriptor else None
        caller.segments[segment] = descriptor
        self._handle(events.SegmentShared(caller.id, segment, size))

    def _offer_express(self, caller: _Caller) -> None:
        caller.express = descriptors.keep(caller.channel.reader.take_fd())
        if caller.express:
            self._handle(events.ExpressAsked(caller.id))
        caller.express = None

    def _hand_over(self, caller: _Caller, request: Collect) -> None:
        owner = self._sessions.get(request.session)
        if owner and (parcel := owner.parcels.pop(request.job, None)):
            self.tell(caller.id, Parcel(request.job), parcel)
        else:
            error = OutOfMemory("the daemon had no file descriptor for the result")
            self.tell(caller.id, to_message(request.job, error))

    def _drop(self, caller: _Caller) -> None:
        if self._callers.pop(caller.id, None) is None:
            return
        caller.channel.close()
        if caller.session is not None:
            del self._sessions[caller.session]
            self._handle(events.ClientLeft(caller.id))
        if caller.exit_watch:
            self._selector.unregister(caller.exit_watch.number)
        # The caller lives on in a cycle with its channel, until the collector comes.
        caller.exit_watch, caller.segments, caller.parcels = None, {}, {}
