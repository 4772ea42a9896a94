"""A client's move, for good, from its device's shared worker to one of its own."""

from collections import deque
from heapq import heapify

from cudaward_daemon.core import budget, express, slabs
from cudaward_daemon.core.events import TellWorker
from cudaward_daemon.core.state import Client, Fault, State, Station
from cudaward_proto.messages import Unmap
from cudaward_proto.text import byte_size


def obstacle(state: State, client: Client) -> Fault | None:
    device = client.station.device
    if len(device.private) >= budget.MAX_PRIVATE_WORKERS:
        return Fault("OutOfMemory", f"a device has at most {len(device.private)} private workers")
    needed = budget.context_size(device)
    if budget.room(device) < needed:
        slabs.trim_now(state, device)
    if budget.room(device) < needed:
        asked = f"this client needs a private worker, which takes about {byte_size(needed)}"
        return Fault("OutOfMemory", f"{asked}. {budget.holdings(state, client)}")
    return None


def move(state: State, client: Client) -> None:
    """None of its tasks may be at a live worker."""
    shared = client.station
    leave_line(client)
    if worker := shared.worker:
        express.close(state, worker)
        for slab in client.slabs:
            slabs.unmap(state, worker, slab)
        for segment in client.segments:
            if (client.id, segment) in worker.segments:
                worker.segments.remove((client.id, segment))
                state.out.append(TellWorker(worker.id, Unmap(client.id, segment)))
    client.station = Station(shared.device, client.hello, client)
    shared.device.private.add(client.station)
    client.is_moving = False
    client.ready = deque(client.tasks)
    for task in client.tasks:
        slabs.wake_waiters(state, task)  # nobody waits on a private worker


def leave_line(client: Client) -> None:
    if client.is_in_line:
        client.is_in_line = False
        line = client.station.line
        line[:] = [entry for entry in line if entry[2] is not client]
        heapify(line)
