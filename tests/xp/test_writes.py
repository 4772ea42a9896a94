"""Writes in place: what they cost, what a failed one leaves, and that none is lost or repeated."""

import os
import signal
import threading
from unittest import mock

import numpy as np
import pytest

import cudaward
from cudaward import xp
from cudaward_kernels.cpu.device import CpuDevice
from cudaward_proto.messages import Failed, Refusal
from cudaward_proto.operations.indexing import Store
from cudaward_proto.operations.views import View
from tests.kernels.workbench import in_child
from tests.simulator import WITHOUT_MACHINE_CODE, Simulator
from tests.xp import replaying
from tests.xp.cases import assert_same
from tests.xp.random_programs import Program

MIB = 1 << 20


def recorded(machine, seeds, length):
    """Of programs that have agreed with NumPy: their entries, and the arrays at their ends."""
    runs = []
    for seed in seeds:
        program = Program(seed, length)
        with replaying.recording() as entries, machine.connect() as gpu:
            results = program.run(gpu)
        for got, expected in zip(results, program.expected, strict=True):
            np.testing.assert_array_equal(got, expected, "\n".join(program.lines), strict=True)
        assert bool(program.errors) == any("# bad" in line for line in program.lines)
        runs.append((entries, [each.tobytes("A") for each in results], program.errors))
    return runs


def replay_each(device, runs):
    replaying.prepare(device := getattr(device, "device", device))
    for seed, (entries, results, errors) in enumerate(runs):
        answers, kills, *_ = replaying.replay(device, entries, seed, fuses=seed % 2)
        assert kills > len(entries) / 5 and answers.count("IndexError") == errors
        assert [each for each in answers if type(each) is bytes and each][
            -len(results) :
        ] == results


def test_random_programs_with_the_worker_killed_at_every_step(plain_machine):
    runs = recorded(plain_machine, range(12), 50)
    with np.errstate():  # the device turns its warnings off
        replay_each(CpuDevice(), runs)


@pytest.mark.simulator
def test_the_same_on_the_simulator(plain_machine, tmp_path, kernel_cache):
    in_child(
        Simulator(tmp_path, capability=WITHOUT_MACHINE_CODE),
        kernel_cache,
        replay_each,
        recorded(plain_machine, range(2), 40),
    )


