"""From the job at the head of a client's queue to tasks. One task is kept ready, and no more."""

from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import Any

from cudaward_daemon.core import faults, memory, private, publishing, slabs
from cudaward_daemon.core.state import Block, Client, Device, Fault, Job, PlacedStep, State, Task
from cudaward_proto import messages
from cudaward_proto.devices import CPU
from cudaward_proto.errors import ProtocolError
from cudaward_proto.messages import Batch, Done, Lookup, Publish, Synchronize, Unpublish, Use
from cudaward_proto.steps import decode_steps

# A task of steps ends after about a millisecond, so that others get their turn.
_CPU_TASK_COST = 1 << 20
_LEAST_GPU_TASK_COST = 64 << 20
_MILLISECONDS_TO_READ_A_GPU = 32  # all of its memory: the larger ones are faster in proportion
_MILLISECONDS_WHEN_ALONE = 8  # a GPU idles for a tenth of one between tasks
_MOST_STEPS = 256


def advance(state: State, client: Client) -> None:
    if client.is_moving:
        if any(task.is_sent for task in client.tasks):
            return
        private.move(state, client)
    queue = client.queue
    while queue and not client.ready:
        if _must_wait(client):
            return
        job = queue[0]
        if not _PLANNERS[type(job.request)](state, job, job.request):
            return
        queue.popleft()


def _must_wait(client: Client) -> bool:
    """For others' frees, for a slab, or for a publication, which takes effect only at its end."""
    if client.shortage and client.shortage.awaited > 0:
        return True
    last = client.tasks[-1] if client.tasks else None
    return last is not None and bool(last.slab or last.job.slab)


# Each planner says whether it has done with the job.


def _plan_job(state: State, job: Job, request: messages.Job) -> bool:
    client, size = job.client, request.input_size + request.output_size
    if request.use is not None:
        return _plan_job_on_blocks(state, job, request.operation, request.use, size)
    if client.memory + size <= client.limit:
        _add(Task(job, size, []))
    elif memory.has_frees_in_flight(client):
        return False
    else:
        faults.finish(state, job, memory.over_limit(state, client, size))
    return True


def _plan_job_on_blocks(state: State, job: Job, operation: bytes, use: Use, cost: int) -> bool:
    client = job.client
    if use.own_code and client.tasks:
        return False  # it may overwrite what a replay of those would read
    inputs = [client.blocks.get(number, memory.UNKNOWN) for number in use.reads]
    fault, result, writes = faults.first_among(inputs), None, None
    if use.own_code:
        writes = [client.blocks.get(number, memory.UNKNOWN) for number in use.writes]
        if not set(inputs).issuperset(writes) or any(block.publication for block in writes):
            fault = Fault("TypeError", "own code may write only to its own, unpublished inputs")
        if not fault and client.station.owner is None:
            fault = private.obstacle(state, client)
            if not fault:
                private.move(state, client)
    if use.result is not None:
        result = None if fault else memory.take(client, use.result_size)
        if result is None:
            fault = fault or memory.make_room(state, job, use.result_size)
            if fault is None:
                return False
            spoilt = Block(None, 0, faults.unseen(client, operation, fault))
            memory.name(state, client, use.result, spoilt)
    if fault:
        client.shortage = None
        faults.finish(state, job, fault)
        return True
    _add(Task(job, cost, [(operation, result, inputs, b"")], writes=writes))
    if use.result is not None and result:
        memory.name(state, client, use.result, result)
    return True


def _plan_batch(state: State, job: Job, request: Batch) -> bool:
    if job.entries is None:
        try:
            job.entries = deque(decode_steps(request.steps))
        except ProtocolError as error:
            faults.finish(state, job, faults.of(error))
            return True
    _plan_steps(state, job, job.entries)
    if not job.entries and not job.tasks:
        faults.finish(state, job, Done(request.job, b""))
    return not job.entries


