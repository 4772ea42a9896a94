"""An actor's life: who gets which actor, its first build, and its end.

An actor has a WorkerSlot, and each handle is a client of that slot. For a name that is in use:

The asker's factory, arguments, sources and device    It gets
are the actor's                                       that actor, even while it is being built.
differ, and nobody holds the actor or it says so      a new actor, and the old one ends.
differ otherwise                                      ValueError.

A handle that has had its actor gets that one again. If it may be restarted, and this daemon has
never known it, the handle gets its namesake with the same digest, or has it built anew. So it does
if the actor ended for want of handles, since one from an earlier daemon counts only once it joins.
"""

from math import inf, isnan

from cudaward_daemon.core import processes, streams
from cudaward_daemon.core.events import (
    DropRecipe,
    HandleForked,
    HoldEnded,
    KeepRecipe,
    LendRecipe,
    Log,
    TellWorker,
)
from cudaward_daemon.core.state import Actor, Client, Reason, State, Worker, WorkerSlot
from cudaward_proto.actors import (
    MAX_METHODS_SIZE,
    ActorBuilt,
    BuildActor,
    FactoryFailed,
    Join,
    Joined,
    SourcesRead,
    Spec,
)
from cudaward_proto.codec import encode
from cudaward_proto.ledger import pack_fault
from cudaward_proto.messages import MAX_NAME_LENGTH, Failed
from cudaward_proto.text import printable

_MOST_REMEMBERED = 4096  # of those that have ended
_HOLDERS_SHOWN = 5


def on_join(state: State, client: Client, join: Join) -> None:
    if not client.hello.for_actor or client.slot.actor or client.notice.lost or state.stopping:
        return
    found = _malformed(client, join) or _waits_for_itself(state, client, join.spec)
    actor = found or (_find_known if join.is_known else _find_by_name)(state, client, join)
    if isinstance(actor, Failed):
        streams.post(state, client, lost=pack_fault(actor))
        return
    del client.slot.clients[client.id]
    client.slot, client.device_key, actor.ends_at = actor.slot, actor.slot.device.key, inf
    actor.slot.clients[client.id] = client
    if actor.methods is not None:
        _greet(state, actor, client)
    streams.want_worker(state, actor.slot, client)


def build(state: State, actor: Actor, worker: Worker) -> None:
    order = BuildActor(actor.spec.id, actor.spec.factory, actor.recipe_size)
    state.out.append(TellWorker(worker.id, order))


def on_said(
    state: State, actor: Actor, worker: Worker, message: ActorBuilt | FactoryFailed | SourcesRead
) -> None:
    if isinstance(message, SourcesRead):
        actor.sources.update((source.path, source) for source in message.sources)
    elif isinstance(message, ActorBuilt):
        _on_built(state, actor, worker, message.methods)
    elif actor.methods is None:
        actor.outcome = message.outcome or None
        end(state, actor, message.failed)
    else:
        actor.why_not_built = message.failed
        processes.end(state, worker, Reason.FACTORY_FAILED)


def on_forked(state: State, event: HandleForked) -> None:
    client = state.clients.get(event.client)
    if client and client.is_welcome and (actor := client.slot.actor):
        actor.holds.add(event.hold)
        state.holds[event.hold] = actor


def on_hold_ended(state: State, event: HoldEnded) -> None:
    if actor := state.holds.pop(event.hold, None):
        actor.holds.remove(event.hold)
        on_let_go(state, actor)


def on_let_go(state: State, actor: Actor) -> None:
    if actor.is_held or actor.lost:
        return
    # A first build that nobody waits for may be hung, and the next asker deserves its own try.
    if actor.spec.name is None or actor.methods is None:
        end(state, actor, lost(actor.spec, "ended with its last handle"), is_unheld=True)
    else:
        actor.ends_at = state.due(state.now + actor.spec.linger)


def end_if_due(state: State, actor: Actor) -> None:
    if actor.ends_at <= state.now:
        failed = lost(actor.spec, f"ended after {actor.spec.linger:g} s with no handle")
        end(state, actor, failed, is_unheld=True)
    else:
        state.due(actor.ends_at)


def end(state: State, actor: Actor, failed: Failed, *, is_unheld: bool = False) -> None:
    """Each handle learns why, as soon as any report that it awaits is complete."""
    slot, actor.lost = actor.slot, failed
    state.out += DropRecipe(actor.spec.id), Log(printable(failed.message.partition("\n")[0]))
    if actor.spec.name is not None:
        del state.actor_names[actor.spec.name]
    for each in [each for each, other in state.actors.items() if other is actor]:
        del state.actors[each]
        if actor.methods is not None:
            state.ended_actors.pop(each, None)  # its latest end is the last to be forgotten
            state.ended_actors[each] = failed, is_unheld
    while len(state.ended_actors) > _MOST_REMEMBERED:
        del state.ended_actors[next(iter(state.ended_actors))]
    slot.device.private.remove(slot)
    processes.tend_spares_in(state, 0)
    if worker := slot.worker:
        slot.worker = None
        processes.end(state, worker, Reason.NOT_NEEDED)
    for client in slot.clients.values():
        streams.detach(state, client, is_alive=False)
        streams.attach(state, client)


def lost(spec: Spec, what_happened: str) -> Failed:
    return Failed("ActorLost", f"{spec} {what_happened}")


