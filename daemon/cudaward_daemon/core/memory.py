"""Blocks: finding room for one, and taking it back when no unacknowledged task names it."""

from cudaward_daemon.core import budget, private, slabs
from cudaward_daemon.core.heap import LARGEST_DIVIDED
from cudaward_daemon.core.state import (
    Block,
    Client,
    Fault,
    Job,
    Publication,
    Shortage,
    State,
)
from cudaward_proto.messages import MAX_ARRAYS, SLAB_GRANULE
from cudaward_proto.text import byte_size

UNKNOWN = Block(None, 0, Fault("ArrayLost", "the daemon does not know this array"))
TOO_MANY = Fault("OutOfMemory", f"a client may hold at most {MAX_ARRAYS:,} arrays")


def take(client: Client, size: int, spent: list[Block] | None = None) -> Block | None:
    """A block in the place of a spent one of its size, or else from the client's slabs."""
    if len(client.blocks) >= MAX_ARRAYS:
        return None
    if spent:
        return Block(spent.pop().place, size)
    place = client.heap.take(size) if client.memory + size <= client.limit else None
    if place is None:
        return None
    client.memory += size
    client.shortage = None
    return Block(place, size)


def make_room(state: State, job: Job, size: int) -> Fault | None:
    """After `take` has failed. With no fault, planning waits and then tries again."""
    client = job.client
    if len(client.blocks) >= MAX_ARRAYS:
        return TOO_MANY
    if client.memory + size > client.limit:
        return None if has_frees_in_flight(client) else over_limit(state, client, size)
    if not client.station.device.facts.can_export and client.station.owner is None:
        # These slabs die with their worker, which must then be nobody else's to crash.
        if client.tasks:
            return None
        if obstacle := private.obstacle(state, client):
            return obstacle
        private.move(state, client)
    spare_room = min(client.heap.total // 2, LARGEST_DIVIDED, client.limit - client.heap.total)
    return ask_for_slab(state, job, size, int(spare_room))


def ask_for_slab(state: State, job: Job, size: int, wished: int) -> Fault | None:
    """One stage a call: a generous slab; or else, after the frees in flight, the least one."""
    client, device = job.client, job.client.station.device
    shortage = client.shortage = client.shortage or Shortage()
    least, wished = _granules(size), _granules(max(size, wished))
    refusal = shortage.refusal
    if least > budget.capacity(device) or (refusal and refusal.error != "OutOfMemory"):
        shortage.stage = "give up"
    if shortage.stage == "ask":
        shortage.stage = "wait"
        if wished <= budget.room(device):
            slabs.order(state, job, wished)
            return None
    if shortage.stage == "wait":
        shortage.stage = "ask again"
        if _await_frees(state, client, shortage):
            return None
    if shortage.stage == "ask again":
        shortage.stage = "give up"
        slabs.trim_now(state, device)
        if least <= budget.room(device):
            slabs.order(state, job, least)
            return None
    client.shortage = None
    if refusal and refusal.error != "OutOfMemory":
        return refusal
    why = f", but {refusal.message}" if refusal else ""
    asked = f"{byte_size(size)} was asked for{why}"
    return Fault("OutOfMemory", f"{asked}. {budget.holdings(state, client)}")


def has_frees_in_flight(client: Client) -> bool:
    return any(task.frees for task in client.tasks)


def over_limit(state: State, client: Client, size: int) -> Fault:
    return Fault(
        "OutOfMemory",
        f"{byte_size(size)} was asked for, this client's arrays take {byte_size(client.memory)}, "
        f"and its memory_limit is {byte_size(int(client.limit))}. {budget.holdings(state, client)}",
    )


def name(state: State, client: Client, number: int, block: Block) -> None:
    if number in client.blocks:
        free(state, client, number)
    client.blocks[number] = block


def free(state: State, client: Client, number: int) -> None:
    block = client.blocks.pop(number, None)
    if block is None:
        return
    last = client.tasks[-1] if client.tasks else None
    # Own code has no task before it, and may run for hours.
    if last is None or (last.writes is not None and block not in last.steps[0][2]):
        release(state, client, [block])
    elif last.frees is None:
        last.frees = [block]
    else:
        last.frees.append(block)


def release(state: State, client: Client, blocks: list[Block]) -> None:
    for block in blocks:
        if block.publication:
            let_go(state, block.publication)
        elif block.place:
            client.memory -= block.size
            client.heap.give_back(block.place)
    slabs.trim_later(state, client)


def let_go(state: State, publication: Publication) -> None:
    publication.holders -= 1
    if not publication.holders:
        del publication.slab.device.versions[publication.version]
        slabs.drop(state, publication.slab)


def _await_frees(state: State, client: Client, shortage: Shortage) -> bool:
    for other in budget.clients_on(state, client.station.device):
        # Another's private worker may be in code that never ends.
        if other is client or other.station.owner is None:
            for task in other.tasks:
                if task.frees:
                    task.awaited_by = [*(task.awaited_by or ()), client]
                    shortage.awaited += 1
    return shortage.awaited > 0


def _granules(size: int) -> int:
    return -(-max(size, 1) // SLAB_GRANULE) * SLAB_GRANULE