def _plan_steps(state: State, job: Job, entries: deque[Any]) -> None:
    client = job.client
    blocks, unknown = client.blocks, memory.UNKNOWN
    most = _task_cost(state, client.station.device)
    overhead = most // _MOST_STEPS
    steps: list[PlacedStep] = []
    task = Task(job, 0, steps)
    # A replay makes these again, so their places may serve again within the task.
    made: set[Block] = set()
    spent: dict[int, list[Block]] = {}  # by size
    while entries:
        entry = entries[0]
        if type(entry) is int:
            if (block := blocks.get(entries.popleft())) in made:
                spent.setdefault(block.size, []).append(blocks.pop(entry))
            else:
                memory.free(state, client, entry)
            continue
        operation, number, size, cost, reads, constants = entry
        if steps and task.cost + cost > most:
            break
        inputs = [blocks.get(read, unknown) for read in reads]
        fault = faults.first_among(inputs)
        result = None if fault else memory.take(client, size, spent.get(size))
        if result:
            if not steps:
                _add(task)
            steps.append((operation, result, inputs, constants))
            made.add(result)
            task.cost += cost + overhead
        elif fault and len(blocks) < messages.MAX_ARRAYS:
            result, client.shortage = Block(None, 0, fault), None
        elif steps or (fault := memory.make_room(state, job, size)) is None:
            break
        else:
            result = Block(None, 0, faults.unseen(client, operation, fault))
        entries.popleft()
        if result.place or len(blocks) < 2 * messages.MAX_ARRAYS:
            memory.name(state, client, number, result)
    if spent:
        task.frees = list(chain(task.frees or (), *spent.values()))


def _task_cost(state: State, device: Device) -> int:
    if device.key == CPU:
        return _CPU_TASK_COST
    cost = max(device.facts.memory // _MILLISECONDS_TO_READ_A_GPU, _LEAST_GPU_TASK_COST)
    return cost * _MILLISECONDS_WHEN_ALONE if len(state.sessions) == 1 else cost


def _plan_synchronize(state: State, job: Job, request: Synchronize) -> bool:
    client = job.client
    if client.tasks:
        return False
    outcome: Done | Fault = Done(request.job, b"")
    if client.unseen:
        first, *others = client.unseen
        more = f" Later operations failed too: {len(others)}." if others else ""
        outcome = Fault(first.error, first.message + more, first.case)
        client.unseen.clear()
    faults.finish(state, job, outcome)
    return True


def _plan_publish(state: State, job: Job, request: Publish) -> bool:
    client = job.client
    source = client.blocks.get(request.source, memory.UNKNOWN)
    fault = source.fault or publishing.obstacle(job, request)
    if not fault and job.slab is None:
        fault = memory.ask_for_slab(state, job, request.size, 0)
        if fault is None:
            return False
    client.shortage = None
    if fault:
        if job.slab:
            slabs.drop(state, client.slabs.pop(job.slab.id))
        faults.finish(state, job, fault)
    else:
        assert job.slab is not None
        copy = Block((job.slab.id, 0, job.slab.size), request.size)
        _add(Task(job, request.size, [(request.operation, copy, [source], b"")]))
    return True


def _plan_lookup(state: State, job: Job, request: Lookup) -> bool:
    if len(job.client.blocks) >= messages.MAX_ARRAYS:
        faults.finish(state, job, memory.TOO_MANY)
    else:
        publishing.look_up(state, job, request)
    return True


def _plan_unpublish(state: State, job: Job, request: Unpublish) -> bool:
    publishing.withdraw(state, job, request)
    return True


def _add(task: Task) -> None:
    job = task.job
    job.tasks += 1
    job.client.tasks.append(task)
    job.client.ready.append(task)


_PLANNERS: dict[type, Callable[[State, Job, Any], bool]] = {
    messages.Job: _plan_job,
    Batch: _plan_batch,
    Synchronize: _plan_synchronize,
    Publish: _plan_publish,
    Lookup: _plan_lookup,
    Unpublish: _plan_unpublish,
}