def describe(actor: Actor) -> bytes:
    size = actor.recipe_size if actor.spec.restart else 0
    return encode(Joined(actor.spec, actor.slot.device.key, actor.methods or (), size))


def _find_known(state: State, client: Client, join: Join) -> Actor | Failed:
    spec = join.spec
    if not spec.id:
        return state.actor_names.get(spec.name or "") or lost(spec, "is not in this daemon")
    if found := state.actors.get(spec.id):
        return found
    why_ended, was_unheld = state.ended_actors.get(spec.id, (None, False))
    if why_ended and not (was_unheld and spec.restart and join.recipe):
        return why_ended
    if spec.restart and spec.name in state.actor_names:
        if (namesake := state.actor_names[spec.name]).spec.digest != spec.digest:
            return lost(spec, "was replaced")
        state.actors[spec.id] = namesake
        return namesake
    if spec.restart and join.recipe:
        return _create(state, client, join)
    return lost(spec, "is not in this daemon: the one that had it has ended")


def _find_by_name(state: State, client: Client, join: Join) -> Actor | Failed:
    name = join.spec.name
    if name is not None and (actor := state.actor_names.get(name)):
        if not (difference := _difference(state, actor, client, join)):
            return actor
        if actor.is_held and not join.replace:
            pids = sorted({each.pid for each in actor.slot.clients.values()})[:_HOLDERS_SHOWN]
            holders = f"pid {', '.join(map(str, pids))}" if pids else "a forked process"
            return Failed(
                "ValueError",
                f"{actor.spec} {difference}, and is held by {holders}. Drop those handles, take "
                "another name, or pass replace=True, which ends it for them too.",
            )
        end(state, actor, lost(actor.spec, "was replaced"))
    return _create(state, client, join)


def _difference(state: State, actor: Actor, client: Client, join: Join) -> str | None:
    if actor.spec.factory != join.spec.factory:
        return f"was built by {actor.spec.factory}"
    if edited := next(filter(state.settings.is_edited, actor.sources.values()), None):
        return f"was built before {edited.path!r} was edited"
    if actor.spec.digest != join.spec.digest:
        return "was built from other code, or with other arguments or captured values"
    device, wanted = actor.slot.device, client.slot.device
    if device is not wanted and not (join.any_device and "cpu" not in (device.key, wanted.key)):
        return f"is on another device, {device.facts.name} ({device.key})"
    return None


def _create(state: State, client: Client, join: Join) -> Actor | Failed:
    spec, device = join.spec, client.slot.device
    if not join.recipe or spec.id in state.actors:
        return Failed("ProtocolError", "a new actor needs a recipe and an id of its own")
    if any(spec.name in each.names for each in state.devices.values()):
        return Failed("ValueError", f"{spec.name!r} names a published array: unpublish that first")
    if obstacle := streams.obstacle_to_moving(state, client):
        return obstacle
    slot = WorkerSlot(device, client.hello)
    slot.actor = actor = state.actors[spec.id] = Actor(spec, slot, join.recipe_size)
    if spec.name is not None:
        state.actor_names[spec.name] = actor
    device.private.add(slot)
    streams.vacate_if_held(state, device)
    state.out.append(KeepRecipe(spec.id, client.id, join.recipe))
    return actor


def _on_built(state: State, actor: Actor, worker: Worker, methods: tuple[str, ...]) -> None:
    if len(encode(ActorBuilt(methods))) > MAX_METHODS_SIZE:
        end(state, actor, Failed("ValueError", f"{actor.spec} has too many methods"))
        return
    is_first = actor.methods is None
    actor.is_built, actor.failed_builds, actor.methods = True, 0, methods
    state.out.append(Log(f"{printable(str(actor.spec))} is built in worker {worker.pid}"))
    if not actor.spec.restart:
        state.out.append(DropRecipe(actor.spec.id))
    for client in actor.slot.clients.values():
        if is_first:
            _greet(state, actor, client)
        streams.attach(state, client)


def _greet(state: State, actor: Actor, client: Client) -> None:
    if actor.spec.restart:
        state.out.append(LendRecipe(actor.spec.id, client.id))
    streams.post(state, client, actor=describe(actor))
    streams.attach(state, client)


def _malformed(client: Client, join: Join) -> Failed | None:
    spec, size = join.spec, client.segments.get(join.recipe, 0)
    if isinstance(size, Failed):
        return size
    is_sound = (
        max(map(len, (spec.id, spec.name or "", spec.digest, spec.factory))) <= MAX_NAME_LENGTH
        and (0 < join.recipe_size <= size if join.recipe else True)
        and not (isnan(spec.linger) or spec.linger < 0)
        and (spec.timeout is None or spec.timeout > 0)
    )
    return None if is_sound else Failed("ProtocolError", "this Join is malformed")


def _waits_for_itself(state: State, client: Client, spec: Spec) -> Failed | None:
    for actor in state.actors.values():
        if not (worker := actor.slot.worker) or worker.pid != client.pid:
            continue
        is_namesake = spec.name is not None and spec.name == actor.spec.name
        if not actor.is_built and (is_namesake or spec.digest == actor.spec.digest):
            return Failed(
                "ValueError",
                f"{actor.spec} asks for itself as it is built, perhaps in a module that its "
                "factory imports. Move the factory to a module that does not ask for it.",
            )
        if is_namesake or state.actors.get(spec.id) is actor:
            return Failed("ValueError", f"{actor.spec} cannot call its own handle: use `self`")
    return None
