"""The CUDA device's elementwise functions. tests/sweep tries every one of them on every dtype."""

import numpy as np
import pytest

from cudaward_proto.errors import ProtocolError
from cudaward_proto.operations.arrays import Elementwise
from cudaward_proto.operations.views import View
from tests.kernels import hard_values, layout_checks
from tests.kernels.random_views import filled
from tests.kernels.workbench import in_child
from tests.simulator import Simulator

pytestmark = pytest.mark.simulator

FLOATS = ("float32", "float32")


def hard_cases(bench):
    for function, *loop in (
        ("floor_divide", "int8", "int8", "int8"),
        ("remainder", "float16", "float16", "float16"),
        ("bitwise_right_shift", "int64", "int64", "int64"),
        ("less", "int64", "uint64", "bool"),
        ("nextafter", "bfloat16", "bfloat16", "bfloat16"),
        ("nextafter", "float16", "float16", "float16"),
        ("sign", "complex64", "complex64"),
        ("acosh", "complex64", "complex64"),
    ):
        assert not (mistakes := hard_values.mistakes(bench, function, loop)), mistakes
    for dtype in ("complex64", "complex128"):  # lengths that only just do not overflow
        limits = np.finfo(dtype)
        z = (limits.max * (1 + 1j * limits.eps**0.5 * np.geomspace(1e-4, 0.25, 200))).astype(dtype)
        np.testing.assert_allclose(bench.apply("sign", (dtype,), dtype, z), np.sign(z), 1e-6)


def layouts(bench):
    layout_checks.subtract(bench, "float32", "float32", 80)
    layout_checks.subtract(bench, "int8", "float16", 60)
    layout_checks.concat(bench, "float32", 40)
    rng = np.random.default_rng(0)
    in_tiles = filled(rng, (24, 3, 64), "f").T
    with_many_axes = filled(rng, (2, 3) * 4, "f").T
    for x in (in_tiles, with_many_axes):
        assert np.array_equal(bench.apply("subtract", FLOATS, "float32", 0.5, x), 0.5 - x)
    assert bench.apply("subtract", FLOATS, "float32", 5, 3) == 2


def refusals(bench):
    ints, bases = ("int16", "int16"), np.arange(2, 11, dtype="int16")
    for negative in (-1, (8 - bases - 1).copy()):
        with pytest.raises(ValueError, match="negative integer powers"):
            bench.apply("pow", ints, "int16", bases, negative)
    for exponent in (5, bases):
        assert np.array_equal(bench.apply("pow", ints, "int16", bases, exponent), bases**exponent)

    x = View.dense("float32", (2,))
    for function, dtypes, result_dtype in (
        ("erf(x)", ("float32",), "float32"),
        ("bitwise_invert", ("float32",), "float32"),
        ("exp", ("float32",), "int8"),
        ("exp", FLOATS, "float32"),
        ("copy", ("float32*",), "float32"),
    ):
        operation = Elementwise(function, dtypes, result_dtype, (2,), (x,) * len(dtypes))
        with pytest.raises(ProtocolError):
            bench.device.prepare(operation)


@pytest.mark.parametrize("check", [hard_cases, layouts, refusals])
def test_on_the_device(tmp_path, kernel_cache, check):
    in_child(Simulator(tmp_path), kernel_cache, check)
