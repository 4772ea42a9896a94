"""The broker's core among imaginary workers, on an imaginary clock.

A worker does one small thing each time it is stepped. Its memory holds a value for each block,
which any overlapping write destroys, so a block that is reused too soon gives a wrong answer.
"""

import itertools
from collections import Counter, deque
from hashlib import blake2b

from cudaward_daemon.core import budget, events
from cudaward_daemon.core.machine import Core
from cudaward_daemon.core.state import Settings
from cudaward_daemon.core.status import status
from cudaward_doctor.watch import Outcome
from cudaward_proto import messages as wire
from cudaward_proto.steps import encode_steps

KILLED = Outcome("SIGKILL", None, from_outside=True)
CRASHED = Outcome("SIGSEGV", None)
HUNG = Outcome(None, None, hung=True)
# Operations. Any other gives a hash of itself and its inputs.
GOOD, POISON, ENDLESS, REFUSED, READ = b"good", b"poison", b"endless", b"refused", b"read"
MIB = 1 << 20


def value_of(operation, inputs):
    return blake2b(b"".join([operation, *inputs]), digest_size=8).digest()


class Worker:
    def __init__(self, world, number):
        self.world, self.number = world, number
        self.inbox, self.segments, self.slabs = deque(), set(), {}
        self.doom, self.is_private = None, False
        self.lanes, self.is_stuck = set(), False  # in a product from one of them
        self._work = iter(())

    def step(self):
        """Whether it did anything."""
        if self.doom:
            self.world.end(self.number, self.doom)
            return True
        if self.is_stuck:
            return False
        if (did := next(self._work, None)) is not None:
            return did
        if not self.inbox:
            return False
        self._work = self._obey(self.inbox.popleft())
        return next(self._work, True)

    def _say(self, message):
        self.world.happen(events.WorkerSaid(self.number, message))

    def _obey(self, message):
        world = self.world
        if isinstance(message, wire.Find):
            self._say(wire.Found(("cpu",) if message.device == "cpu" else world.gpus, None))
        elif isinstance(message, wire.Load):
            self.is_private = message.is_private
            self._say(wire.Ready("a device", world.memory, "", world.exports))
        elif isinstance(message, wire.Map):
            self.segments.add(tuple(message))
        elif isinstance(message, wire.Unmap):
            self.segments.remove(tuple(message))
        elif isinstance(message, wire.OpenExpress):
            self.lanes.add(message.client)
        elif isinstance(message, wire.CloseExpress):
            self.lanes.clear()
            self._say(wire.ExpressClosed())
        elif isinstance(message, wire.OpenSlab):
            assert message.slab not in self.slabs
            self.slabs[message.slab] = world.contents[message.slab], message.writable
        elif isinstance(message, wire.CloseSlab):
            self.slabs.pop(message.slab, None)
        elif isinstance(message, wire.MakeSlab):
            yield from self._make_slab(message)
        elif isinstance(message, wire.RunSteps):
            assert not self.lanes
            for position, (operation, result, inputs, _) in enumerate(message.steps):
                if (yield from self._run(operation, result, inputs)) is None:
                    self._say(wire.StepFailed(position, "RemoteError", "refused", None))
            self._say(wire.Done(message.job, b""))
        else:
            assert message.target is None or (message.client, message.target) in self.segments
            assert self.is_private or not message.own_code
            assert message.reads is None or not self.lanes
            world.runs.append(message.job)
            reads = message.reads or ()
            written = reads[0] if message.own_code and reads else message.result
            value = yield from self._run(message.operation, written, reads)
            failed = wire.Failed(message.job, "RemoteError", "refused", None)
            self._say(failed if value is None else wire.Done(message.job, value))

    def _make_slab(self, message):
        if message.size > self.world.largest_slab:
            self._say(wire.Failed(message.job, "OutOfMemory", "the driver refused", None))
            return
        self.slabs[message.slab] = {}, True
        yield True
        if self.world.exports:
            self.world.contents[message.slab] = self.slabs[message.slab][0]
            self.world.kept.add(message.slab)
            self._say(wire.SlabMade(message.slab))
            yield True
        self._say(wire.Done(message.job, b""))

    def _run(self, operation, result, inputs):
        values = [self.slabs[slab][0].get((at, size), b"garbage") for slab, at, size in inputs]
        if result:
            self._write(result, b"half done")
        yield True
        began = self.world.now
        while operation == ENDLESS or self.world.now < began + self.world.takes.get(operation, 0):
            yield False
        if operation == POISON:
            self.doom = CRASHED
            yield True
        if operation == REFUSED:
            return None
        if result:
            self._write(result, value_of(operation, values))
            yield True
        return values[0] if operation == READ else b""

    def _write(self, place, value):
        (blocks, writable), (_, at, size) = self.slabs[place[0]], place
        assert writable
        for other in [(o, s) for o, s in blocks if o < at + size and at < o + s]:
            del blocks[other]
        blocks[at, size] = value


