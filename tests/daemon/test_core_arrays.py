"""Resident arrays in the broker's core: their values through crashes, and their memory."""

import itertools
import random

import pytest

from cudaward_daemon.core import events
from cudaward_daemon.core.heap import LARGEST_DIVIDED, Heap
from cudaward_proto import messages as wire
from tests.daemon.world import (
    CRASHED,
    ENDLESS,
    GOOD,
    KILLED,
    MIB,
    POISON,
    REFUSED,
    World,
    value_of,
)

SIZES = (0, 8, 300, 300, 4096, MIB // 2, 3 * MIB)


def send_program(world, client, rng, length, bad=None):
    """Queues all of it at once. Gives each read's job, with the value or error that it deserves."""
    values, deserved, entries = {}, {}, []

    def flush():
        if entries:
            world.batch(client, *entries)
            entries.clear()

    for _ in range(length):
        dice, live = rng.random(), list(values)
        if dice < 0.55 or not live:
            block, size = next(world.numbers), rng.choice(SIZES)
            inputs = rng.choices(live, k=rng.randint(0, 2)) if live else []
            operation = bad if bad and rng.random() < 0.15 else b"%d" % block
            errors = [values[each] for each in inputs if isinstance(values[each], str)]
            errors += {REFUSED: ["RemoteError"], POISON: ["WorkerCrashed"]}.get(operation, [])
            values[block] = errors[0] if errors else value_of(operation, map(values.get, inputs))
            if rng.random() < 0.15:
                flush()
                world.submit(client, operation, use=wire.Use(tuple(inputs), (), block, size))
            else:
                entries.append((operation, block, size, size, tuple(inputs), b""))
        elif dice < 0.85 or len(live) > 3:
            entries.append(block := rng.choice(live))
            del values[block]
        elif dice < 0.92:
            flush()
            block = rng.choice(live)
            deserved[world.read(client, block)] = values[block]
        else:
            flush()
    flush()
    deserved |= {world.read(client, block): value for block, value in values.items()}
    world.batch(client, *values)
    return deserved


def assert_nothing_is_held(world):
    world.settle(3)
    assert not any(client.memory or client.jobs for client in world.state.clients.values())
    assert not world.state.slabs and not world.kept
    assert not any(worker.slabs for worker in world.workers.values())


@pytest.mark.parametrize("seed", range(12))
def test_a_crash_at_any_step_of_a_program_changes_no_value(seed):
    for crash_at in itertools.count():
        rng, world = random.Random(seed), World()
        clients = [world.join(), world.join(memory_limit=40 * MIB)]
        world.checks = crash_at % 8 == seed % 8
        deserved = {}
        for client in clients:
            deserved |= send_program(world, client, rng, 18)
        worker = world.workers[world.serving()]
        if not all(worker.step() for _ in range(crash_at)):
            break
        world.end(worker.number, (KILLED, CRASHED)[crash_at % 2])
        assert {job: world.result(job) for job in deserved} == deserved, crash_at
        assert_nothing_is_held(world)
    assert crash_at > 40


@pytest.mark.parametrize("seed", range(40))
def test_among_bad_steps_and_kills_each_read_gets_what_it_deserves(seed):
    rng = random.Random(seed)
    world = World(memory=rng.choice([4096, 256]) * MIB)
    world.largest_slab = rng.choice([4, 4096]) * MIB
    clients, deserved, kills = [world.join() for _ in range(3)], {}, 0
    world.result(world.call(clients[0]))
    for client in clients:
        deserved |= send_program(world, client, rng, 40, bad=rng.choice([REFUSED, POISON]))
    leaver = world.join()
    send_program(world, leaver, rng, 20)
    for turn in range(300):
        if turn == 5 * seed:
            world.happen(events.ClientLeft(leaver))
        elif rng.random() < 0.02 and kills < 4 and world.workers:
            kills += 1
            world.end(rng.choice(list(world.workers)), KILLED)
        elif not world.workers or not rng.choice(list(world.workers.values())).step():
            world.wait(0.02)
    assert {job: world.result(job) for job in deserved} == deserved
    assert_nothing_is_held(world)


@pytest.fixture
def world():
    world = World(memory=1024 * MIB)  # 960 for arrays
    world.client = world.join(name="first")
    return world


def test_an_unseen_error_is_raised_once_by_a_read_or_by_synchronize(world):
    client = world.client
    seen, _ = (world.make(client, 8, REFUSED) for _ in range(2))
    assert world.result(world.read(client, world.make(client, 8, GOOD, seen))) == "RemoteError"
    first, second = (world.request(client, wire.Synchronize) for _ in range(2))
    assert (world.result(first), world.result(second)) == ("RemoteError", b"")
    assert "Later" not in world.answers[first].message


def test_a_loop_that_rebinds_needs_little_more_than_its_array(world):
    def peak(client):
        entries = [(GOOD, 0, 100 * MIB, 0, (), b"")]
        for n in range(50):
            entries += [(GOOD, n + 1, 100 * MIB, 100 * MIB, (n,), b""), n]
        world.batch(client, *entries)
        job, held = world.read(client, 50), [0]
        heap = world.state.clients[client].heap
        world.run_until(lambda: held.append(heap.total) or job in world.answers)
        assert world.outcome(job) == "Done"
        return max(held)

    assert peak(world.client) <= 550 * MIB
    assert peak(world.join(memory_limit=200 * MIB)) == 200 * MIB


def send_chain(world, client, size, operations):
    """Each step reads the one before, which is then freed. Gives the last block and its value."""
    entries, value = [(GOOD, 0, size, size, (), b"")], value_of(GOOD, [])
    for n, operation in enumerate(operations):
        entries += [(operation, n + 1, size, size, (n,), b""), n]
        value = value_of(operation, [value])
    world.batch(client, *entries)
    return len(operations), value


@pytest.mark.parametrize(("clients", "fewest", "most"), [(1, 3, 20), (2, 21, 50)])
def test_a_large_gpu_waits_once_for_many_large_steps_in_little_memory(clients, fewest, most):
    world = World(memory=80 << 30)
    client, *_ = (world.join("gpu") for _ in range(clients))
    block, value = send_chain(world, client, 256 * MIB, [GOOD] * 200)
    job, state, tasks, held = world.read(client, block), world.state.clients[client], set(), set()
    while job not in world.answers:
        tasks.update(state.tasks)
        held.add(state.heap.total)
        world.workers[world.worker_of(client)].step()
    assert world.result(job) == value
    assert fewest <= len(tasks) <= most and max(held) <= 7 * 256 * MIB


@pytest.mark.parametrize("outcome", [KILLED, CRASHED])
def test_a_crash_at_any_step_of_a_chain_that_reuses_its_places_changes_no_value(outcome):
    for crash_at in range(60):
        world = World()
        client = world.join()
        block, value = send_chain(world, client, 100_000, [b"%d" % n for n in range(30)])
        for _ in range(crash_at):
            assert world.workers[world.serving()].step()
        world.end(world.serving(), outcome)
        assert world.result(world.read(client, block)) == value
        world.batch(client, block)
        assert_nothing_is_held(world)


@pytest.mark.parametrize("is_split", [False, True])
def test_no_later_step_gets_a_place_that_a_stuck_worker_could_write(world, is_split):
    client = world.join(timeout=1.0)
    world.result(world.read(client, world.make(client, 8)))
    world.batch(client, (ENDLESS, -1, 8, 8, (), b""), -1, (GOOD, -2, 8, 8, (), b""))
    state = world.state.clients[client]
    (place,) = {result.place for _, result, _, _ in state.tasks[0].steps}
    if is_split:
        world.end(world.serving(), CRASHED)
        world.run_until(lambda: state.tasks[0].is_sent)
    world.wait(20)
    assert world.result(world.read(client, -2)) == "WorkerCrashed"
    assert world.result(world.read(client, world.make(client, 8))) == value_of(GOOD, [])
    assert place not in [block.place for block in state.blocks.values()]


def test_a_request_waits_for_another_clients_frees_and_takes_its_empty_slabs(world):
    other = world.join()
    big = world.make(world.client, 600 * MIB)
    world.make(world.client, 8)
    world.result(world.read(world.client, big))
    world.batch(world.client, (GOOD, 0, 8, 8, (big,), b""), big)
    assert isinstance(world.result(world.read(other, world.make(other, 600 * MIB))), bytes)


def test_only_the_requester_runs_out_and_is_told_who_holds_what(world):
    other, held = world.join(name="second"), world.make(world.client, 600 * MIB)
    world.settle(1)
    answer = world.answer(world.read(other, world.make(other, 400 * MIB)))
    assert answer.error == "OutOfMemory" and "400.0 MiB was asked for" in answer.message
    assert "client 'first' (pid 1) 600.0 MiB" in answer.message
    assert world.result(world.read(world.client, held)) == value_of(GOOD, [])
    assert world.result(world.read(other, world.make(other, 300 * MIB))) == value_of(GOOD, [])


def test_the_daemons_default_limit_holds_for_a_client_that_names_none():
    world = World(memory_limit=MIB)
    modest, bold = world.join(), world.join(memory_limit=4 * MIB)
    assert world.result(world.read(modest, world.make(modest, MIB + 1))) == "OutOfMemory"
    assert world.result(world.read(bold, world.make(bold, MIB + 1))) == value_of(GOOD, [])


@pytest.mark.parametrize("kind", [POISON, ENDLESS])
def test_own_code_that_dies_runs_once_and_loses_only_what_it_could_write(world, kind):
    client, shared = world.join(timeout=5.0), world.serving()
    written, read = world.make(client, 8, b"a"), world.make(client, 8, b"b")
    before = world.make(client, 8, GOOD, written)
    doomed = world.call(client, kind, written, read)
    after, spared = world.make(client, 8, GOOD, written), world.make(client, 8, GOOD, read)
    assert world.result(doomed) == {POISON: "WorkerCrashed", ENDLESS: "JobTimeout"}[kind]
    results = [world.result(world.read(client, b)) for b in (written, after, before, spared)]
    inputs = [[value_of(operation, [])] for operation in (b"a", b"b")]
    assert results == ["ArrayLost", "ArrayLost", *(value_of(GOOD, each) for each in inputs)]
    assert world.runs.count(doomed) == 1 and world.serving() == shared
    assert not world.workers[shared].slabs
    assert world.result(world.call(client)) == b""


def test_own_code_killed_from_outside_is_not_run_again(world):
    job = world.call(world.client, ENDLESS)
    world.run_until(lambda: job in world.runs)
    world.end(world.worker_of(world.client), KILLED)
    assert world.result(job) == "WorkerCrashed" and world.runs.count(job) == 1


@pytest.mark.parametrize("cost", [8, 100 * MIB])
def test_a_timeout_fails_only_the_step_that_outran_it(world, cost):
    client = world.join(timeout=1.0)
    world.make(client, 8)
    steps = [(GOOD, 101, 8, 8), (ENDLESS, 102, 8, cost), (GOOD, 103, 8, 8)]
    world.batch(client, *((*step, (), b"") for step in steps))
    results = [world.result(world.read(client, block)) for block in (101, 102, 103)]
    assert results == [value_of(GOOD, []), "JobTimeout", value_of(GOOD, [])]


def test_a_search_for_memory_that_was_called_off_does_not_mislead_the_next(world):
    client = world.client
    world.make(client, 8)
    world.settle(1)
    world.largest_slab = 4 * MIB
    world.batch(client, (REFUSED, 101, 8, 8, (), b""), (GOOD, 102, 50 * MIB, 8, (101,), b""))
    assert world.result(world.read(client, 102)) == "RemoteError"
    assert world.state.clients[client].shortage is None


def test_without_export_cancelling_a_job_loses_no_array():
    world = World(exports=False)
    client, world.takes[b"slow"] = world.join(), 5
    kept, job = world.make(client, 8), world.submit(client, b"slow")
    world.run_until(lambda: job in world.runs)
    world.happen(events.JobCancelled(client, job))
    assert world.result(world.read(client, kept)) == value_of(GOOD, [])


def test_what_follows_a_publication_does_not_overtake_it(world):
    client, source = world.client, world.make(world.client, 8)
    world.request(client, wire.Publish, "w", b"", b"copy", source, 101, 8)
    world.batch(client, 101, source)
    assert world.result(world.request(client, wire.Unpublish, "w")) == b""
    assert_nothing_is_held(world)


def test_private_workers_are_budgeted(world):
    world.make(world.client, 940 * MIB)
    world.settle(1)
    assert "needs a private worker" in world.answer(world.call(world.client)).message


def test_without_export_arrays_get_a_private_worker_and_die_with_it():
    world = World(exports=False)
    client, other = world.join(), world.join()
    mine, theirs = world.make(client, 8), world.make(other, 8)
    world.settle(1)
    assert len({world.serving(), world.worker_of(client), world.worker_of(other)}) == 3
    later, plain = world.make(client, 8, GOOD, mine), world.submit(client)
    world.end(world.worker_of(client), KILLED)
    assert [world.result(world.read(client, block)) for block in (mine, later)] == ["ArrayLost"] * 2
    assert world.result(plain) == b""
    assert world.result(world.read(other, theirs)) == value_of(GOOD, [])
    assert world.result(world.read(client, fresh := world.make(client, 8))) == value_of(GOOD, [])
    assert world.result(publish(world, client, "w", fresh)) == "RemoteError"


def publish(world, client, name, source):
    return world.request(client, wire.Publish, name, b"", b"copy", source, next(world.numbers), 8)


def test_a_crash_at_any_step_of_publishing_changes_nothing():
    for crash_at in itertools.count():
        world = World()
        client, reader = world.join(), world.join()
        job = publish(world, client, "w", world.make(client, 8))
        worker = world.workers[world.serving()]
        if not all(worker.step() for _ in range(crash_at)):
            break
        world.end(worker.number, KILLED)
        world.answer(job)
        world.happen(events.ClientLeft(client))
        world.request(reader, wire.Lookup, "w", None, 7)
        assert world.result(world.read(reader, 7)) == value_of(b"copy", [value_of(GOOD, [])])
        assert [writable for _, writable in world.workers[world.serving()].slabs.values()] == [
            False
        ]
    assert crash_at > 8


def test_a_lookup_pins_its_version_and_a_name_keeps_the_daemon(world):
    client, reader = world.client, world.join()
    world.answer(publish(world, client, "w", world.make(client, 8, b"old")))
    version = world.result(world.request(reader, wire.Lookup, "w", None, 7))
    world.answer(publish(world, client, "w", world.make(client, 8, b"new")))
    world.happen(events.ClientLeft(client))
    assert world.result(world.read(reader, 7)) == value_of(b"copy", [value_of(b"old", [])])
    assert world.result(world.call(reader, GOOD, 7)) == "TypeError"
    world.batch(reader, 7)
    assert world.result(world.request(reader, wire.Lookup, "w", version, 8)) == "ArrayLost"
    world.happen(events.ClientLeft(reader))
    world.settle(2000)
    assert not world.exited and len(world.state.slabs) == 1
    last = world.join()
    assert world.result(world.request(last, wire.Unpublish, "w")) == b""
    assert world.result(world.request(last, wire.Lookup, "w", None, 1)) == "KeyError"
    assert_nothing_is_held(world)


@pytest.mark.parametrize("seed", range(5))
def test_the_heap_hands_out_no_byte_twice_and_gets_all_back(seed):
    rng, heap, held, sizes = random.Random(seed), Heap(), [], {}
    for _ in range(3000):
        if held and rng.random() < 0.48:
            heap.give_back(held.pop(rng.randrange(len(held))))
            continue
        size = int(2 ** rng.uniform(0, 29))
        if (place := heap.take(size)) is None:
            sizes[len(sizes)] = max(-(-size // MIB) * MIB, 8 * MIB)
            heap.add(len(sizes) - 1, sizes[len(sizes) - 1])
            place = heap.take(size)
        slab, at, length = place
        assert length >= size and at % 256 == 0 and at + length <= sizes[slab]
        assert sizes[slab] <= max(LARGEST_DIVIDED, 2 * length)
        assert not any(s == slab and a < at + length and at < a + n for s, a, n in held)
        held.append(place)
    for place in held:
        heap.give_back(place)
    assert sorted(heap.empty_slabs()) == sorted(sizes)
