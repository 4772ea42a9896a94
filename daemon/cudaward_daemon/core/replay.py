"""The fate of a dead worker's unacknowledged tasks.

Own code never runs twice: it fails, and the arrays that it could write are lost. For the rest:

The worker                          Its tasks
killed itself (a fault, exit(),     replay one step at a time. One that kills its worker again,
  a sticky error)                     alone, raises WorkerCrashed.
died loading what a task needed     replay, that one's client in a private worker, and so in its
                                      own environment. Dying there too is a LoadError.
was killed from outside             replay.
ran a task past its timeout         replay, but that one raises JobTimeout, once it is one step.
ran a task while others waited      replay, that one's client in a private worker.
ran a cancelled task past its grace replay, but that one is dropped.
had express lanes open              replay one step at a time, unless it was killed from outside.
could not be reaped                 raise WorkerCrashed: it may still write to their memory.
had slabs that it could not export  raise ArrayLost if they name an array, and otherwise replay.
"""

from math import inf
from typing import NamedTuple

from cudaward_daemon.core import answers, faults, private, slabs
from cudaward_daemon.core.state import Case, Client, Fault, Reason, State, Station, Task, Worker
from cudaward_proto.errors import JobTimeout, LoadError, WorkerCrashed
from cudaward_proto.report import Report
from cudaward_proto.text import printable

_RESTART_SECONDS = 1.0  # about what a GPU's new worker keeps everyone waiting


class Death(NamedTuple):
    worker: Worker
    report: Report
    case: Case
    outside: bool
    is_reaped: bool = True


def settle(state: State, station: Station, death: Death) -> None:
    worker = death.worker
    tasks, replays = list(worker.running), dict[Client, list[Task]]()
    in_own_code = bool(tasks) and tasks[0].writes is not None
    self_inflicted = not death.outside and worker.reason in (None, Reason.BROKEN)
    moved = _client_to_move(state, death, tasks)
    if tasks:
        # Otherwise a client whose tasks never finish would stay first in line.
        answers.charge(station, tasks[0].job.client, state.now - worker.busy_since)
        tasks[0].job.client.turn += 0 if death.outside else _RESTART_SECONDS
    for task in tasks:
        client = task.job.client
        fault = None if client is moved else _verdict(death, task, self_inflicted)
        if fault or task.grace_ends != inf:
            _fail(state, death, task, fault or faults.CANCELLED)
        else:
            task.suspect |= self_inflicted and not in_own_code and worker.step is None
            task.suspect |= worker.express != "closed" and not death.outside
            replays.setdefault(client, []).append(task)
    for client, own in replays.items():
        answers.recall(state, client, own)
        _split_suspects(client)
    if moved:
        private.move(state, moved)
    if station.owner and not station.device.facts.can_export:
        _lose_everything(state, station.owner, death)


def load_error(death: Death) -> Fault:
    culprit = death.report.crash and death.report.crash.library
    why = f": {printable(culprit.rpartition('/')[2])} took its worker down" if culprit else ""
    message = f"CUDA could not be loaded{why}. Your process is unharmed."
    return faults.citing(death.case, LoadError, message)


def _client_to_move(state: State, death: Death, tasks: list[Task]) -> Client | None:
    worker = death.worker
    if worker.owner or not tasks or not death.is_reaped or tasks[0].grace_ends != inf:
        return None
    if worker.express != "closed":
        return None
    held_up = worker.reason is Reason.JOB_MOVED and tasks[0] is worker.culprit
    client = tasks[0].job.client
    if (held_up or (worker.step and not death.outside)) and not private.obstacle(state, client):
        return client
    return None


def _verdict(death: Death, task: Task, self_inflicted: bool) -> Fault | None:
    worker, case = death.worker, death.case
    if task.grace_ends != inf:
        return None
    if not death.is_reaped:
        return faults.citing(case, WorkerCrashed, "The worker is stuck.")
    if worker.express != "closed":
        return None  # only quick products, which may run again, can have begun
    is_overdue = task is worker.culprit and worker.reason is Reason.JOB_OVERDUE
    was_loading = task is worker.running[0] and worker.step and not death.outside
    if (is_overdue or was_loading) and len(task.steps) > 1:
        task.suspect = True  # only one of its steps is at fault
        return None
    if is_overdue:
        message = f"The job was ended after its timeout of {task.job.client.hello.timeout:g} s."
        return faults.citing(case, JobTimeout, message)
    if was_loading:
        return load_error(death)
    if task.writes is not None:
        stack = death.report.crash.python_stack if death.report.crash else []
        where = faults.describe(task.steps[0][0]) + (f", at {stack[-1]}" if stack else "")
        message = f"Your private worker died in {printable(where)}. Your process is unharmed."
        return faults.citing(case, WorkerCrashed, message)
    if task.suspect and self_inflicted:
        message = "The job's worker died, and died again with the job run alone."
        return faults.citing(case, WorkerCrashed, message)
    return None


def _fail(state: State, death: Death, task: Task, fault: Fault) -> None:
    if not death.is_reaped:
        _give_up_places(task, fault)
    answers.conclude(state, task, fault)
    if task.writes:
        doer = faults.describe(task.steps[0][0])
        lost = Fault("ArrayLost", f"{doer} could write to this array, and did not finish")
        task.job.client.has_faults = True
        for block in task.writes:
            block.fault = block.fault or lost


def _give_up_places(task: Task, fault: Fault) -> None:
    """No other block may ever lie where a stuck worker could still write."""
    client = task.job.client
    results = [result for _, result, _, _ in task.steps if task.job.slab is None]
    written = [block for block in (*results, *(task.writes or ())) if block]
    sizes = {block.place: block.size for block in written if block.place}
    client.memory -= sum(sizes.values())
    # Steps that were split from this one may have been given its places.
    for _, heir, _, _ in (step for later in client.ready for step in later.steps):
        if heir and heir.place in sizes:
            heir.place, heir.fault, client.has_faults = None, fault, True
    for block in written:
        block.place = None


def _split_suspects(client: Client) -> None:
    tasks = []
    for task in client.tasks:
        if task.suspect and len(task.steps) > 1:
            *earlier, last = task.steps
            task.steps = [last]  # its frees, and those who wait for them, stay with the last
            tasks += [Task(task.job, task.cost, [step], suspect=True) for step in earlier]
            task.job.tasks += len(earlier)
        tasks.append(task)
    client.tasks.clear()
    client.tasks += tasks
    client.ready = client.tasks.copy()


def _names_a_block(task: Task) -> bool:
    return any(result or inputs for _, result, inputs, _ in task.steps)


def _lose_everything(state: State, client: Client, death: Death) -> None:
    lost = Fault(
        "ArrayLost",
        "this driver cannot keep memory past a worker's death, and this client's worker died: "
        + death.report.verdict,
    )
    for task in [task for task in client.ready if task.slab or _names_a_block(task)]:
        client.ready.remove(task)
        answers.conclude(state, task, lost)
    client.has_faults, client.memory, client.shortage = True, 0, None
    frees = [block for task in client.tasks for block in task.frees or ()]
    for block in (*client.blocks.values(), *frees):
        block.place, block.fault = None, block.fault or lost
    slabs.drop_all(state, client)
