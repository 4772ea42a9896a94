"""The product on simulated CUDA 7.5 to 11.0. `make test-old-cuda` runs the whole suite on 9.1."""

import numpy as np
import pytest

import cudaward
from cudaward import nn, xp
from cudaward_kernels.cuda import table, versions
from tests.kernels import layout_checks
from tests.kernels.test_table import not_exported
from tests.kernels.workbench import in_child
from tests.simulator import Simulator, posing

pytestmark = pytest.mark.simulator

DTYPES = ("float32", "float64", "complex64", "complex128")


def numbers(dtype, *shape):
    """Of 12 bits each: more than TF32 or float16 keeps, and few enough for exact products."""
    rng = np.random.default_rng(sum(shape))
    real, imaginary = rng.integers(2**11, 2**12, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def check_products(gpu):
    for dtype in DTYPES:
        for a_shape, b_shape in (((3, 5), (4, 5)), ((2, 1, 3, 5), (6, 4, 5))):
            a, b = numbers(dtype, *a_shape), (numbers(dtype, *b_shape) / 2**9).round()
            expected = a @ b.swapaxes(-1, -2)
            assert np.array_equal(gpu.matmul(a, b.swapaxes(-1, -2)), expected)
            assert np.array_equal((gpu.asarray(a) @ gpu.asarray(b).mT).get(), expected)


def check_refusal(work, needed, found):
    with pytest.raises(cudaward.LoadError) as caught:
        work()
    assert f"needs CUDA {needed} or later, and this is CUDA {found}." in str(caught.value)
    assert caught.value.report.findings[0].cause == "version-mismatch"


def test_a_day_on_9_1(new_machine):
    machine = new_machine("simulator", toolkit="9.1")
    gpu = machine.connect()
    check_products(gpu)
    halves = np.ones((2, 2), "float16")
    check_refusal(lambda: gpu.matmul(halves, halves), "11.0", "9.1")
    check_refusal(lambda: (gpu.asarray(halves) @ gpu.asarray(halves)).get(), "11.0", "9.1")

    images = numbers("float32", 1, 2, 4, 4)
    x, filters = gpu.asarray(images), gpu.asarray(np.ones((1, 2, 1, 1), "float32"))
    assert xp.sum(x + 1).get() == (images + 1).sum()
    assert np.array_equal(nn.conv2d(x, filters).get(), images.sum(1, keepdims=True))
    twice = gpu.kernel("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }", "twice")
    twice(1, images.size, (x,))
    assert np.array_equal(x.get(), 2 * images)
    with pytest.raises(cudaward.RemoteError, match="cannot share memory"):
        gpu.publish("weights", x)

    assert "cublasZgemmStridedBatched" in machine.simulator.calls()
    assert machine.restarts() == 0

    # A crash costs a client its arrays, since this driver cannot keep them, and nobody a job.
    other, ones = machine.connect(), np.ones((2, 2))
    machine.simulator.inject("segv", function="cuLaunchKernel")
    with pytest.raises(cudaward.WorkerCrashed):
        twice(1, images.size, (x,))
    with pytest.raises(cudaward.ArrayLost):
        filters.get()
    machine.simulator.inject("segv", function="cublasDgemm_v2")
    assert np.array_equal(other.matmul(ones, ones), 2 * ones)
    assert "libcublas.so.9.1" in machine.log()


def test_7_5_multiplies_and_names_what_kernels_need(new_machine):
    machine = new_machine("simulator", toolkit="7.5")
    gpu = machine.connect()
    x = gpu.asarray(np.ones(3))
    check_refusal(lambda: (x + 1).get(), "9.0", "7.5")
    check_refusal(lambda: xp.linalg.svdvals(gpu.asarray(np.ones((2, 2, 2)))), "9.0", "7.5")
    assert xp.fft.rfft(x).get().round().tolist() == [3, 0]
    check_refusal(lambda: gpu.kernel("__global__ void f() {}", "f"), "8.0", "7.5")
    check_products(gpu)
    assert machine.restarts() == 0


def test_gpus_with_no_uuid_are_told_apart_under_any_numbering(new_machine):
    machine = new_machine("simulator", toolkit="9.1", devices=2)
    clients = [
        machine.connect("gpu:1"),
        machine.connect("gpu:0", env={"CUDA_VISIBLE_DEVICES": "1"}),
        machine.connect("gpu:0"),
    ]
    assert [client.device.name[-1] for client in clients] == ["1", "1", "0"]
    assert len({device["uuid"] for device in machine.status()["devices"]}) == 2


def test_old_cudarts_numbers_are_read_as_its_own(new_machine):
    machine = new_machine("simulator", toolkit="9.1")
    machine.simulator.inject("fail", function="cudaGetDeviceCount", status=700, times=-1)
    with pytest.raises(cudaward.LoadError, match=r"CUDA_ERROR_ILLEGAL_ADDRESS \(77\)") as caught:
        machine.connect()
    assert caught.value.report.findings[0].cause == "device-fault"


def long_batch(bench):
    a = numbers("float32", 65_600, 2, 1)
    layout_checks.multiplied(bench, a, (a % 8).reshape(-1, 1, 2))
    return bench.device.slabs.can_export


@pytest.mark.parametrize(
    ("release", "capability", "function"),
    [
        ("10.2", (6, 1), "cublasSgemmStridedBatched"),
        ("11.0", (3, 5), "cublasSgemmStridedBatched"),
        ("11.0", (7, 0), "cublasGemmStridedBatchedEx"),
    ],
)
def test_a_long_batch_goes_in_parts_through_a_call_that_is_there(
    tmp_path, release, capability, function
):
    simulator = Simulator(tmp_path, toolkit=release, capability=capability, cudnn=False)
    assert in_child(simulator, tmp_path / "cache", long_batch)
    assert simulator.calls().count(function) == 2


def test_the_drivers_first_versions_are_those_in_nvidias_header():
    listed = posing.driver_functions()
    later = {name: listed[name] for name in table.FUNCTIONS["cuda"] if listed[name] > 7050}
    assert later == {name: v for name, v in table.FIRST_VERSIONS.items() if name in listed}


def test_posing_as_9_1_the_simulator_exports_nothing_later(tmp_path):
    simulator = Simulator(tmp_path, toolkit="9.1")
    for library in ("cuda", "cublas", "nvrtc"):
        folder = simulator.driver_folder if library == "cuda" else simulator.toolkit_folder / "lib"
        [path] = folder.glob(f"lib{library}.so.*")
        names = [name for name in table.FUNCTIONS[library] if not name.endswith("Ex")]
        assert not_exported(path, names) == [name for name in names if not versions.has(9010, name)]
