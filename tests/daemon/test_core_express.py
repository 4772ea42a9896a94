"""When the broker lets an express lane open, and whom it blames while one is."""

import random

import pytest

from cudaward_daemon.core import events
from cudaward_daemon.core.status import status
from cudaward_proto import messages as wire
from tests.daemon.world import CRASHED, ENDLESS, GOOD, MIB, POISON, World


@pytest.fixture
def world():
    return World()


def opens(world, client):
    world.happen(events.ExpressAsked(client))
    worker = world.workers[world.worker_of(client)]
    is_open = any(type(message) is wire.OpenExpress for message in worker.inbox)
    world.settle(0.001)
    return is_open


def test_a_lane_is_refused_where_only_the_broker_could_keep_a_rule(world):
    assert not opens(world, world.join(timeout=5.0))
    assert not opens(world, world.join(memory_limit=MIB - 1))
    nearly_full = world.join(memory_limit=4 * MIB)
    world.make(nearly_full, 3 * MIB + 256)
    world.settle(1)
    assert not opens(world, nearly_full)
    assert opens(world, world.join())
    world.happen(events.ExpressAsked(world.connect("gpu")))  # not yet welcome
    world.happen(events.ExpressAsked(10**6))


def test_lanes_stay_open_beside_waiting_calls_and_close_for_any_other_work(world):
    runner, other = world.join(), world.join()
    worker = world.workers[world.serving()]
    assert opens(world, runner)
    world.result(world.submit(other))
    assert worker.lanes == {runner}
    for work in (
        lambda: world.make(other, 8),
        lambda: [world.submit(other) for _ in range(2)],
        lambda: world.submit(world.join(timeout=5.0)),
    ):
        work()
        world.settle(0.001)
        assert not worker.lanes and not opens(world, runner)
        world.settle(0.02)
        assert opens(world, runner)


def test_no_lane_opens_beside_a_long_task(world):
    runner = world.join()
    world.make(world.join(), 8, ENDLESS)
    world.settle(5)
    assert not opens(world, runner)


def test_a_client_that_moves_leaves_no_lane_to_the_shared_worker(world):
    client = world.join()
    assert opens(world, client)
    world.result(world.call(client))
    assert not world.workers[world.serving()].lanes


@pytest.mark.parametrize("fate", ["hangs", "crashes"])
def test_a_lanes_product_that_fails_its_worker_fails_no_task_behind_it(world, fate):
    runner, hurried, caller = world.join(), world.join(timeout=0.1), world.join()
    assert opens(world, runner)
    first = world.serving()
    world.workers[first].is_stuck = True
    jobs = [world.submit(caller), world.submit(hurried)]
    if fate == "crashes":
        world.end(first, CRASHED)
    assert [world.result(job) for job in jobs] == [b"", b""]
    assert world.serving() != first and world.worker_of(caller) == world.serving()


def test_own_code_behind_a_lane_that_crashes_has_not_begun_and_runs_once(world):
    client = world.join()
    world.result(world.call(client))
    world.settle(1)
    assert opens(world, client)
    job = world.call(client)
    world.end(world.worker_of(client), CRASHED)
    assert world.result(job) == b"" and world.runs.count(job) == 1


def test_a_slow_private_worker_is_left_alone(world):
    client = world.join()
    world.result(world.call(client))
    world.settle(1)
    assert opens(world, client)
    worker = world.workers[world.worker_of(client)]
    worker.is_stuck, job = True, world.submit(client)
    world.settle(60)
    worker.is_stuck = False
    assert world.result(job) == b"" and world.worker_of(client) == worker.number


def test_a_cancelled_task_that_has_not_begun_costs_no_worker(world):
    client = world.join()
    assert opens(world, world.join())
    worker = world.workers[world.serving()]
    worker.is_stuck = True
    world.happen(events.JobCancelled(client, job := world.submit(client)))
    world.settle(5)
    worker.is_stuck = False
    assert world.result(job) == "Cancelled" and world.serving() == worker.number


def test_a_job_that_kills_its_worker_is_still_blamed_while_others_keep_asking_for_lanes(world):
    runner, culprit = world.join(), world.join()
    assert opens(world, runner)
    job = world.submit(culprit, POISON)

    def is_answered():
        world.happen(events.ExpressAsked(runner))
        return job in world.answers

    world.run_until(is_answered, tick=0.02)
    assert world.outcome(job) == "WorkerCrashed" and world.runs.count(job) == 2


def test_a_timeout_counts_from_when_the_lanes_have_closed(world):
    world.takes[GOOD] = 0.08
    assert opens(world, world.join())
    worker = world.workers[world.serving()]
    worker.is_stuck = True
    job = world.submit(world.join(timeout=0.1))
    world.settle(1)
    worker.is_stuck = False
    world.run_until(lambda: job in world.answers, tick=0.01)
    assert world.outcome(job) == "Done" and world.serving() == worker.number


def test_what_a_lane_carried_is_shown_and_is_not_held_against_its_client(world):
    client = world.join()
    world.happen(events.WorkerSaid(world.serving(), wire.ExpressUsed(client, 7, 30.0)))
    shown = status(world.state)
    assert (shown["clients"][0]["jobs"], shown["clients"][0]["busy"]) == (7, 30.0)
    assert shown["devices"][0]["busy"] == 30.0 and world.state.clients[client].turn == 0


@pytest.mark.parametrize("seed", range(40))
def test_in_any_history_only_a_guilty_job_fails(seed):
    rng, world, jobs = random.Random(seed), World(), {}
    clients = [world.join(timeout=timeout) for timeout in (None, None, None, 50.0)]
    for _ in range(300):
        client, dice = rng.choice(clients), rng.random()
        worker = rng.choice(list(world.workers.values()) or [None])
        if dice < 0.2:
            world.happen(events.ExpressAsked(client))
        elif dice < 0.27:
            kind = rng.choices([GOOD, POISON], [10, 1])[0]
            jobs[world.submit(client, kind)] = "Done" if kind == GOOD else "WorkerCrashed"
        elif dice < 0.28:
            jobs[world.call(client)] = "Done"
        elif dice < 0.45 or not worker:
            world.wait(0.02)
        elif dice < 0.5 and worker.lanes:
            worker.is_stuck = not worker.is_private and rng.random() < 0.5
            worker.doom = None if worker.is_stuck else CRASHED
        else:
            worker.step()
    world.settle(500)
    assert {job: world.outcome(job) for job in jobs} == jobs