class World:
    def __init__(self, memory=4096 * MIB, exports=True, gpus=1, memory_limit=None):
        self.now = 0.0
        self.core = Core(Settings(600, memory_limit, "python", {}), self.now)
        self.state = self.core.state
        self.memory = self.largest_slab = memory
        self.exports, self.gpus = exports, tuple(f"GPU-{n}" for n in range(gpus))
        self.workers = {}  # those that have not been reaped
        self.contents, self.kept = {}, set()  # of slabs
        self.takes = {}  # seconds, by operation
        self.started_at, self.runs, self.answers, self.told = [], [], {}, {}
        self.exited, self.checks = False, True
        self.numbers = itertools.count(1)

    def happen(self, event):
        later = []
        for order in self.core.handle(event, self.now):
            if isinstance(order, events.Investigate):
                later.append(events.Investigated(order.case, order.report.to_dict()))
            elif isinstance(order, events.StartWorker):
                self.workers[order.worker] = Worker(self, order.worker)
            elif isinstance(order, events.TellWorker):
                self._tell(*order)
            elif isinstance(order, events.EndWorker):
                self.workers[order.worker].doom = HUNG if order.hung else KILLED
            elif isinstance(order, events.DropSlab):
                self.kept.discard(order.slab)
            elif isinstance(order, events.Reply) and type(order.message) is not wire.Started:
                assert order.message.job not in self.answers, "a job was answered twice"
                self.answers[order.message.job] = order.message
            elif isinstance(order, events.TellClient):
                self.told[order.client] = order.message
            self.exited |= isinstance(order, events.Exit)
        if self.checks:
            check(self)
        for consequence in later:
            self.happen(consequence)

    def _tell(self, worker, message):
        assert not isinstance(message, wire.OpenSlab) or message.slab in self.kept
        if isinstance(message, wire.Find):
            self.started_at.append(self.now)
        self.workers[worker].inbox.append(message)

    def connect(self, device="cpu", timeout=None, memory_limit=None, name="", **environment):
        client = next(self.numbers)
        hello = wire.Hello(device, name, timeout, 30.0, memory_limit, environment, (), "python")
        self.happen(events.ClientArrived(client, client, client.to_bytes(16, "little"), hello))
        return client

    def join(self, *args, **kwargs):
        client = self.connect(*args, **kwargs)
        self.run_until(lambda: client in self.told)
        return client

    def request(self, client, kind, *fields):
        job = next(self.numbers)
        self.happen(events.RequestCame(b"", kind(self.told[client].session, job, *fields)))
        return job

    def submit(self, client, kind=GOOD, shared=False, use=None):
        if shared and 0 not in self.state.clients[client].segments:
            self.happen(events.SegmentShared(client, 0, MIB))
        target, size = (0, MIB) if shared else (None, 0)
        return self.request(client, wire.Job, kind, None, 0, target, size, b"", use)

    def batch(self, client, *entries):
        return self.request(client, wire.Batch, encode_steps(list(entries)))

    def make(self, client, size, operation=GOOD, *inputs):
        block = next(self.numbers)
        self.batch(client, (operation, block, size, size, inputs, b""))
        return block

    def read(self, client, block):
        return self.submit(client, READ, use=wire.Use(reads=(block,)))

    def call(self, client, kind=GOOD, *blocks):
        """Own code, which writes to its first block."""
        return self.submit(client, kind, use=wire.Use(blocks, blocks[:1], own_code=True))

    def end(self, worker, outcome):
        del self.workers[worker]
        self.happen(events.WorkerEnded(worker, outcome))

    def wait(self, seconds):
        until = self.now + seconds
        while not self.exited and self.state.wake_at <= until:
            self.now = max(self.now, self.state.wake_at)
            self.happen(events.DeadlinePassed())
        self.now = until

    def run_until(self, condition, seconds=100, tick=None):
        until = self.now + seconds
        while not condition() and self.now < until and not self.exited:
            steps = [self.workers[n].step() for n in list(self.workers) if n in self.workers]
            if not any(steps):
                self.wait(tick or max(0, min(self.state.wake_at, until) - self.now) + 1e-6)

    def settle(self, seconds=10):
        self.run_until(lambda: False, seconds)

    def answer(self, job):
        self.run_until(lambda: job in self.answers)
        return self.answers[job]

    def outcome(self, job):
        return getattr(self.answers[job], "error", "Done")

    def result(self, job):
        """Waits for it. An error's name, or the value."""
        answer = self.answer(job)
        return answer.error if isinstance(answer, wire.Failed) else answer.data

    def serving(self, key="cpu"):
        return self.state.devices[key].shared.worker.id

    def worker_of(self, client):
        worker = self.state.clients[client].station.worker
        return worker and worker.id


