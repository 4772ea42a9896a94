"""Runs of quick products, which go straight to the worker."""

import os
import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import msgpack
import numpy as np
import psutil
import pytest

import cudaward
from tests.daemon.raw import RawClient, framed, matmul, memfd
from tests.machine import PATIENCE, eventually, freeze
from tests.products import DTYPES, assert_product, pair


def get_going(client, size=3):
    def has_a_lane():
        client.matmul(*pair(size))
        lane = client._session.express._lane
        return lane and lane.answers > 2

    eventually(has_a_lane, "an express lane")


@contextmanager
def without_the_broker(machine):
    broker = machine.status()["pid"]
    freeze(broker)
    try:
        yield
    finally:
        os.kill(broker, signal.SIGCONT)


@pytest.mark.parametrize("size", [3, 100])
def test_a_run_of_products_needs_no_broker_and_is_counted(machine, size):
    client = machine.connect()
    get_going(client, size)
    time.sleep(0.2)
    before = machine.status()["clients"][0]["jobs"]
    with without_the_broker(machine):
        for seed in range(20):
            assert_product(client.matmul(*pair(size, seed)), *pair(size, seed))
    eventually(lambda: machine.status()["clients"][0]["jobs"] == before + 20)


def test_results_that_are_kept_stay_whole_in_every_dtype(machine):
    client = machine.connect()
    get_going(client)
    pairs = [pair(100, seed) for seed in range(20)] + [pair(4, 0, dtype) for dtype in DTYPES[:7]]
    pairs.append((np.ones((3, 0)), np.ones((0, 2))))
    for product, operands in zip([client.matmul(*each) for each in pairs], pairs, strict=True):
        assert_product(product, *operands)


@pytest.mark.parametrize("size", [3, 100])
def test_a_product_left_in_a_stopped_workers_lane_is_sent_again_and_harms_no_other(
    plain_machine, size
):
    client = plain_machine.connect()
    get_going(client, size)
    with ThreadPoolExecutor(1) as thread, plain_machine.frozen_worker():
        future = thread.submit(client.matmul, *pair(size, 1))
        plain_machine.await_pending(1)
        os.kill(plain_machine.worker(), signal.SIGCONT)
    later = [client.matmul(*pair(size, seed)) for seed in range(2, 20)]
    for seed, product in enumerate([future.result(), *later], 1):
        assert_product(product, *pair(size, seed))


def test_close_waits_for_another_threads_product(plain_machine):
    client = plain_machine.connect()
    get_going(client)
    with ThreadPoolExecutor(2) as threads, plain_machine.frozen_worker() as worker:
        future = threads.submit(client.matmul, *pair(3, 1))
        eventually(client._session.express._lock.locked)
        closed = threads.submit(client.close)
        plain_machine.await_pending(1)
        os.kill(worker, signal.SIGCONT)
    assert_product(future.result(), *pair(3, 1))
    closed.result()


def test_after_ctrl_c_the_next_product_gets_its_own_answer(plain_machine):
    client = plain_machine.connect()
    get_going(client)
    with plain_machine.frozen_worker(), pytest.raises(KeyboardInterrupt):
        main = threading.main_thread().ident
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()
        client.matmul(*pair(3, 1))
    for seed in range(2, 12):
        assert_product(client.matmul(*pair(3, seed)), *pair(3, seed))


def test_no_answer_is_wrong_while_lanes_open_and_close_and_workers_die(machine):
    clients, is_over = [machine.connect() for _ in range(3)], threading.Event()

    def run(client, seed):
        rng = random.Random(seed)
        while not is_over.is_set():
            a = np.full((size := rng.choice((2, 3, 96)), size), rng.randrange(100), "f4")
            assert np.array_equal(client.matmul(a, a), a @ a)

    other, worker = machine.connect(), None
    with ThreadPoolExecutor(4) as threads:
        runs = [threads.submit(run, client, n) for n, client in enumerate([*clients, clients[0]])]
        try:
            for turn in range(8):
                eventually(lambda: any(each._session.express._lock.locked() for each in clients))
                time.sleep(0.05)
                if turn % 2:
                    assert other.asarray([turn]).get() == turn
                else:
                    os.kill(worker := machine.worker(other_than=worker), signal.SIGKILL)
        finally:
            is_over.set()
    for each in runs:
        each.result()


@pytest.mark.simulator
def test_a_crash_in_a_lane_is_retried_and_then_blamed_as_any_other(new_machine):
    machine = new_machine("simulator")
    client = machine.connect()
    get_going(client)
    machine.simulator.inject("sticky", function="cublasGemmEx")
    assert_product(client.matmul(*pair(3)), *pair(3))
    get_going(client)
    machine.simulator.inject("fail", function="cublasGemmEx", times=2)
    with pytest.raises(cudaward.RemoteError, match="cublasGemmEx"):
        client.matmul(*pair(3))
    assert machine.restarts() == 1
    machine.simulator.inject("segv", function="cublasGemmStridedBatchedEx", times=3)
    with pytest.raises(cudaward.WorkerCrashed, match="died again"):
        client.matmul(np.ones((2, 3, 4), "f4"), np.ones((2, 4, 5), "f4"))
    assert_product(client.matmul(*pair(3)), *pair(3))


def test_a_forked_child_takes_no_answer_and_no_lane_outlives_its_client(plain_machine):
    worker = psutil.Process(plain_machine.connect() and plain_machine.worker())
    before = worker.num_fds()
    plain_machine.script("""
        def run(value):
            a = np.full((2, 2), value)
            for _ in range(300):
                assert (cudaward.matmul(a, a) == 2 * value * value).all()
        run(1)
        child = os.fork()
        run(2 if child else 3)
        if not child:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)
    eventually(lambda: worker.num_fds() == before)


def test_a_lane_that_breaks_the_rules_is_closed_or_refused_and_harms_nobody(plain_machine):
    honest = plain_machine.connect()
    with closing(RawClient(plain_machine)) as raw:
        raw.say(["Share", 1], fd := memfd(4096))
        os.close(fd)
        assert raw.ask(raw.job(target=1))[0] == "Done"

        def outcome(data):
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    raw.say(["AskExpress"], theirs.fileno())
                ours.settimeout(PATIENCE)
                try:
                    ours.sendall(data)
                    answer = ours.recv(4096)
                except ConnectionError:
                    return None
                return msgpack.unpackb(answer[4:])[0] if answer else None

        assert outcome(framed(raw.job())) == "Done"
        for declined in (
            raw.job(target=2),
            raw.job(data=b"short"),
            raw.job(operation=b"junk"),
            raw.job(operation=matmul(1, 1, 1000), source=1, input_size=8256, output_size=8000),
            raw.job(operation=matmul(1000, 1, 1000), output_size=-1),
        ):
            assert outcome(framed(declined)) == "Failed"
        for broken in (
            framed(raw.job(operation=matmul(1000, 1, 1000), output_size=8_000_000)),
            framed(raw.job(use=[[], [], None, 0, True, False])),
            framed(raw.job()) * 2,
            framed(["Stop"]),
            framed(b"\xc1"),
            b"\xff" * 4,
        ):
            assert outcome(broken) is None
        with socket.socket(socket.AF_UNIX) as unconnected:
            a_sockets_name = os.open(plain_machine.paths.control_socket, os.O_PATH)
            for fd in (*os.pipe(), memfd(1), os.dup(unconnected.fileno()), a_sockets_name):
                raw.say(["AskExpress"], fd)
                os.close(fd)
        assert outcome(framed(raw.job())) == "Done"
    assert_product(honest.matmul(*pair(3)), *pair(3))
    assert plain_machine.restarts() == 0
