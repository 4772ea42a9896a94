"""Resident arrays in the broker's core: their values through crashes, and their memory."""

import itertools
import random
from math import inf

import pytest

from cudaward_daemon.worker.core.heap import LARGEST_DIVIDED, Heap
from cudaward_proto.ledger import FRONT_SIZE, JOURNAL_HEAD, MEMORY
from tests.daemon.world import (
    CRASHED,
    ENDLESS,
    GOOD,
    KEEP,
    KILLED,
    MIB,
    POISON,
    REFUSED,
    World,
    step,
    value_of,
)
from tests.sampling import some

SIZES = (8, 300, 300, 4096, MIB // 2, 3 * MIB)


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
            operation = bad if bad and rng.random() < 0.15 else str(block)
            errors = [values[each] for each in inputs if isinstance(values[each], str)]
            errors += {REFUSED: ["RemoteError"], POISON: ["WorkerCrashed"]}.get(operation, [])
            values[block] = errors[0] if errors else value_of(operation, map(values.get, inputs))
            entries.append(step(operation, block, size, *inputs))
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
    assert not any(world.word(n, MEMORY) or each.jobs for n, each in world.clients.items())
    assert not world.kept and not any(each.slab_bytes for each in world.state.devices.values())
    assert not any(worker.device and worker.device.mapped for worker in world.workers.values())


@pytest.mark.parametrize("seed", some(range(4), 2))
def test_a_crash_at_any_step_of_a_program_changes_no_value(seed):
    for crash_at in itertools.count():
        rng, world = random.Random(seed), World()
        device = ("cpu", "gpu")[seed % 2]
        clients = [world.join(device), world.join(device, memory_limit=40 * MIB)]
        world.checks = crash_at % 8 == seed % 8
        deserved = {}
        for client in clients:
            deserved |= send_program(world, client, rng, 18)
        worker = world.workers[world.worker_of(clients[0])]
        if not world.step_worker(worker, crash_at):
            break
        world.end(worker.number, (KILLED, CRASHED)[crash_at % 2])
        assert {job: world.result(job) for job in deserved} == deserved, crash_at
        assert_nothing_is_held(world)
    assert crash_at > 40


@pytest.mark.parametrize("seed", some(range(40), 2))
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
            world.leave(leaver)
        elif rng.random() < 0.02 and kills < 4 and world.workers:
            kills += 1
            world.end(rng.choice(list(world.workers)), KILLED)
        elif not world.workers or not world.step_worker(
            rng.choice(list(world.workers.values())), 5
        ):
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
    first, second = (world.synchronize(client) for _ in range(2))
    assert (world.result(first), world.result(second)) == ("RemoteError", b"")
    assert "Later" not in world.answers[first].message


def test_a_loop_that_rebinds_needs_little_more_than_its_array(world):
    def peak(client):
        entries = [step(GOOD, 0, 100 * MIB)]
        for n in range(50):
            entries += [step(GOOD, n + 1, 100 * MIB, n), n]
        world.batch(client, *entries)
        job, held = world.read(client, 50), [0]
        world.run_until(lambda: held.append(world.slab_bytes(client)) or job in world.answers)
        assert world.outcome(job) == "Done"
        return max(held)

    assert peak(world.client) <= 550 * MIB
    assert peak(world.join(memory_limit=200 * MIB)) == 200 * MIB


def send_chain(world, client, size, operations):
    """Each step reads the one before, which is then freed. Gives the last block and its value."""
    entries, value = [step(GOOD, 0, size)], value_of(GOOD, [])
    for n, operation in enumerate(operations):
        entries += [step(operation, n + 1, size, n), n]
        value = value_of(operation, [value])
    world.batch(client, *entries)
    return len(operations), value


@pytest.mark.parametrize(("clients", "fewest", "most"), [(1, 3, 20), (2, 21, 60)])
def test_a_large_gpu_waits_once_for_many_large_steps_in_little_memory(clients, fewest, most):
    world = World(memory=80 << 30)
    client, *_ = (world.join("gpu") for _ in range(clients))
    block, value = send_chain(world, client, 256 * MIB, [GOOD] * 200)
    assert world.result(world.read(client, block)) == value
    assert fewest <= world.waits <= most and world.slab_bytes(client) <= 7 * 256 * MIB


@pytest.mark.parametrize("outcome", [KILLED, CRASHED])
def test_a_crash_at_any_step_of_a_chain_that_reuses_its_places_changes_no_value(outcome):
    for crash_at in range(0, 140, 3):
        world = World()
        client = world.join()
        block, value = send_chain(world, client, 100_000, [str(n) for n in range(30)])
        job = world.read(client, block)
        assert world.step_worker(world.workers[world.serving()], crash_at)
        world.end(world.serving(), outcome)
        assert world.result(job) == value
        world.batch(client, block)
        assert_nothing_is_held(world)


def test_no_later_step_gets_a_place_that_a_stuck_worker_could_write(world):
    client = world.join(timeout=1.0)
    earlier, stuck = world.make(client, 8), world.workers[world.serving()]
    world.settle(1)
    stuck.is_unkillable = True
    world.batch(client, step(ENDLESS, -1, 8))
    assert world.result(world.read(client, -1)) == "WorkerCrashed"
    later = world.make(client, 8, "later", earlier)
    world.answer(world.synchronize(client))
    for contents, _ in stuck.device.mapped.values():
        contents.update({place: b"scribble" for place in contents if place[0]})
    assert world.result(world.read(client, later)) == value_of("later", [value_of(GOOD, [])])
    world.batch(client, earlier, later, -1)
    del world.workers[stuck.number]
    assert_nothing_is_held(world)


@pytest.mark.parametrize("damage", ["a byte", "the head"])
def test_a_damaged_ledger_raises_array_lost_and_harms_nobody_else(world, damage):
    client, other = world.client, world.join()
    mine, theirs = world.make(client, 8), world.make(other, 8)
    world.settle(1)
    own = world.clients[client]
    if damage == "the head":
        own.ledger.words[JOURNAL_HEAD] = 0
    else:
        own.memory[(FRONT_SIZE + len(own.memory)) // 2 + 12] ^= 1
    world.end(world.serving(), KILLED)
    assert world.result(world.read(client, mine)) == "ArrayLost"
    assert world.result(world.read(other, theirs)) == value_of(GOOD, [])


def test_a_long_history_fits_the_journal_and_survives_a_kill(world):
    client, world.checks = world.client, False
    kept, failed = world.make(client, 8, "first"), world.make(client, 8, REFUSED)
    for n in range(12):
        blocks = range(1000 * n + 1000, 1000 * n + 2000)
        world.batch(client, *(step(GOOD, each, 8) for each in blocks))
        world.answer(world.read(client, blocks[-1]))
        world.batch(client, *blocks)
    world.end(world.serving(), KILLED)
    assert world.result(world.read(client, kept)) == value_of("first", [])
    assert world.result(world.synchronize(client)) == "RemoteError"
    assert world.result(world.read(client, failed)) == "RemoteError"
    assert world.word(client, MEMORY) == 8


def test_a_block_that_own_code_keeps_is_counted_until_dropped_and_lost_in_its_crash(world):
    client = world.join(memory_limit=3 * MIB)
    kept = world.make(client, 2 * MIB)
    world.call(client, KEEP, kept)
    world.batch(client, kept)
    refusal = world.answer(world.read(client, world.make(client, 2 * MIB)))
    assert "2.0 MiB only because its own code holds them" in refusal.message
    world.held_by_own_code.clear()
    kept, apart = world.make(client, 2 * MIB), world.make(client, 8)
    world.call(client, KEEP, kept)
    assert world.result(world.call(client, POISON)) == "WorkerCrashed"
    assert [world.result(world.read(client, b)) for b in (kept, apart)] == [
        "ArrayLost",
        value_of(GOOD, []),
    ]


def test_a_kill_at_any_step_of_own_code_runs_it_at_most_once_and_tells_the_truth():
    outcomes = set()
    for crash_at in itertools.count():
        world = World()
        client = world.join()
        block = world.make(client, 8)
        world.answer(world.call(client))
        job, worker = world.call(client, "own", block), world.workers[world.worker_of(client)]
        if not world.step_worker(worker, crash_at):
            break
        world.end(worker.number, KILLED)
        outcomes.add(outcome := (world.result(job), world.result(world.read(client, block))))
        assert world.runs.count(job) == 1 or (outcome[0] and job not in world.runs)
    assert outcomes == {
        (b"", value_of("own", [value_of(GOOD, [])])),
        ("WorkerCrashed", "ArrayLost"),
    }


def test_a_request_waits_for_another_clients_frees_and_takes_its_empty_slabs(world):
    other = world.join()
    big = world.make(world.client, 600 * MIB)
    world.make(world.client, 8)
    world.result(world.read(world.client, big))
    world.batch(world.client, step(GOOD, 0, 8, big), big)
    assert isinstance(world.result(world.read(other, world.make(other, 600 * MIB))), bytes)


def test_a_request_does_not_wait_for_the_empty_slabs_of_a_worker_that_has_died(world):
    other = world.join()
    assert world.result(world.call(other)) == b""
    world.make(other, 600 * MIB)
    world.settle(1)
    (worker := world.workers[world.worker_of(other)]).is_stopped = True
    job = world.read(world.client, world.make(world.client, 600 * MIB))
    world.run_until(lambda: world.state.workers[worker.number].pings)
    world.end(worker.number, KILLED)
    died_at = world.now
    assert world.result(job) == "OutOfMemory" and world.now - died_at < 1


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
    written, read = world.make(client, 8, "a"), world.make(client, 8, "b")
    before = world.make(client, 8, GOOD, written)
    doomed = world.call(client, kind, written)
    after, spared = world.make(client, 8, GOOD, written), world.make(client, 8, GOOD, read)
    assert world.result(doomed) == {POISON: "WorkerCrashed", ENDLESS: "JobTimeout"}[kind]
    results = [world.result(world.read(client, b)) for b in (written, after, before, spared)]
    inputs = [[value_of(operation, [])] for operation in ("a", "b")]
    assert results == ["ArrayLost", "ArrayLost", *(value_of(GOOD, each) for each in inputs)]
    assert world.runs.count(doomed) == 1 and world.serving() == shared
    assert not world.workers[shared].device.mapped
    assert world.result(world.call(client)) == b""


def test_what_cancelled_code_half_wrote_is_lost_though_the_next_worker_dies_too():
    for crash_at in itertools.count():
        world = World()
        client = world.join()
        job = world.call(client, ENDLESS, block := world.make(client, 8))
        world.run_until(lambda: job in world.runs)  # noqa: B023
        own, first = world.clients[client], str(world.worker_of(client))
        world.cancel(job)
        world.run_until(lambda: own.notice.address not in (None, first))  # noqa: B023
        if not world.step_worker(world.workers[world.worker_of(client)], crash_at):
            break
        world.end(world.worker_of(client), KILLED)
        assert world.result(world.read(client, block)) == "ArrayLost"
    assert crash_at > 8


def test_what_crashed_code_half_wrote_is_lost_though_the_next_workers_cannot_load(world):
    client = world.client
    written, other = world.make(client, 8), world.make(client, 8)
    world.answer(world.call(client))
    world.batch(client, other)
    job, first = world.call(client, POISON, written), world.worker_of(client)
    world.run_until(lambda: first not in world.workers)
    while job not in world.answers:
        world.run_until(lambda: world.worker_of(client))
        world.end(world.worker_of(client), CRASHED)
        world.wait(0)
    assert world.result(world.read(client, written)) == "ArrayLost"


def test_own_code_killed_from_outside_is_not_run_again(world):
    job = world.call(world.client, ENDLESS)
    world.run_until(lambda: job in world.runs)
    world.end(world.worker_of(world.client), KILLED)
    assert world.result(job) == "WorkerCrashed" and world.runs.count(job) == 1


@pytest.mark.parametrize("cost", [8, 100 * MIB])
def test_a_timeout_fails_only_the_step_that_outran_it(world, cost):
    client = world.join(timeout=1.0)
    world.make(client, 8)
    world.batch(client, step(GOOD, 101, 8), step(ENDLESS, 102, cost), step(GOOD, 103, 8))
    results = [world.result(world.read(client, block)) for block in (101, 102, 103)]
    assert results == [value_of(GOOD, []), "JobTimeout", value_of(GOOD, [])]


def test_a_search_for_memory_that_was_called_off_does_not_mislead_the_next(world):
    client = world.client
    world.make(client, 8)
    world.settle(1)
    world.largest_slab = 4 * MIB
    world.batch(client, step(REFUSED, 101, 8), step(GOOD, 102, 50 * MIB, 101))
    assert world.result(world.read(client, 102)) == "RemoteError"
    assert world.state.clients[client].shortage is None


def test_without_export_cancelling_a_job_loses_no_array():
    world = World(exports=False)
    client, world.takes["slow"] = world.join(), 5
    kept, job = world.make(client, 8), world.submit(client, "slow")
    world.run_until(lambda: job in world.runs)
    world.cancel(job)
    assert world.result(world.read(client, kept)) == value_of(GOOD, [])


def test_what_follows_a_publication_does_not_overtake_it(world):
    client, source = world.client, world.make(world.client, 8)
    world.publish(client, "w", source, 101)
    world.batch(client, 101, source)
    assert world.result(world.unpublish(client, "w")) == b""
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
    assert world.result(world.publish(client, "w", fresh)) == "RemoteError"


def test_a_crash_at_any_step_of_publishing_changes_nothing():
    for crash_at in itertools.count():
        world = World()
        client, reader = world.join(), world.join()
        job = world.publish(client, "w", world.make(client, 8))
        worker = world.workers[world.serving()]
        if not world.step_worker(worker, crash_at):
            break
        world.end(worker.number, KILLED)
        world.answer(job)
        world.leave(client)
        world.lookup(reader, "w", None, 7)
        assert world.result(world.read(reader, 7)) == value_of("copy", [value_of(GOOD, [])])
        assert [
            writable for _, writable in world.workers[world.serving()].device.mapped.values()
        ] == [False]
    assert crash_at > 8


@pytest.mark.parametrize("delay", [0, 10])
def test_a_publication_that_loses_its_name_before_its_replay_is_not_made_again(world, delay):
    client, other = world.client, world.join()
    world.answer(world.call(other))  # so that it is served while the first is not
    job = world.publish(client, "w", source := world.make(client, 8), 7)
    world.run_until(lambda: world.state.devices["cpu"].names)
    world.end(world.serving(), KILLED)
    stopped = world.clients[client]
    stopped.step, stopped.stalled = lambda: False, (-1, inf)
    world.settle(delay)
    assert world.result(world.unpublish(other, "w")) == b""
    world.settle()
    del stopped.step
    world.answer(job)
    assert world.result(world.read(client, 7)) == value_of("copy", [value_of(GOOD, [])])
    assert world.result(world.lookup(other, "w", None, 1)) == "KeyError"
    world.batch(client, 7, source)
    assert_nothing_is_held(world)


def test_a_lookup_pins_its_version_and_a_name_keeps_the_daemon(world):
    client, reader = world.client, world.join()
    world.answer(world.publish(client, "w", world.make(client, 8, "old")))
    version = world.result(world.lookup(reader, "w", None, 7))
    world.answer(world.publish(client, "w", world.make(client, 8, "new")))
    world.leave(client)
    assert world.result(world.read(reader, 7)) == value_of("copy", [value_of("old", [])])
    assert world.result(world.call(reader, GOOD, 7)) == b""  # and it cannot write there
    world.batch(reader, 7)
    assert world.result(world.lookup(reader, "w", version, 8)) == "ArrayLost"
    world.leave(reader)
    world.settle(2000)
    assert not world.exited and len(world.kept) == 1
    last = world.join()
    assert world.result(world.unpublish(last, "w")) == b""
    assert world.result(world.lookup(last, "w", None, 1)) == "KeyError"
    assert_nothing_is_held(world)


@pytest.mark.parametrize("seed", range(5))
def test_the_heap_hands_out_no_byte_twice_and_gets_all_back(seed):
    rng, heap, held, sizes = random.Random(seed), Heap(), [], {}
    for _ in range(3000):
        if held and rng.random() < 0.48:
            heap.give_back(held.pop(rng.randrange(len(held))))
            continue
        size = int(2 ** rng.uniform(-1, 29))
        if (place := heap.take(size)) is None:
            sizes[len(sizes)] = max(-(-size // MIB) * MIB, 8 * MIB)
            heap.add(len(sizes) - 1, sizes[len(sizes) - 1])
            place = heap.take(size)
        slab, at, length = place
        assert length == size and at % 256 == 0 and at + length <= sizes[slab]
        assert sizes[slab] <= max(LARGEST_DIVIDED, 2 * length + MIB)
        assert not any(s == slab and a < at + length and at < a + n for s, a, n in held)
        held.append(place)
    for place in held:
        heap.give_back(place)
    assert sorted(heap.empty_slabs()) == sorted(sizes)
