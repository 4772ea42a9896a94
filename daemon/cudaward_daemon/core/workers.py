"""What a live worker says, and what follows when it is late."""

from math import inf

from cudaward_daemon.core import answers, budget, devices, express, faults, private, processes
from cudaward_daemon.core.events import DropSlab, Reply, WorkerPrinted, WorkerSaid
from cudaward_daemon.core.state import Reason, State, Task, Worker
from cudaward_proto.messages import (
    Broken,
    Done,
    ExpressClosed,
    ExpressUsed,
    Failed,
    Found,
    Message,
    Piece,
    Ready,
    SlabMade,
    Step,
    StepFailed,
)
from cudaward_proto.report import Finding


def on_said(state: State, event: WorkerSaid) -> None:
    worker, message = state.workers.get(event.worker), event.message
    if isinstance(message, (Done, Failed)):
        if worker and worker.running and message.job == worker.running[0].job.request.job:
            answers.on_answer(state, worker, message)
            return
    elif isinstance(message, SlabMade):
        if worker and message.slab in state.slabs:
            state.slabs[message.slab].is_kept = True
        else:
            state.out.append(DropSlab(message.slab))
        return
    if worker:  # or else it could not be reaped, and has been written off
        _on_other(state, worker, message)


def on_printed(state: State, event: WorkerPrinted) -> None:
    worker = state.workers.get(event.worker)
    client = worker.owner if worker else None
    if client and not client.is_gone and client.output_route is not None:
        state.out.append(Reply(client.id, client.output_route, event.printed))


def on_overdue(state: State, worker: Worker) -> None:
    if worker.step is not None:
        processes.end(state, worker, Reason.LOAD_HUNG)
        return
    if worker.may_be_in_a_lane:
        processes.end(state, worker, Reason.EXPRESS_HUNG)
        return
    task = worker.running[0]
    timeout_at = worker.busy_since + (task.job.client.hello.timeout or inf)
    grace_ends, move_at = answers.grace(worker), _time_to_move(state, worker, task)
    if grace_ends <= state.now or (task.grace_ends != inf and timeout_at <= state.now):
        processes.end(state, worker, Reason.JOB_UNWANTED)
    elif timeout_at <= state.now:
        processes.end(state, worker, Reason.JOB_OVERDUE)
    elif move_at <= state.now:
        processes.end(state, worker, Reason.JOB_MOVED)
    else:
        worker.deadline = state.due(min(grace_ends, timeout_at, move_at))


def _time_to_move(state: State, worker: Worker, task: Task) -> float:
    """If nobody waits yet, when to look again."""
    holder, station = task.job.client, worker.station
    if station is None or station.owner or task.grace_ends != inf:
        return inf
    arrivals = [
        next(iter(client.jobs.values())).came_at
        for client in budget.clients_on(state, station.device)
        if client is not holder
        and client.jobs
        and (client.station is station or (client.shortage and client.shortage.awaited))
    ]
    if not arrivals or private.obstacle(state, holder):
        return state.now + answers.HOLD_SECONDS
    return max(worker.busy_since, min(arrivals)) + answers.HOLD_SECONDS


def _on_other(state: State, worker: Worker, message: Message) -> None:
    task = worker.running[0] if worker.running else None
    if isinstance(message, Piece) and task:
        task.pieces = task.pieces or []
        task.pieces.append(message.data)
    elif isinstance(message, StepFailed) and task:
        task.faults = task.faults or {}
        task.faults[message.position] = faults.from_worker(message)
    elif isinstance(message, ExpressUsed):
        express.count(state, worker, message)
    elif isinstance(message, ExpressClosed):
        worker.express, worker.busy_since = "closed", state.now
        answers.set_deadline(state, worker)
    elif worker.phase == "ending":
        pass
    elif isinstance(message, Step):
        _on_step(state, worker, message)
    elif isinstance(message, Found) and worker.phase == "finding":
        devices.on_found(state, worker, message)
    elif isinstance(message, Ready) and worker.phase == "loading":
        devices.on_ready(state, worker, message)
    else:
        if isinstance(message, Broken):
            worker.finding = Finding.from_dict(message.finding)
        processes.end(state, worker, Reason.BROKEN)


def _on_step(state: State, worker: Worker, step: Step) -> None:
    if step.text is None:
        worker.step, worker.busy_since = None, state.now  # loading is not the job's time
        answers.set_deadline(state, worker)
    else:
        worker.step = step
        worker.deadline = state.due(state.now + devices.load_timeout(state, worker))
