"""Whose task a worker gets next: that of the client which has had the least device time."""

from collections.abc import Sequence
from heapq import heappop, heappush, heapreplace
from math import inf
from typing import Any

from cudaward_daemon.core import answers, express, faults, planning
from cudaward_daemon.core.events import Reply, TellWorker
from cudaward_daemon.core.state import Client, Fault, Job, State, Station, Task, Worker
from cudaward_proto import messages
from cudaward_proto.messages import MakeSlab, Map, OpenSlab, Piece, Place, Run, RunSteps, Started

# Tasks wait at the worker so that it never waits for the broker. Another client's task gets in
# behind them, so only small ones go deep.
_DEPTH = 2
_DEPTH_OF_SMALL_TASKS = 32
_SMALL = 32 << 10
_CONTENTION_SECONDS = 1.0


def serve(state: State, client: Client) -> None:
    """Take a client as far as it can go."""
    former = client.station
    if client.queue or client.is_moving:
        planning.advance(state, client)
    station = client.station
    if client.ready and not client.is_in_line:
        # Time that it passed up while idle is not owed to it.
        client.turn, client.is_in_line = max(client.turn, station.turn), True
        heappush(station.line, (client.turn, client.id, client))
    if client.ready and station.worker is None and station.start_worker_at == inf:
        # It is new, or its last load failed. This task gets a try in its own environment.
        station.start_worker_at, station.hello = state.due(state.now), client.hello
    if station.line:
        feed(state, station)
    if former is not station:
        feed(state, former)


def start_at_once(state: State, job: Job) -> bool:
    """The usual case needs no plan and no line: a job that names no block, and an idle worker."""
    client, request = job.client, job.request
    station = client.station
    worker = station.worker
    if type(request) is not messages.Job or station.line or worker is None:
        return False
    use = request.use
    if use and not (use.own_code and station.owner and not use.reads and not use.writes):
        return False
    size = request.input_size + request.output_size
    if worker.running or worker.phase != "ready" or client.memory + size > client.limit:
        return False
    task, job.tasks = Task(job, size, []), 1
    if use:
        task.steps, task.writes = [(request.operation, None, [], b"")], []
    client.tasks.append(task)
    _give_turn(state, station, client)
    _send(state, worker, task)
    return True


def feed(state: State, station: Station) -> None:
    worker = station.worker
    if worker is None or worker.phase != "ready":
        return
    while client := first_in_line(station):
        task = client.ready[0]
        if worker.running and not _may_follow(state, station, worker, task):
            return
        client.ready.popleft()
        _give_turn(state, station, client)
        _send(state, worker, task)
        if client.queue:
            planning.advance(state, client)
            if client.station is not station:
                state.stirred.append(client)


def first_in_line(station: Station) -> Client | None:
    line = station.line
    while line:
        turn, number, client = line[0]
        if not client.ready or client.is_moving:
            client.is_in_line = False
            heappop(line)
        elif turn != client.turn and len(line) > 1:
            heapreplace(line, (client.turn, number, client))
        else:
            return client
    return None


def _give_turn(state: State, station: Station, client: Client) -> None:
    if station.last_served != client.id:
        if station.last_served in state.clients:
            station.contended_until = state.now + _CONTENTION_SECONDS
        station.last_served = client.id
    if client.turn > station.turn:
        station.turn = client.turn
    elif not client.is_in_line:
        client.turn = station.turn


def _may_follow(state: State, station: Station, worker: Worker, task: Task) -> bool:
    running = worker.running
    if task.suspect or running[0].suspect:
        return False
    if task.cost < _SMALL:
        return len(running) < _DEPTH_OF_SMALL_TASKS
    # The second place is kept for a rival, who may be between two waiting calls.
    last = running[-1]
    doubles = last.job.client is task.job.client and last.cost >= _SMALL
    return len(running) < _DEPTH and not (doubles and state.now < station.contended_until)


def _send(state: State, worker: Worker, task: Task) -> None:
    job = task.job
    request = job.request
    if task.steps and job.client.has_faults and not answers.drop_spoilt_steps(state, task):
        return
    if not express.is_quick(task):
        express.close(state, worker)
    message: messages.Message
    if task.slab:
        worker.slabs.add(task.slab.id)
        task.slab.is_kept = False  # a dead worker's attempt is other memory
        message = MakeSlab(request.job, task.slab.id, task.slab.size)
    elif type(request) is messages.Job:
        has_more = job.parts or request.source is not None or request.target is not None
        if has_more and (fault := _send_input(state, worker, job.client, request, job.parts)):
            answers.conclude(state, task, fault)
            return
        reads: Sequence[Place] | None = None
        result = None
        if request.use and not request.use.reads and request.use.result is None:
            reads = ()
        elif task.steps:
            ((_, result, reads, _),) = _placed(state, worker, task)
        message = Run(job.client.id, *request[1:-1], reads, result, task.writes is not None)
    else:
        message = RunSteps(request.job, _placed(state, worker, task))
    state.out.append(TellWorker(worker.id, message))
    if task.writes is not None:
        job.client.output_route = job.route
        if isinstance(request, messages.Job) and request.use and request.use.announce:
            state.out.append(Reply(job.client.id, job.route, Started(request.job)))
    task.is_sent = True
    worker.running.append(task)
    if len(worker.running) == 1:
        worker.busy_since = state.now
        answers.set_deadline(state, worker)


def _placed(state: State, worker: Worker, task: Task) -> list[Any]:
    """The steps with places for blocks. A worker maps a slab when it first needs it."""
    steps, named = [], set()
    for operation, result, inputs, constants in task.steps:
        place, places = result and result.place, [block.place for block in inputs]
        steps.append((operation, place, places, constants))
        named.add(place)
        named.update(places)
    for number in {place[0] for place in named if place} - worker.slabs:
        slab = state.slabs[number]
        worker.slabs.add(number)
        state.out.append(TellWorker(worker.id, OpenSlab(number, slab.size, slab.writable)))
    return steps


def _send_input(
    state: State, worker: Worker, client: Client, request: messages.Job, parts: list[bytes] | None
) -> Fault | None:
    for segment, size in (
        (request.source, request.input_size),
        (request.target, request.output_size),
    ):
        if segment is None:
            continue
        if segment not in client.segments:
            return Fault("ProtocolError", f"this client has shared no segment {segment}")
        if (length := client.segments[segment]) is None:
            return faults.NO_DESCRIPTORS
        if length < size:
            return Fault(
                "ProtocolError", f"segment {segment} is shorter than the job's {size} bytes"
            )
        if (client.id, segment) not in worker.segments:
            worker.segments.add((client.id, segment))
            state.out.append(TellWorker(worker.id, Map(client.id, segment)))
    for part in parts or ():
        state.out.append(TellWorker(worker.id, Piece(request.job, part)))
    return None
