"""Express lanes: sockets on which clients give a worker quick products, past the broker.

They are open only while the worker has nothing but quick products to do. Any other task is sent
behind a CloseExpress, so that order, fairness and limits are the broker's again. Until the worker
says that they are closed, no task is blamed for its lateness or its death.
"""

from cudaward_daemon.core.events import ExpressAsked, TellWorker
from cudaward_daemon.core.state import State, Task, Worker
from cudaward_proto.messages import (
    MAX_QUICK_BYTES,
    CloseExpress,
    ExpressUsed,
    Job,
    OpenExpress,
)

_CALM_SECONDS = 0.01  # since the last task that was not quick


def on_asked(state: State, event: ExpressAsked) -> None:
    """A client that is refused sees its socket close."""
    client = state.clients.get(event.client)
    if client is None or not client.is_welcome or state.stopping:
        return
    worker = client.station.worker
    if (
        worker
        and worker.phase == "ready"
        and worker.express != "closing"
        and state.now >= worker.slow_task_at + _CALM_SECONDS
        and all(map(is_quick, worker.running))
        and not (client.hello.timeout or client.jobs or client.is_moving)
        and client.memory + MAX_QUICK_BYTES <= client.limit
    ):
        worker.express = "open"
        state.out.append(TellWorker(worker.id, OpenExpress(client.id)))


def is_quick(task: Task) -> bool:
    """Whether it is what a lane would carry: a small product, whose client has no other job."""
    client, request = task.job.client, task.job.request
    return (
        len(client.jobs) == 1
        and type(request) is Job
        and request.use is None
        and task.cost <= MAX_QUICK_BYTES
        and not (task.suspect or client.hello.timeout)
    )


def close(state: State, worker: Worker) -> None:
    worker.slow_task_at = state.now
    if worker.express == "open":
        worker.express = "closing"
        state.out.append(TellWorker(worker.id, CloseExpress()))


def count(state: State, worker: Worker, used: ExpressUsed) -> None:
    """This time is not charged to the client's turn: nobody with other work was waiting."""
    if worker.station:
        worker.station.device.busy += used.seconds
    if client := state.clients.get(used.client):
        client.busy += used.seconds
        client.jobs_done += used.jobs
