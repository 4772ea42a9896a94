"""Actors in the simulation: the real broker's core and the real scheduler, killed at every step."""

import itertools
import random
from math import inf

import pytest

from cudaward_daemon.core import events
from cudaward_daemon.worker.core.batches import ActorScheduler
from cudaward_daemon.worker.core.host import OwnResult
from cudaward_proto import actors
from cudaward_proto import messages as wire
from cudaward_proto.activity import Activity
from cudaward_proto.ledger import unpack_fault
from tests.daemon.world import ENDLESS, GOOD, KILLED, MIB, POISON, REFUSED, Client, Worker, World
from tests.sampling import some


class ActorWorker(Worker):
    """A call's payload is its job's number, and so is its result."""

    name = "Model"

    def max_size(self, method):
        return 4 if method == "batched" else 0

    def run(self, calls):
        jobs = [int.from_bytes(call.payload, "little") for call in calls]
        kinds = [self.world.kinds[job] for job in jobs]
        self.world.runs += jobs
        self.world.batches.append(jobs)
        for kind in kinds:
            self.device.run(kind, None, ())
        if REFUSED in kinds:
            return None if len(calls) > 1 else [OwnResult(wire.Failed("KeyError", ""))]
        return [OwnResult(bytes(call.payload)) for call in calls]

    def _obey(self, message, enclosure):
        if not isinstance(message, actors.BuildActor):
            return super()._obey(message, enclosure)
        page = Activity(self.page)
        page.words = self.scheduler._noted
        self.scheduler = ActorScheduler(self.device, self, page, self)
        self.world.builds += 1
        self.device.run(self.world.factory, None, ())
        return self.tell(actors.ActorBuilt(("batched", "plain")))


class ActorWorld(World):
    new_worker = ActorWorker

    def __init__(self, **options):
        super().__init__(**options)
        self.builds, self.batches, self.factory = 0, [], GOOD
        self.join()

    def arrive(self, own_timeout=None):
        number = next(self.numbers)
        client = self.clients[number] = Client(self, number)
        hello = wire.Hello("cpu", "", own_timeout, 30.0, None, {}, (), "python", True)
        self.happen(events.ClientArrived(number, number, client.session, hello, client.ledger))
        self.happen(events.SegmentMade(number, 1, MIB))
        return number

    def say_join(self, number, is_known=False, replace=False, **options):
        spec = actors.Spec(self.clients[number].session, "name", b"", "Model", False, 600.0, None)
        join = actors.Join(spec._replace(**options), is_known, replace, True, 1, 8)
        self.happen(events.ClientSaid(number, join))

    def ask(self, own_timeout=None, **options):
        self.say_join(number := self.arrive(own_timeout), **options)
        return number

    def handle(self, *args, **options):
        number = self.ask(*args, **options)
        self.run_until(lambda: self.clients[number].notice.address or self.why_lost(number))
        return number

    def invoke(self, client, kind=GOOD, method="batched"):
        self.kinds[job := next(self.numbers)] = kind
        data = job.to_bytes(8, "little")
        return self.request(client, actors.Invoke(method, True), job=job, data=data)

    def why_lost(self, client):
        lost = self.clients[client].notice.lost
        return lost and unpack_fault(lost).error

    def fate(self, job):
        """Its error's name, or Done if it has its own result."""
        client = self.places[job][0]
        self.run_until(lambda: job in self.answers or self.why_lost(client))
        if job not in self.answers:
            return self.why_lost(client)
        return "Done" if self.answers[job] == job.to_bytes(8, "little") else self.outcome(job)

    def actors_worker(self):
        return self.workers[self.state.actor_names["name"].slot.worker.id]


DESERVED = {GOOD: "Done", REFUSED: "KeyError", POISON: "WorkerCrashed", ENDLESS: "JobTimeout"}


@pytest.mark.parametrize("restart", [False, True])
def test_a_kill_at_any_step_misdelivers_nothing_and_repeats_only_what_it_may(restart):
    for kill_at in itertools.count():
        world = ActorWorld()
        handles = [world.handle(restart=restart) for _ in range(2)]
        kinds = (GOOD, "plain"), (GOOD, "batched"), (REFUSED if restart else GOOD, "batched")
        jobs = [world.invoke(handle, *kind) for kind in kinds for handle in handles]
        worker = world.actors_worker()
        if not world.step_worker(worker, kill_at):
            break
        world.end(worker.number, KILLED)
        fates = [world.fate(job) for job in jobs]
        if restart:
            assert fates == [DESERVED[world.kinds[job]] for job in jobs]
        else:
            assert len(world.runs) == len(set(world.runs)) and world.builds == 1
            for job, fate in zip(jobs, fates, strict=True):
                assert fate in ("Done", "WorkerCrashed") if job in world.runs else fate != "Done"
    assert kill_at > 40


