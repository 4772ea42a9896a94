"""The broker's rules, played out against imaginary workers on an imaginary clock."""

import itertools
import random

import pytest

from cudaward_daemon.core import events
from cudaward_proto import messages as wire
from cudaward_proto.ledger import COMMITTED
from tests.daemon.world import ENDLESS, GOOD, KILLED, POISON, REFUSED, World
from tests.sampling import some


@pytest.fixture
def world():
    world = World()
    world.client = world.join()
    world.settle()
    return world


@pytest.mark.parametrize("seed", some(range(60), 2))
def test_in_any_history_each_job_gets_the_one_answer_that_it_deserves(seed):
    rng, world = random.Random(seed), World()
    clients, jobs, kills, cancelled = [], {}, 0, set()
    for _ in range(400):
        welcomed = [each for each in clients if isinstance(world.told.get(each), wire.Welcome)]
        client, dice = rng.choice(welcomed or [None]), rng.random()
        if dice < 0.04 or not clients:
            device, path = rng.choice(["cpu", "gpu"]), rng.choice("ab")
            clients.append(world.connect(device, timeout=100.0, LD_LIBRARY_PATH=path))
        elif dice < 0.24 and client:
            kind = rng.choices([GOOD, POISON, ENDLESS], [20, 2, 1])[0]
            jobs[world.submit(client, kind, shared=rng.random() < 0.3)] = client, kind
        elif dice < 0.26 and jobs:
            cancelled.add(job := rng.choice(list(jobs)))
            world.cancel(job)
        elif dice < 0.28:
            world.leave(clients.pop(rng.randrange(len(clients))))
        elif dice < 0.30 and world.workers and kills < 4:
            kills += 1
            world.end(rng.choice(list(world.workers)), KILLED)
        elif dice < 0.40 and not any(worker.doom for worker in world.workers.values()):
            world.wait(rng.uniform(0, 0.5))
        elif world.workers:
            world.step_worker(rng.choice(list(world.workers.values())), rng.randint(1, 30))
    world.settle(2000 if clients else 500)

    deserved = {GOOD: "Done", POISON: "WorkerCrashed", ENDLESS: "JobTimeout"}
    for job, (client, kind) in jobs.items():
        if client in clients:
            assert world.outcome(job) in (deserved[kind], "Cancelled" if job in cancelled else None)
    assert all(isinstance(world.told[client], wire.Welcome) for client in clients)
    for client in clients:
        world.leave(client)
    world.settle(1)
    assert not any(w.is_private or (w.device and w.device.segments) for w in world.workers.values())
    assert len(world.workers) <= 2 * len(world.state.devices)  # a worker and a spare each
    world.settle(610)
    assert world.exited and not world.workers


def test_a_cancel_that_overtakes_its_job_still_stops_it(world):
    world.happen(events.ClientSaid(world.client, wire.Cancel(0)))
    job = world.submit(world.client, ENDLESS)
    assert world.result(job) == "Cancelled" and not world.runs


def test_a_client_that_arrives_during_a_stop_is_not_welcomed(world):
    world.submit(world.client, ENDLESS)
    world.happen(events.StopAsked())
    late = world.connect()
    world.settle()
    assert world.exited and late not in world.told


def test_the_fifth_kill_in_a_row_fails_the_first_clients_work_and_says_why(world):
    other = world.join()
    first, second = world.submit(world.client), world.submit(other)
    for _ in range(5):
        assert first not in world.answers
        world.end(world.serving(), KILLED)
        world.wait(3)
    assert "killed from outside 5 times in a row" in world.answers[first].message
    world.settle()
    assert world.outcome(second) == "Done" and world.runs == [second]
    assert world.result(world.submit(world.client)) == b""


def test_kills_of_an_idle_worker_count_against_no_job(world):
    for _ in range(8):
        world.end(world.serving(), KILLED)
        world.settle(3)
    job = world.submit(world.client)
    world.end(world.serving(), KILLED)
    world.settle()
    assert world.outcome(job) == "Done"


def test_a_crash_loop_backs_off_until_a_job_finishes(world):
    del world.started_at[:]
    for _ in range(5):
        world.submit(world.client, POISON)
    began = world.now
    world.settle(20)
    pauses = [b - a for a, b in itertools.pairwise([began, *world.started_at])]
    assert pauses == pytest.approx([0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 2, 2, 2], abs=1e-3)
    world.submit(world.client)
    world.settle(1)
    world.end(world.serving(), KILLED)
    assert world.state.wake_at == world.now


def test_a_worker_that_cannot_be_reaped_fails_its_job_and_is_replaced(world):
    client = world.join(timeout=1.0)
    stuck, queued = world.submit(client, ENDLESS, shared=True), world.submit(client, shared=True)
    world.workers[worker := world.serving()].is_unkillable = True
    assert world.result(stuck) == "WorkerCrashed" and "stuck" in world.answers[stuck].message
    world.answer(queued)
    assert world.outcome(queued) == "Done" and world.serving() != worker


@pytest.mark.parametrize(("timeout", "outcome"), [(None, b""), (2.0, "JobTimeout")])
def test_a_stopped_worker_is_not_waited_for_without_end(world, timeout, outcome):
    client = world.join(timeout=timeout)
    world.workers[world.serving()].is_stopped = True
    began = world.now
    assert world.result(world.submit(client)) == outcome
    assert (timeout or 10) <= world.now - began < (timeout or 10) + 1


def test_a_client_that_reads_no_answers_loses_none_and_delays_nobody(world):
    other, world.checks = world.join(), False
    world.clients[world.client].reads_answers = False
    refused = world.make(world.client, 8, REFUSED)
    jobs = [world.read(world.client, refused) for _ in range(8000)]
    world.settle(30)
    assert world.word(world.client, COMMITTED) < 8000
    assert world.result(world.submit(other)) == b""
    world.clients[world.client].reads_answers = True
    world.answer(jobs[-1])
    assert {world.outcome(job) for job in jobs} == {"RemoteError"}
    assert not world.state.devices["cpu"].restarts


def test_a_first_load_that_is_killed_is_tried_five_times():
    world = World()
    client = world.connect("gpu")
    for _ in range(5):
        assert client not in world.told
        world.end(*world.workers, KILLED)
    assert world.told[client].error == "LoadError" and not world.workers


def test_a_stop_waits_for_jobs_but_not_for_ever(world):
    world.join()  # a lone client's two jobs would share a slice
    done, endless = (world.submit(world.client, kind, shared=True) for kind in (GOOD, ENDLESS))
    world.happen(events.StopAsked())
    world.settle(4)
    assert world.outcome(done) == "Done" and not world.exited and endless not in world.answers
    world.settle(2)
    assert world.outcome(endless) == "DaemonUnavailable"
    assert world.exited and not world.workers
