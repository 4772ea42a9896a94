"""The worker's process: it loads a device, and then gives its core frames and the broker's word."""

import gc
import os
import socket
import time
import traceback
from contextlib import suppress
from dataclasses import asdict
from math import inf
from typing import Any, NoReturn

import numpy as np
import zmq
import zmq.backend

from cudaward_daemon.worker.core.batches import ActorScheduler
from cudaward_daemon.worker.core.host import OwnResult, OwnStep
from cudaward_daemon.worker.core.scheduler import Scheduler
from cudaward_daemon.worker.loading import Loading
from cudaward_daemon.worker.own_code import outcomes, output, running, surroundings, tensors
from cudaward_daemon.worker.own_code.actor import Actor
from cudaward_doctor.load_failures import LoadFailure
from cudaward_doctor.watch.child import mark_healthy
from cudaward_kernels.device import DeviceLost
from cudaward_proto import activity, link, messages, segments
from cudaward_proto.actors import BuildActor, Message, decode
from cudaward_proto.errors import Error, LoadError, OutOfMemory, RemoteError, to_message
from cudaward_proto.frames import MAX_FRAME
from cudaward_proto.ledger import Ledger
from cudaward_proto.messages import Broken, Failed, Find, Load, Ready, Retire, Step
from cudaward_proto.report import Finding, Fix, Report
from cudaward_proto.spin import Spinner

_FRAMES_PER_TURN = 256
_MOST_BEFORE_A_BATCH = 4096  # frames, and reads of the broker's socket
_HIGH_WATER_MARK = 32  # frames; with MAX_FRAME it bounds what libzmq holds for each peer
_ACTORS_MARK = 256  # a batch takes only what libzmq has read from the sockets
_READABLE = int(zmq.POLLIN)
_receive: Any = zmq.backend.Socket.recv  # pyzmq's Python wrapper costs as much as the call


def serve(broker: socket.socket) -> NoReturn:
    try:
        _Worker(broker).serve()
    except (EOFError, ConnectionError):
        os._exit(0)  # the broker has gone, and CUDA's exit handlers can hang


