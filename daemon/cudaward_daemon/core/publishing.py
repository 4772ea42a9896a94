"""Arrays of the daemon's own: one copy, in a slab that every worker maps read-only."""

from cudaward_daemon.core import faults, memory, slabs
from cudaward_daemon.core.state import Block, Fault, Job, Publication, State
from cudaward_proto.messages import MAX_PUBLISHED, VERSION_SIZE, Done, Lookup, Publish, Unpublish
from cudaward_proto.text import byte_size


def obstacle(job: Job, request: Publish) -> Fault | None:
    device = job.client.station.device
    if not device.facts.can_export:
        why = f"the driver of {device.facts.name} cannot share memory"
        return Fault("RemoteError", f"{why}; publishing needs one for CUDA 10.2 or later, on Linux")
    if len(device.names) >= MAX_PUBLISHED and request.name not in device.names:
        return Fault("OutOfMemory", f"a device holds at most {MAX_PUBLISHED} published arrays")
    replaced = device.names.get(request.name)
    others = [each for each in device.versions.values() if each is not replaced or each.holders > 1]
    total = request.size + sum(
        each.block.size for each in others if each.publisher == job.client.id
    )
    if total > job.client.limit:
        limit = f"its memory_limit is {byte_size(int(job.client.limit))}"
        return Fault("OutOfMemory", f"this client would have published {byte_size(total)}; {limit}")
    return None


def on_copied(state: State, job: Job, request: Publish, block: Block) -> Done:
    client, slab = job.client, job.slab
    assert slab is not None
    del client.slabs[slab.id]
    slab.writable = False
    slabs.unmap_everywhere(state, slab)
    # A session is random, so no other daemon's version can be taken for this one.
    version = (client.session[:8] + slab.id.to_bytes(8, "big")).rjust(VERSION_SIZE)
    publication = block.publication = Publication(
        request.name, version, request.layout, block, slab, client.id
    )
    device = slab.device
    if former := device.names.get(request.name):
        memory.let_go(state, former)
    device.names[request.name] = device.versions[version] = publication
    publication.holders += 1
    return _hand_out(state, job, request.result, publication)


def look_up(state: State, job: Job, request: Lookup) -> None:
    device = job.client.station.device
    name, version = request.name, request.version
    outcome: Done | Fault
    if found := device.names.get(name) if version is None else device.versions.get(version):
        outcome = _hand_out(state, job, request.result, found)
    elif version is None:
        outcome = _unknown(state, name)
    else:
        outcome = Fault("ArrayLost", f"that version of {name!r} is no longer published")
    faults.finish(state, job, outcome)


def withdraw(state: State, job: Job, request: Unpublish) -> None:
    if found := job.client.station.device.names.pop(request.name, None):
        memory.let_go(state, found)
    faults.finish(state, job, Done(request.job, b"") if found else _unknown(state, request.name))


def _hand_out(state: State, job: Job, number: int, publication: Publication) -> Done:
    publication.holders += 1
    memory.name(state, job.client, number, publication.block)
    return Done(job.request.job, publication.version + publication.layout)


def _unknown(state: State, name: str) -> Fault:
    for device in state.devices.values():
        if name in device.names:
            where = f"{device.facts.name} ({device.key})"
            return Fault("KeyError", f"{name} is published on another device: {where}")
    return Fault("KeyError", name)
