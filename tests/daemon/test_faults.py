"""Jobs on a driver that fails, crashes or hangs at a chosen call."""

import os
import signal

import numpy as np
import pytest

import cudaward
from tests.machine import eventually
from tests.products import assert_product, pair, random
from tests.sampling import some

pytestmark = pytest.mark.simulator
SIGNALS = {"segv": "SIGSEGV", "bus": "SIGBUS", "ill": "SIGILL", "abort": "SIGABRT"}
TWO_PANELS = random((110_000, 10)), random((10, 10))


@pytest.fixture
def machine(new_machine):
    return new_machine("simulator")


def calls_made_by(machine, work):
    before = len(machine.simulator.calls())
    work()
    return machine.simulator.calls()[before:]


def holdings(machine):
    usage = machine.simulator.usage(machine.worker())
    return usage.allocations, usage.modules, usage.streams, usage.events


@pytest.mark.parametrize("action", ["fail", "sticky"])
@pytest.mark.parametrize(
    "operands",
    [TWO_PANELS, (random((2, 1, 5, 7)), random((1, 3, 7, 4))), pair(3, dtype="int32")],
    ids=["two panels", "broadcast batch", "integers"],
)
def test_each_call_of_a_job_fails_in_turn(machine, operands, action):
    """The job is a new worker's first, so that it also allocates, or compiles and loads."""
    client = machine.connect()
    calls = calls_made_by(machine, lambda: client.matmul(*operands))
    calls = [call for call in calls if call != "cuInit"]  # NVRTC's own, until the kernel is cached
    expected = client.matmul(*operands)
    assert_product(expected, *operands)
    held = holdings(machine)
    assert len(calls) >= 5

    for nth, function in some(enumerate(calls, 1), 2, action == "sticky"):
        worker = machine.worker()
        os.kill(worker, signal.SIGKILL)
        worker = machine.worker(other_than=worker)
        machine.simulator.inject(action, at=nth)
        try:
            assert np.array_equal(client.matmul(*operands), expected)
            assert action == "sticky"
        except cudaward.RemoteError as error:
            assert action == "fail" and function in str(error)
        assert (machine.worker() != worker) == (action == "sticky"), function
        for _ in range(2):
            assert np.array_equal(client.matmul(*operands), expected)
        assert holdings(machine) == held, function

    client.close()
    eventually(lambda: machine.simulator.usage(machine.worker()).registrations == 0)


@pytest.mark.parametrize("action", ["fail", "sticky"])
@pytest.mark.parametrize("function", ["cuMemHostRegister_v2", "cuMemHostUnregister"])
def test_a_failure_to_pin_or_unpin_fails_no_job(machine, function, action):
    machine.simulator.inject(action, function=function)
    for seed in range(2):
        with machine.connect() as client:
            for _ in range(3):
                assert_product(client.matmul(*pair(100, seed)), *pair(100, seed))
    assert machine.restarts() == (
        0 if (function, action) == ("cuMemHostRegister_v2", "fail") else 1
    )


def test_a_warm_job_copies_pinned_memory_overlapped_and_waits_once(machine):
    client = machine.connect()
    for _ in range(2):
        client.matmul(*TWO_PANELS)
    before = machine.simulator.usage(machine.worker())
    calls = calls_made_by(machine, lambda: client.matmul(*TWO_PANELS))
    after = machine.simulator.usage(machine.worker())
    assert after.pageable_bytes_copied == before.pageable_bytes_copied
    assert after.pinned_bytes_copied - before.pinned_bytes_copied == 2 * 4_400_000 + 400
    assert calls.count("cublasGemmEx") == 2 and calls.count("cuStreamWaitEvent") == 4
    assert calls.index("cuCtxSynchronize") == len(calls) - 1
    assert not [call for call in calls if "Alloc" in call or "Register" in call]
    assert len(calls_made_by(machine, lambda: client.matmul(*pair(3)))) == 4


def test_a_job_too_large_for_the_gpu_harms_nothing(new_machine):
    machine = new_machine("simulator", memory=16 << 20)
    client = machine.connect()
    with pytest.raises(cudaward.OutOfMemory, match=r"needs 34\.\d MiB.*free of 16\.0 MiB"):
        client.matmul(np.ones((3000, 1), "f4"), np.ones((1, 3000), "f4"))
    nearly_all = np.ones((2000, 1), "f4")  # it fits only with no room to grow
    assert (client.matmul(nearly_all, nearly_all.T) == 1).all()
    assert machine.restarts() == 0


def test_every_way_to_die_in_a_job_gives_a_report_and_spares_other_jobs(machine):
    culprit, innocent = machine.connect(), machine.connect()
    for action in (*SIGNALS, "exit", "sticky"):
        machine.simulator.inject(action, function="cublasGemmStridedBatchedEx", times=2)
        with machine.frozen_worker():
            doomed = culprit.submit(cudaward.matmul, random((2, 3, 4)), random((2, 4, 5)))
            others = [innocent.submit(cudaward.matmul, *pair(5, seed)) for seed in range(5)]
            machine.await_pending(6)
        with pytest.raises(cudaward.WorkerCrashed, match="died again") as caught:
            doomed.result()
        for seed, future in enumerate(others):
            assert_product(future.result(), *pair(5, seed))
        report = caught.value.report
        assert report.step == "run matmul float32 (2, 3, 4) @ (2, 4, 5)"
        assert any(path.endswith("libcublas.so.13") for path in report.loader.loaded)
        if action == "sticky":
            assert report.findings[0].cause == "device-fault"
            continue
        assert report.findings[0].cause == "crash"
        assert report.crash.signal == SIGNALS.get(action)
        assert report.crash.library.endswith("libcublas.so.13")
        assert any("libcublas" in frame for frame in report.crash.native_stack)
        assert any("blas.py" in frame for frame in report.crash.python_stack)
    assert machine.restarts() == 12


def test_a_crash_that_does_not_recur_goes_unnoticed(machine):
    client = machine.connect()
    machine.simulator.inject("segv", function="cuCtxSynchronize")
    assert_product(client.matmul(*pair(100)), *pair(100))
    assert machine.restarts() == 1 and "SIGSEGV" in machine.log()


def test_a_hung_job_is_reported_with_its_stacks_and_not_run_again(machine):
    client = machine.connect(timeout=1)
    machine.simulator.inject("hang", function="cublasGemmEx")
    with pytest.raises(cudaward.JobTimeout) as caught:
        client.matmul(*pair(3))
    crash = caught.value.report.crash
    assert crash.library.endswith("libcublas.so.13")
    assert any("blas.py" in frame for frame in crash.python_stack)
    assert_product(client.matmul(*pair(3)), *pair(3))


def test_tiny_futures_share_one_upload_one_download_and_one_wait(machine):
    client = machine.connect()
    pairs = [pair(3, seed, dtype) for seed in range(5) for dtype in ("f2", "f4", "c16", "i4")]
    pairs += [(random((3, 0)), random((0, 2))), (random((2, 1, 2, 3)), random((3, 3, 2)))]

    def together():
        with machine.frozen_worker():
            futures = [client.submit(cudaward.matmul, *each) for each in pairs]
            machine.await_pending(len(pairs))
        for future, operands in zip(futures, pairs, strict=True):
            assert_product(future.result(), *operands)

    together()
    calls = calls_made_by(machine, together)
    once = ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuCtxSynchronize"]
    others = [call for call in calls if "Gemm" not in call and "Launch" not in call]
    assert others in (once, 2 * once)  # the first is sent at once, and may be read alone
    machine.simulator.inject("fail", function="cublasGemmEx", at=5)
    together()  # each is tried again alone