class _Worker:
    now_ns = staticmethod(time.monotonic_ns)

    def __init__(self, broker: socket.socket) -> None:
        self._broker = broker
        self._reader = link.Reader(broker, decode)
        self._is_actor = False
        self._wake_pipes: dict[int, int] = {}
        self._frames = frames = zmq.Context().socket(zmq.PULL)
        frames.rcvhwm, frames.maxmsgsize = _HIGH_WATER_MARK, MAX_FRAME
        with suppress(zmq.ZMQError):  # not in macOS's wheels; the folder's mode guards it there
            frames.setsockopt(zmq.IPC_FILTER_UID, os.geteuid())
        self._activity = activity.Activity(memoryview(bytearray(activity.SIZE)))

    def serve(self) -> NoReturn:
        try:
            self._load()
            self._loop()
        except (LoadFailure, DeviceLost) as failure:
            output.flush()
            is_overdue = isinstance(failure, DeviceLost) and failure.is_overdue
            self._give_up(Broken(asdict(failure.finding), is_overdue))

    def tell(self, message: Message, fd: int | None = None) -> None:
        link.send(self._broker, message, () if fd is None else (fd,))
        if fd is not None:
            os.close(fd)

    def wake(self, client: int) -> None:
        try:  # noqa: SIM105  (`suppress` costs as much as the write)
            os.write(self._wake_pipes[client], b"\0")
        except OSError:  # it is full, or its client has gone
            pass

    def forget(self, client: int) -> None:
        os.close(self._wake_pipes.pop(client))

    def run_own_code(self, step: OwnStep) -> OwnResult:
        if step.ledger.is_withdrawn(step.position):  # the broker's verdict is still on its way
            return OwnResult(messages.CANCELLED)
        return running.run(self._device, self, step)

    def collect_garbage(self) -> None:
        gc.collect()

    def explain(self, error: Exception) -> Failed:
        if isinstance(error, Error) or type(error) in (ValueError, TypeError, IndexError):
            return to_message(error)
        if not self._is_private and not os.path.exists(__file__):
            self._give_up(Retire())  # its Python has been deleted, and another can serve
        if isinstance(error, LoadFailure):
            message = "A library that the job needs could not be loaded."
            return to_message(LoadError(message, Report([error.finding])))
        if isinstance(error, MemoryError):
            return to_message(OutOfMemory(f"the worker ran out of host memory: {error}"))
        return to_message(RemoteError("".join(traceback.format_exception(error))))

    def _load(self) -> None:
        find = self._reader.receive()
        assert isinstance(find, Find)
        surroundings.take_environment(find.environment)
        loading = Loading(find, self._announce)
        self.tell(loading.find_devices())
        load = self._reader.receive()
        assert isinstance(load, Load)
        self._activity = activity.Activity(self._take_memory())
        self._device = device = loading.open_device(load.key)
        self._is_private = load.is_private
        if load.is_private:
            outcomes.confine_interrupts(self._activity)
            tensors.read_device_memory_with(device.copy_out)
            for stream, pipe in output.open_pipes():
                self.tell(messages.Output(stream), os.dup(pipe))
        self._scheduler = Scheduler(device, self, self._activity, load.is_private)
        mark_healthy()
        gc.freeze()  # a full collection need not scan the modules
        gc.enable()
        facts = device.name, device.memory, device.libraries
        self.tell(Ready(*facts, device.slabs.can_export, device.is_exclusive))

    def _loop(self) -> NoReturn:
        frames, spinner = self._frames, Spinner(is_for_a_gpu=self._device.is_asynchronous)
        only_frames = [(frames, _READABLE)]
        both: Any = [*only_frames, (self._broker.fileno(), _READABLE)]

        def poll(milliseconds: int) -> Any:
            return zmq.zmq_poll(both, milliseconds)

        while self._reader.inbox:
            self._obey(self._reader.inbox.popleft())
        due: float = 0
        while True:
            ready = spinner.until(poll) if due else None
            # A frame that a lone client has only just sent has none behind it.
            most = 1 if ready and len(self._scheduler.streams) == 1 else _FRAMES_PER_TURN
            if not ready:
                ready = poll(-1 if due == inf else max(0, -int((self.now_ns() - due) // 1e6)))
            # An actor takes in all that has come, and the broker's word of new callers first.
            for _ in range(_MOST_BEFORE_A_BATCH if self._is_actor else 0):
                if not ready:
                    break
                if ready[-1][0] is frames:
                    self._scheduler.take_frame(_receive(frames))
                    ready = () if self._scheduler.has_every_entry() else poll(0)
                else:
                    self._hear_broker()
                    ready = poll(0)
            for source, _ in ready:
                if source is not frames:
                    self._hear_broker()
                    continue
                for count in range(1, most + 1):
                    self._scheduler.take_frame(_receive(frames))
                    if count == most or not zmq.zmq_poll(only_frames, 0):
                        break
            due = self._scheduler.serve()

    def _hear_broker(self) -> None:
        for message in self._reader.read():
            self._obey(message)

    def _obey(self, message: Message) -> None:
        scheduler = self._scheduler
        if isinstance(message, messages.Listen):
            # Left to itself, libzmq would take the path from whoever had it, with the umask's mode.
            self._frames.use_fd = fd = self._take_fd()
            self._frames.bind(f"ipc://cudaward-{fd}")  # only a label
            self._frames.use_fd = -1
        elif isinstance(message, BuildActor):
            self._build(message)
        elif isinstance(message, messages.Attach):
            scheduler.attach(message, Ledger(self._take_memory()))
            self._wake_pipes[message.client] = self._take_fd()
        elif isinstance(message, messages.OpenSlab):
            scheduler.obey(message, fd := self._take_fd())
            os.close(fd)
        elif isinstance(message, messages.Map):
            fd = self._take_fd()
            try:
                memory = np.frombuffer(segments.Mapping(fd, os.fstat(fd).st_size), np.uint8)
            except OSError as error:
                failed = Failed("OutOfMemory", f"the worker could not map the job's data: {error}")
                scheduler.obey(messages.Refusal(message.client, failed))
            else:
                scheduler.obey(message, memory)
            os.close(fd)
        else:
            scheduler.obey(message)

    def _build(self, order: BuildActor) -> None:
        self._frames.rcvhwm, self._is_actor = _ACTORS_MARK, True
        actor = Actor(self._device, self, self._activity, order)
        self._scheduler = ActorScheduler(self._device, self, self._activity, actor)
        self.tell(actor.build(self._take_memory()[: order.recipe_size]))

    def _take_fd(self) -> int:
        if (fd := self._reader.take_fd()) is None:
            fix = Fix("Raise `ulimit -Hn`, or close the files that your functions leave open.")
            raise DeviceLost(Finding("crash", None, "The worker has no descriptors left.", [], fix))
        return fd

    def _take_memory(self) -> memoryview:
        fd = self._take_fd()
        try:
            return segments.map_lazily(fd, os.fstat(fd).st_size, writable=True)
        finally:
            os.close(fd)

    def _announce(self, text: str | None, library: str | None) -> None:
        if text is None:
            mark_healthy()
            self._activity.words[activity.BEGAN_NS] = self.now_ns()  # `timeout` leaves loading out
        self.tell(Step(text, library))

    def _give_up(self, last_word: Broken | Retire) -> NoReturn:
        self.tell(last_word)
        while True:  # until the broker kills us, which it tells from a library's exit()
            if not self._broker.recv(4096):
                raise EOFError
