"""The state as `cudaward status` shows it. No client's environment is in it."""

from typing import Any

from cudaward_daemon.core import budget, faults
from cudaward_daemon.core.state import Client, Device, State, Task, Worker
from cudaward_proto import messages
from cudaward_proto.devices import CPU

_NO_GPU = ("no-device", "device-hidden", "driver-missing", "driver-stub")


def status(state: State) -> dict[str, Any]:
    names = _device_names(state)
    return {
        "problems": _problems(state),
        "devices": [_device(state, device, names[key]) for key, device in state.devices.items()],
        "workers": [
            identify(state, worker) | _activity(state, worker)
            for worker in state.workers.values()
            if worker.phase != "ending"
        ],
        "clients": [_client(state, client, names) for client in state.clients.values()],
        "published": [
            {"name": name, "device": names[key], "memory": each.block.size}
            for key, device in state.devices.items()
            for name, each in device.names.items()
        ],
    }


def identify(state: State, worker: Worker) -> dict[str, Any]:
    is_spare = worker in state.spares.values()
    client = worker.running[0].job.client if worker.running else worker.owner
    return {
        "pid": worker.pid,
        "role": "spare" if is_spare else "private" if worker.owner else "shared",
        "device": _device_names(state).get(worker.device_key or "", worker.hello.device),
        "client": client and {"pid": client.pid, "name": client.hello.name},
    }


def describe_task(task: Task) -> str:
    request = task.job.request
    if task.slab:
        return f"allocate {task.slab.size:,} bytes"
    first = request.operation if isinstance(request, messages.Job) else task.steps[0][0]
    more = f", or one of the {len(task.steps) - 1} after it" if len(task.steps) > 1 else ""
    return f"run {faults.describe(first)}{more}"


def _problems(state: State) -> list[str]:
    """Why a job could not run now. One client's private troubles are not the daemon's."""
    names = _device_names(state)
    problems = [
        f"{names[key]}: {device.shared.trouble}"
        for key, device in state.devices.items()
        if device.shared.trouble
    ]
    if (failure := state.load_failure) and not problems:
        served = set(state.devices)
        if not served or (served == {CPU} and failure.cause not in _NO_GPU):
            problems.append(f"the latest client got no device: {failure.summary} [{failure.cause}]")
    return ["the daemon is stopping"] if state.stopping else problems


def _device_names(state: State) -> dict[str, str]:
    """Clients number the GPUs differently, so these go by the longest list that any has seen."""
    lists = sorted((found.keys for found in state.resolved.values()), key=len, reverse=True)
    gpus = dict.fromkeys(key for keys in (*lists, state.devices) for key in keys if key != CPU)
    return {CPU: CPU} | {key: f"gpu:{number}" for number, key in enumerate(gpus)}


def _device(state: State, device: Device, name: str) -> dict[str, Any]:
    workers = [each.worker for each in (device.shared, *device.private) if each.worker]
    return {
        "device": name,
        "uuid": None if device.key == CPU else device.key,
        "name": device.facts.name,
        "memory": device.facts.memory,
        "used": device.slab_bytes,
        "queue": sum(len(client.jobs) for client in budget.clients_on(state, device)),
        "busy": device.busy + sum(_running_for(state, worker) for worker in workers),
        "libraries": device.facts.libraries,
        "restarts": device.restarts,
    }


def _activity(state: State, worker: Worker) -> dict[str, Any]:
    return {
        "state": worker.step.text if worker.step else "busy" if worker.running else "idle",
        "task": describe_task(worker.running[0]) if worker.running else None,
        "seconds": _running_for(state, worker),
    }


def _client(state: State, client: Client, names: dict[str, str]) -> dict[str, Any]:
    worker = client.station.worker if client.is_welcome else None
    is_running = worker and worker.running and worker.running[0].job.client is client
    return {
        "id": client.id,
        "pid": client.pid,
        "name": client.hello.name,
        "device": names[client.station.device.key] if client.is_welcome else None,
        "worker": worker and worker.pid,
        "memory": client.memory,
        "arrays": len(client.blocks),
        "transfers": client.plain_bytes + sum(filter(None, client.segments.values())),
        "jobs": client.jobs_done,
        "pending": len(client.jobs),
        "busy": client.busy + (_running_for(state, worker) if worker and is_running else 0),
    }


def _running_for(state: State, worker: Worker) -> float:
    return state.now - worker.busy_since if worker.running else 0.0
