"""A result is an ordinary array, whatever memory it lies in."""

import os
import pickle
import signal

import numpy as np
import psutil
import pytest

import cudaward
from cudaward._connection.pool import MAX_LENT
from tests.machine import eventually, freeze, is_gone, segments_mapped, segments_open
from tests.products import assert_product, pair, random


@pytest.mark.parametrize("size", [3, 150])
def test_it_is_a_writable_ndarray(gpu, size):
    result = gpu.matmul(*pair(size))
    flags = result.flags
    assert type(result) is np.ndarray
    assert flags.writeable and flags.aligned and flags.c_contiguous
    result[0] = 7
    assert (pickle.loads(pickle.dumps(result)) == result).all() and (result[0] == 7).all()


def test_it_survives_later_jobs_close_and_the_daemons_death(machine):
    first, second = machine.connect(), machine.connect()
    held = [client.matmul(*pair(150, seed)) for seed, client in enumerate((first, second))]
    for seed in range(2, 8):
        first.matmul(*pair(150, seed))
    first.close()
    daemon = machine.status()["pid"]
    freeze(daemon)  # a spare that it has only just forked holds its sockets too
    family = [daemon, *(child.pid for child in psutil.Process(daemon).children())]
    os.kill(daemon, signal.SIGKILL)
    eventually(lambda: all(map(is_gone, family)))
    for seed in range(2, 8):
        second.matmul(*pair(150, seed))
    for seed, result in enumerate(held):
        assert_product(result, *pair(150, seed))


@pytest.mark.parametrize(
    "view", [lambda x: x[1:].T, memoryview, np.from_dlpack, np.ctypeslib.as_ctypes]
)
def test_a_view_alone_keeps_it(gpu, view):
    kept = view(gpu.matmul(*pair(150)))
    before = np.array(kept)
    for seed in range(1, 4):
        gpu.matmul(*pair(150, seed))
    assert (np.array(kept) == before).all()


def test_parent_and_forked_child_each_have_their_own(machine):
    machine.script("""
        ones = np.ones((200, 200), "float32")
        mine, childs, dropped = (cudaward.matmul(ones, ones) for _ in range(3))
        ready, go = os.pipe()
        if os.fork() == 0:
            childs[:] = -1
            os.read(ready, 1)
            os._exit(0 if (mine == 200).all() and (dropped == 200).all() else 1)
        mine[:] = -2
        del dropped
        for _ in range(5):
            assert (cudaward.matmul(ones, 2 * ones) == 400).all()
        os.write(go, b"x")
        assert os.wait()[1] == 0
        assert (childs == 200).all() and (mine == -2).all()
    """)


def test_holding_thousands_costs_no_descriptor_or_mapping_each(machine):
    client = machine.connect()
    a, b = np.ones((100, 1), "float32"), np.ones((1, 100), "float32")
    held = [client.matmul(a * n, b) for n in range(2000)]
    assert all((result == n).all() for n, result in enumerate(held))
    assert segments_open(machine.status()["pid"]) <= MAX_LENT + 2
    assert segments_mapped(machine.worker()) <= MAX_LENT + 2
    assert psutil.Process().num_fds() < 200 and segments_mapped(os.getpid()) < 200


def test_segments_are_reused(machine):
    client = machine.connect()
    for seed in range(30):
        client.matmul(*pair(150 + seed % 3, seed))
    assert segments_mapped(machine.worker()) == 2


def test_ever_new_sizes_do_not_pile_up_segments(plain_machine):
    client = plain_machine.connect()
    for rows in np.geomspace(10, 40_000, 60).astype(int):
        client.matmul(np.ones((rows, 1)), np.ones((1, 500)))
    assert plain_machine.status()["clients"][0]["memory"] < 4 * 40_000 * 500 * 8


def test_an_idle_client_gives_its_segments_back(plain_machine):
    client = plain_machine.connect()
    held = client.matmul(*pair(150))
    client.matmul(*pair(300))
    worker = plain_machine.worker()
    eventually(lambda: segments_mapped(worker) == 1)
    assert_product(held, *pair(150))


@pytest.mark.parametrize("size", [3, 150])
def test_inputs_are_copied_before_submit_returns(machine, size):
    client = machine.connect()
    a, b = pair(size)
    with machine.frozen_worker():
        future = client.submit(cudaward.matmul, a, b)
        a[:] = b[:] = 0
    assert_product(future.result(), *pair(size))


def test_a_result_can_be_the_next_input(gpu):
    step = np.roll(np.eye(150, dtype="float32"), 1, axis=1)
    start = value = random((150, 150))
    for _ in range(10):
        value = gpu.matmul(value, step)
    assert (value == np.roll(start, 10, axis=1)).all()


def test_a_client_that_can_make_no_shared_memory_gets_the_daemons(machine):
    machine.connect()
    machine.script("""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # no memfd can grow
        rng = np.random.default_rng(0)
        a, b = rng.integers(9, size=(900_001, 3)) * 1.0, rng.integers(9, size=(3, 4)) * 1.0
        with cudaward.connect() as gpu:
            result = gpu.matmul(a, b)
            assert (result == a @ b).all() and result.flags.writeable and result.flags.aligned
            futures = [gpu.submit(cudaward.matmul, a[n:200_000], b) for n in range(4)]
            assert all((f.result() == a[n:200_000] @ b).all() for n, f in enumerate(futures))
    """)
