"""The CUDA device's reductions."""

import numpy as np
import pytest

from cudaward_kernels.cuda.reduce import share_out
from cudaward_proto.errors import ProtocolError
from cudaward_proto.operations.arrays import Reduce
from cudaward_proto.operations.views import View
from tests.kernels import layout_checks
from tests.kernels.hard_values import disagreements
from tests.kernels.layout_checks import reduced
from tests.kernels.workbench import in_child
from tests.simulator import Simulator

H100_THREADS = 132 * 4096


def sums(bench):
    layout_checks.reduce(bench, "sum", "float16", 100)
    # In float16, a sum of ones stops at 2048.
    assert reduced(bench, "sum", np.ones(60_000, "float16"), 1)[0] == 60_000


def positions(bench):
    layout_checks.reduce(bench, "argmax", "float32", 60)
    x = np.full((20_001, 4), -np.inf, "f")
    x[[9000, 9001, 15_000], 1], x[[300, 19_000], 2], x[-1, 2:] = 1, (np.inf, np.nan), np.nan
    for view in (x.T, x.T.copy()):
        assert reduced(bench, "argmax", view, 1)[0].tolist() == [0, 9000, 19_000, 20_000]
    for function, result_dtype in (("median", "float32"), ("argmax", "float32")):
        with pytest.raises(ProtocolError):
            bench.device.prepare(Reduce(function, View.dense("float32", (2,)), 1, result_dtype, 0))


def variances(bench):
    layout_checks.reduce(bench, "var", "float32", 40)
    x = np.random.default_rng(0).normal(1e6, 1, 50_000).astype("f")
    assert reduced(bench, "var", x, 1)[0] == pytest.approx(x.var(dtype="d"), rel=1e-6)


def complex_infinities(bench):
    infinities = [complex(np.inf, 0), complex(-np.inf, 1), complex(2, np.inf)]
    for length in (1, 2, 3, 4, 67, 20_000):
        places = sorted({0, *range(length)[-3:]})
        x = np.ones((len(places), len(infinities), length), "complex128")
        x[..., :1], x[..., -3:] = 1 + 2j, 3 - 1j
        for rows, place in zip(x, places, strict=True):
            rows[:, place] = infinities
        for view in (x, x[..., ::-1], np.asfortranarray(x)):
            for function in ("prod", "mean"):
                got, expected = reduced(bench, function, view, 1)
                assert not disagreements("reduce", got, expected, True).any(), (function, length)
    assert reduced(bench, "prod", np.ones(0, "complex128"), 1)[0] == 1


@pytest.mark.simulator
@pytest.mark.parametrize("check", [sums, positions, variances, complex_infinities])
def test_on_the_device(tmp_path, kernel_cache, check):
    in_child(Simulator(tmp_path), kernel_cache, check)


@pytest.mark.parametrize("rows", [1 << power for power in range(2, 27, 4)])
@pytest.mark.parametrize("across", [False, True])
def test_every_large_matrix_keeps_a_large_gpu_busy_with_wide_loads(rows, across):
    columns = 2**28 // rows
    down, along = (rows, columns), (columns, 1)
    kept, summed = (along, down) if across else (down, along)
    plan = share_out([(*kept, 1)], [summed], 0, 4, H100_THREADS, 65535)
    assert (plan.across, plan.width) == (across, 4)
    assert plan.blocks * plan.splits * 256 >= H100_THREADS / 2
    assert plan.splits == 1 or plan.splits * kept[0] <= 2**28 / 256  # the second pass is small
