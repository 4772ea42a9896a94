"""A task's end: what its outcome means for its blocks, its job and its worker's clock."""

from collections import deque
from math import inf

from cudaward_daemon.core import budget, faults, launches, memory, private, publishing, slabs
from cudaward_daemon.core.events import DropParcel, Reply
from cudaward_daemon.core.state import Client, Fault, State, Station, Task, Worker
from cudaward_proto import messages
from cudaward_proto.messages import Batch, Done, Failed, Piece, Publish

HOLD_SECONDS = 10.0  # for which one task may keep others from the shared worker
_LEAST_GRACE = 0.5  # counted from when the task begins


def on_answer(state: State, worker: Worker, answer: Done | Failed) -> None:
    station, task = worker.station, worker.running.popleft()
    assert station is not None
    client = task.job.client
    charge(station, client, state.now - worker.busy_since)
    station.deaths = station.outside_kills = 0
    worker.busy_since, worker.step = state.now, None
    set_deadline(state, worker)
    outcome = answer if isinstance(answer, Done) else _fault_in(state, task, answer)
    if task.faults or outcome is not answer:
        _move_if_its_own_environment_may_do(state, worker, task, outcome)
    if task.grace_ends != inf:
        state.out.append(DropParcel(client.id, task.job.request.job))
        outcome = faults.CANCELLED
    elif client.is_moving and task.slab is None:
        recall(state, client, [task])
        return
    conclude(state, task, outcome)


def charge(station: Station, client: Client, seconds: float) -> None:
    client.turn += seconds
    client.busy += seconds
    station.device.busy += seconds


def set_deadline(state: State, worker: Worker) -> None:
    if worker.phase != "ready" or worker.step is not None:
        return
    if not worker.running:
        worker.deadline = inf
        return
    if worker.may_be_in_a_lane:
        worker.deadline = state.due(worker.busy_since + HOLD_SECONDS)
        return
    task = worker.running[0]
    timeout = task.job.client.hello.timeout
    # After HOLD_SECONDS it is seen whether anyone waits.
    deadline = worker.busy_since + (timeout if timeout and timeout < HOLD_SECONDS else HOLD_SECONDS)
    worker.deadline = state.due(
        deadline if task.grace_ends == inf else min(deadline, grace(worker))
    )


def grace(worker: Worker) -> float:
    """When the running task, if nobody wants it, has had time enough to finish by itself."""
    ends = worker.running[0].grace_ends
    return ends if ends == inf else max(ends, worker.busy_since + _LEAST_GRACE)


def recall(state: State, client: Client, tasks: list[Task]) -> None:
    """These will run again."""
    for task in tasks:
        task.is_sent, task.pieces, task.faults = False, None, None
    client.ready = deque(task for task in client.tasks if not task.is_sent)
    state.stirred.append(client)


def conclude(state: State, task: Task, outcome: Done | Fault) -> None:
    """The task is in no worker's line, and not among the ready ones."""
    job = task.job
    client, request = job.client, job.request
    state.stirred.append(client)
    if client.is_gone:
        return
    fault = outcome if isinstance(outcome, Fault) else None
    if task.slab:
        _retire(state, task)
        slabs.on_answer(state, job, task.slab, fault)
        return
    client.jobs_done += 0 if fault else len(task.steps) or 1
    if task.steps and (fault or task.faults or client.has_faults) and fault is not faults.CANCELLED:
        outcome = _spoil_results(task, fault) or outcome
    _retire(state, task)
    job.tasks -= 1
    if type(request) is Batch:
        if not job.tasks and not job.entries:
            faults.finish(state, job, Done(request.job, b""))
        return
    if type(request) is Publish:
        outcome = _finish_publishing(state, task, request, outcome)
    elif task.pieces and isinstance(outcome, Done):
        state.out += (Reply(client.id, job.route, Piece(request.job, data)) for data in task.pieces)
    faults.finish(state, job, outcome)


def fail_next(state: State, client: Client, fault: Fault) -> None:
    conclude(state, client.ready.popleft(), fault)


def drop_spoilt_steps(state: State, task: Task) -> bool:
    """Whether any step is left. If none is, the task has been concluded."""
    if type(task.job.request) is not Batch:
        if fault := faults.first_among(task.steps[0][2]):
            conclude(state, task, fault)
        return not fault
    for _, result, inputs, _ in task.steps:
        assert result is not None
        result.fault = result.fault or faults.first_among(inputs)
    task.steps = [step for step in task.steps if step[1] and not step[1].fault]
    if not task.steps:
        conclude(state, task, Done(task.job.request.job, b""))
    return bool(task.steps)


def _spoil_results(task: Task, fault: Fault | None) -> Fault | None:
    """What a job of one step must answer. The worker ran steps on whatever their inputs held."""
    client, request = task.job.client, task.job.request
    cause = None
    for position, (operation, result, inputs, _) in enumerate(task.steps):
        inherited = faults.first_among(inputs)
        cause = inherited or fault or (task.faults or {}).get(position)
        if cause and result and type(request) is not Publish:
            result.fault = inherited or faults.unseen(client, operation, cause)
    return cause


def _retire(state: State, task: Task) -> None:
    client = task.job.client
    tasks = client.tasks
    if tasks[0] is task:
        tasks.popleft()
        if task.frees:
            memory.release(state, client, task.frees)
            slabs.wake_waiters(state, task)
    else:
        earlier = tasks[tasks.index(task) - 1]
        earlier.frees = [*(earlier.frees or ()), *(task.frees or ())]
        earlier.awaited_by = [*(earlier.awaited_by or ()), *(task.awaited_by or ())]
        tasks.remove(task)


def _finish_publishing(
    state: State, task: Task, request: messages.Publish, outcome: Done | Fault
) -> Done | Fault:
    job, copy = task.job, task.steps[0][1]
    assert job.slab is not None and copy is not None
    if isinstance(outcome, Done):
        return publishing.on_copied(state, job, request, copy)
    slabs.drop(state, job.client.slabs.pop(job.slab.id))
    return outcome


def _fault_in(state: State, task: Task, answer: Failed) -> Fault:
    fault = faults.from_worker(answer)
    if fault.error == "OutOfMemory" and task.slab is None:
        fault.message += f". {budget.holdings(state, task.job.client)}"
    return fault


def _move_if_its_own_environment_may_do(
    state: State, worker: Worker, task: Task, outcome: Done | Fault
) -> None:
    """No job fails for a library that only another client's environment lacks."""
    client = task.job.client
    errors = [getattr(each, "error", None) for each in (outcome, *(task.faults or {}).values())]
    if (
        "LoadError" in errors
        and worker.owner is None
        and not client.is_gone
        and launches.loader_key(client.hello) != launches.loader_key(worker.hello)
        and not private.obstacle(state, client)
    ):
        client.is_moving = True