def check(world):
    state = world.state
    running = [task for worker in state.workers.values() for task in worker.running]
    assert max(Counter(running).values(), default=1) == 1
    shared = [w.device_key for w in state.workers.values() if w.may_have_context and not w.owner]
    assert len(shared) == len(set(shared))
    for worker in state.workers.values():
        assert worker.deadline >= state.wake_at or state.stopping
        assert len(worker.running) <= 1 or not any(task.suspect for task in worker.running)
        assert all(task.writes is None for task in list(worker.running)[1:])
        if (owner := worker.owner) and worker.phase == "ready":
            assert all(
                slab in owner.slabs or not state.slabs[slab].writable for slab in worker.slabs
            )
    for client in state.sessions.values():
        _check_client(client)
    for device in state.devices.values():
        sizes = [slab.size for slab in state.slabs.values() if slab.device is device]
        assert device.slab_bytes == sum(sizes) and budget.room(device) >= 0
    assert world.kept <= state.slabs.keys()
    assert status(state)


def _check_client(client):
    worker = client.station.worker
    sent = [task for task in (worker.running if worker else ()) if task.job.client is client]
    assert sent == [task for task in client.tasks if task.is_sent]
    assert list(client.ready) == [task for task in client.tasks if not task.is_sent]
    assert client.plain_bytes == sum(job.plain_bytes for job in client.jobs.values())
    assert set(client.jobs.values()) == {*client.queue, *(task.job for task in client.tasks)}
    freed = [block for task in client.tasks for block in task.frees or ()]
    held = [b for b in (*client.blocks.values(), *freed) if b.place and not b.publication]
    assert client.memory == sum(block.size for block in held) <= client.limit
    places = sorted(block.place for block in held)
    for (slab, at, size), (next_slab, next_at, _) in itertools.pairwise(places):
        assert slab != next_slab or at + size <= next_at
    assert all(at + size <= client.slabs[slab].size for slab, at, size in places)