@pytest.mark.parametrize("seed", some(range(25), 2))
def test_among_bad_calls_and_kills_each_call_gets_what_it_deserves(seed):
    rng, world, jobs, kills = random.Random(seed), ActorWorld(), [], 0
    leaver, *handles = (world.handle(restart=True, timeout=5.0, linger=1.0) for _ in range(4))
    for _ in range(30):
        kind = rng.choice([GOOD] * 12 + [REFUSED] * 2 + [POISON, ENDLESS])
        method = rng.choice(["batched", "batched", "plain"])
        jobs.append(world.invoke(rng.choice(handles), kind, method))
        world.invoke(leaver, rng.choice([GOOD, kind]))
    world.cancel(cancelled := jobs.pop(rng.randrange(len(jobs))))
    for turn in range(200):
        if turn == 8 * seed:
            world.leave(leaver)
        elif rng.random() < 0.02 and kills < 4 and world.workers:
            kills += 1
            world.end(rng.choice(list(world.workers)), KILLED)
        elif not world.workers or not world.step_worker(rng.choice([*world.workers.values()]), 9):
            world.wait(0.02)
    assert [world.fate(job) for job in jobs] == [DESERVED[world.kinds[job]] for job in jobs]
    assert cancelled not in world.runs
    for handle in handles:
        world.leave(handle)
    world.settle()
    assert not world.state.actors and not world.state.devices["cpu"].private


def test_a_flood_of_slow_calls_delays_a_light_caller_by_one():
    world = ActorWorld()
    world.takes["slow"] = 1.0
    flooder, light = world.handle(), world.handle()
    for _ in range(50):
        world.invoke(flooder, "slow", "plain")
    world.settle(3.5)
    began = world.now
    assert [world.fate(world.invoke(light, method="plain")) for _ in range(20)] == ["Done"] * 20
    assert world.now - began < 1.1


def test_rebuilding_backs_off_and_gives_up_until_the_next_call():
    world = ActorWorld()
    handle = world.handle(restart=True)
    world.factory = POISON
    assert world.fate(world.invoke(handle, POISON)) == "WorkerCrashed"
    world.settle(100)
    gaps = [later - earlier for earlier, later in itertools.pairwise(world.started_at[-3:])]
    assert world.builds == 4 and 0 < gaps[0] < gaps[1]
    world.factory = GOOD
    assert world.fate(world.invoke(handle)) == "Done"


def test_a_call_during_which_it_is_always_killed_fails_at_the_fifth_time():
    world = ActorWorld()
    job = world.invoke(world.handle(restart=True), ENDLESS)
    for count in range(1, 6):
        world.run_until(lambda count=count: len(world.runs) == count)
        world.end(world.actors_worker().number, KILLED)
    assert world.fate(job) == "WorkerCrashed" and len(world.runs) == 5


def test_a_stopped_worker_counts_against_the_timeout():
    world = ActorWorld()
    handle = world.handle(restart=True, timeout=1.0)
    world.actors_worker().is_stopped = True
    assert world.fate(world.invoke(handle)) == "Done" and world.builds == 2


def test_a_hung_factory_ends_with_its_last_waiter_and_a_name_keeps_the_daemon():
    world = ActorWorld()
    world.factory = ENDLESS
    waiter = world.ask()
    world.settle(1000)
    world.leave(waiter)
    world.factory = GOOD
    world.handle(linger=inf)
    for client in list(world.clients):
        world.leave(client)
    world.settle(10_000)
    assert world.builds == 2 and not world.exited


@pytest.mark.parametrize("ending", ["unpublished", "replaced"])
def test_one_that_was_built_again_for_a_late_handle_can_be_ended_for_good(ending, monkeypatch):
    monkeypatch.setattr("cudaward_daemon.core.actors._MOST_REMEMBERED", 2)
    world, own = ActorWorld(), {"id": b"known", "restart": True, "linger": 0.0}
    for options in (own, {"name": None}):
        world.leave(world.handle(**options))
        world.settle(1)
    assert not world.why_lost(world.handle(is_known=True, **own)) and world.builds == 3
    if ending == "unpublished":
        world.answer(world.unpublish(world.join(), "name"))
        world.leave(world.handle(name=None))
    else:
        world.leave(world.handle(replace=True, digest=b"other", linger=0.0))
    world.settle(1)
    assert world.why_lost(world.handle(is_known=True, **own)) == "ActorLost"


def test_with_no_room_for_a_context_it_is_refused_at_once():
    world = ActorWorld(memory=1024 * MIB)
    handles = [world.ask(name=str(number)) for number in range(31)]
    world.wait(0)
    assert list(map(world.why_lost, handles)) == [None] * 30 + ["OutOfMemory"]