@pytest.mark.new_cuda
def test_real_kills_lose_no_write_and_repeat_none(machine):
    gpu, is_done = machine.connect(), threading.Event()
    small, large = gpu.asarray(np.zeros(8, int)), gpu.asarray(np.zeros(3 * MIB, int))

    def kill_thrice():
        worker = None
        for _ in range(3):
            worker = machine.worker(other_than=worker)
            is_done.wait(0.15)
            os.kill(worker, signal.SIGKILL)
        is_done.set()

    (killer := threading.Thread(target=kill_thrice)).start()
    rounds = 0
    while not is_done.is_set():
        small += 1
        small[1:] += small[:1] - rounds
        large[rounds % 2 : 2] += 1
        if (rounds := rounds + 1) % 20 == 0:
            assert small[0] == rounds
    killer.join()
    assert small.tolist() == [rounds] + [2 * rounds] * 7
    assert large[:3].tolist() == [(rounds + 1) // 2, rounds, 0]


def test_a_step_that_was_refused_before_a_kill_does_not_see_a_later_write(plain_machine, rig):
    with replaying.recording() as entries, plain_machine.connect() as gpu:
        x = gpu.asarray(np.int8([1, 2]))
        y = x.copy()
        x[0] = 9
        y.get()
    rig.run(entries[:1])
    rig.scheduler.obey(Refusal(1, Failed("OutOfMemory", "for now")))
    with pytest.raises(replaying.Killed):
        rig.device.lives = 2
        rig.run(entries)
    rig.start_worker()
    rig.run(entries)
    assert rig.answers()[0] == bytes([1, 2])


def test_a_bad_index_writes_nothing_and_reaches_the_next_read(gpu):
    x, bad = gpu.asarray([1, 2, 3]), gpu.asarray([0, 3])
    x[bad] = 9
    x[2] = 4
    y = x + 1
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        x.get()
    assert (x.tolist(), y.tolist()) == ([1, 2, 4], [2, 3, 5])
    x += y[bad].sum()
    with pytest.raises(IndexError, match="index 3"):
        (x * 2).get()
    x[bad[None]] += 1
    with pytest.raises(IndexError, match="index 3"):
        gpu.synchronize()
    for _ in range(2):  # with its kernels compiled, the store is in the slice of the bad index
        x[:2] = y[bad]
        with pytest.raises(IndexError, match="index 3"):
            x.get()
        assert x.tolist() == [1, 2, 4]
    gpu.synchronize()


def test_one_failed_write_does_not_hide_another(plain_machine):
    gpu = plain_machine.connect()
    a, b = gpu.asarray([1, 2, 3]), gpu.asarray([4, 5, 6])
    a[gpu.asarray([7])] = b[gpu.asarray([8])] = 0
    both, c = a + b, a + 1
    c[gpu.asarray([9])] = 0
    xp.zeros(1, device=gpu).get()
    os.kill(plain_machine.worker(), signal.SIGKILL)
    for x, message in (c, r"index 7 .* index 9"), (both, "index 8"):
        with pytest.raises(IndexError, match=message):
            x.get()
    assert [x.tolist() for x in (a, b, c, both)] == [[1, 2, 3], [4, 5, 6], [2, 3, 4], [5, 7, 9]]
    gpu.synchronize()


@pytest.mark.new_cuda
def test_a_published_array_refuses_writes(gpu):
    x = gpu.publish("constant", [1.0, 2.0])
    for write in ("x[0] = 1", "x += 1", "x[::-1].fill(0)", "xp.add(x, 1, x)", "x.sort()"):
        with pytest.raises(ValueError, match="read-only"):
            exec(write, {"x": x, "xp": xp})
    with pytest.raises(ValueError, match="writable"):
        x.flags.writeable = True
    (copy := x.copy())[0] = x[1]
    assert (x.tolist(), copy.tolist()) == ([1, 2], [2, 2])
    gpu.unpublish("constant")


def test_a_buffer_that_own_code_keeps_sees_every_write(plain_machine):
    gpu = plain_machine.connect()
    x = gpu.asarray(np.zeros(4))
    gpu.call(lambda buffer: setattr(os, "kept", buffer), x)
    for _ in range(3):
        x += 1
        x[1:] += x[:-1]
    assert gpu.call(lambda: os.kept.tolist()) == x.tolist() == [3, 9, 13, 14]


def test_a_write_needs_no_room_for_a_second_copy(plain_machine):
    gpu = plain_machine.connect(memory_limit="40M")
    x, is_odd = xp.zeros(4 * MIB, device=gpu), gpu.asarray(np.arange(4 * MIB) % 2 == 1)
    x += 2
    x *= x
    x[is_odd] = 1
    x[5] = x[6] + 1
    xp.add.at(x, gpu.asarray([0, 0]), 1)
    assert x[:7].tolist() == [6, 1, 4, 1, 4, 5, 4] and x.sum() == 10 * MIB + 6
    with pytest.raises(cudaward.OutOfMemory):
        x += x[::-1]
    assert x[0] == 6


def test_a_second_try_for_room_does_not_swallow_a_failed_write(plain_machine):
    gpu = plain_machine.connect(memory_limit="40M")
    gpu.call(lambda buffer: setattr(os, "kept", buffer), xp.zeros(16 * MIB, "u1", device=gpu))
    x = xp.zeros(16 * MIB, "u1", device=gpu)
    x += 1  # only the worker knows that there is no room for this, or for the next two
    unmade = [xp.zeros(size * MIB, "u1", device=gpu) for size in (11, 12)]
    with mock.patch("gc.collect", return_value=1), pytest.raises(cudaward.OutOfMemory, match="add"):
        (x[: 2 * MIB] * 2).get()
    del unmade


def test_a_scalar_is_a_value(gpu):
    x = gpu.asarray([1.0, 2.0])
    first = total = x[0]
    total += x.sum()
    x[0], x[1] = x[1], x[0]
    first[None][0] = 7
    assert (first, total, x.tolist()) == (1, 4, [2, 1])


def test_only_arrays_on_the_device_are_written_to(gpu):
    x, host = gpu.asarray([1.0]), np.zeros(1)
    for write in (
        "host += x",
        "np.add(x, 1, out=host)",
        "np.copyto(host, x)",
        "xp.put(host, 0, 1)",
    ):
        with pytest.raises(TypeError, match="only an Array can be written to"):
            exec(write, {"x": x, "host": host, "np": np, "xp": xp})
    xp.ravel(host)[0] = 2
    x += host
    assert_same(x, [3.0])


def test_a_store_that_repeats_without_end_cannot_take_the_workers_memory(rig, monkeypatch):
    monkeypatch.setattr("cudaward_kernels.cpu.elements.available_memory", lambda: 100 * MIB)
    target = View("float32", (1 << 36,), (0,), 0)
    store = rig.device.prepare(Store(target, target._replace(dtype="float64"), None))
    with pytest.raises(cudaward.OutOfMemory):
        store((1, 0, 4), [(1, 256, 8)], b"")


@pytest.mark.parametrize("rows", [3, 700])
def test_a_number_through_a_mask_of_some_axes(gpu, rows):
    a = np.arange(rows * 100.0).reshape(rows, 10, 10)
    x = gpu.asarray(a)
    for t in a, x:
        t[t[:, 0, 0] % 3 == 0], t[:, t[0, :, 0] < 50], t[1, ..., t[1, 9] > 195] = -1, -2, -3
    assert_same(x, a)
