"""Every function and reduction of the CUDA device, on every dtype, against NumPy.

This compiles over a thousand kernels, so it runs only when it is named: `pytest tests/sweep`.
"""

import itertools

import numpy as np
import pytest

from cudaward_kernels.cuda.loops import loops
from cudaward_proto.operations.arrays import UFUNCS
from cudaward_proto.operations.views import ITEM_SIZES
from tests.kernels import hard_values, layout_checks, test_solvers
from tests.kernels.workbench import in_child
from tests.simulator import Simulator

pytestmark = [pytest.mark.simulator, pytest.mark.timeout(900)]

REDUCTIONS = (
    "sum",
    "prod",
    "min",
    "max",
    "nanmin",
    "nanmax",
    "mean",
    "var",
    "std",
    "any",
    "all",
    "argmin",
    "argmax",
)


def elementwise(bench, function):
    every = sorted(loops(function))
    return [line for loop in every for line in hard_values.mistakes(bench, function, loop)[:5]]


def casts(bench, dtype):
    values = hard_values.hard_values(dtype)
    for target in ITEM_SIZES:
        x = values
        if x.dtype.kind not in "biu" and "int" in target:  # NumPy leaves the rest undefined
            limits, real = np.iinfo(target), x.astype(complex).real
            x = x[(real > limits.min - 1.0) & (real < limits.max + 1.0)]
        got = bench.apply("copy", (target,), target, x)
        expected = hard_values.numpys_answer("copy", target, x)
        assert np.array_equal(got.astype(complex), expected.astype(complex), equal_nan=True), target


def reduction(bench, function, dtype):
    layout_checks.reduce(bench, function, dtype, 25)
    # Two elements have only one order to be taken in.
    values = hard_values.hard_values(dtype, few=True)
    pairs = np.array(list(itertools.product(values[:: 1 + len(values) // 40], repeat=2)), dtype)
    got, expected = layout_checks.reduced(bench, function, pairs, 1)
    wrong = hard_values.disagreements("reduce", got, expected, values.dtype.kind == "c")
    assert not wrong.any(), (function, dtype, pairs[wrong][:5], got[wrong][:5], expected[wrong][:5])


def moves_and_products(bench, dtype):
    layout_checks.take(bench, dtype, 40)
    layout_checks.concat(bench, dtype, 20)
    layout_checks.multiply(bench, dtype, 20)


@pytest.fixture
def check(tmp_path):
    return lambda *arguments: in_child(Simulator(tmp_path), tmp_path / "cache", *arguments)


@pytest.mark.parametrize("function", [*UFUNCS, "clip", "where", "erf", "exponent"])
def test_a_function_on_hard_values(check, function):
    assert check(elementwise, function) == []


@pytest.mark.parametrize("dtype", ITEM_SIZES)
def test_casts(check, dtype):
    check(casts, dtype)


@pytest.mark.parametrize("dtype", ITEM_SIZES)
@pytest.mark.parametrize("function", REDUCTIONS)
def test_a_reduction(check, function, dtype):
    check(reduction, function, dtype)


@pytest.mark.parametrize("dtype", ITEM_SIZES)
def test_take_concat_and_matmul(check, dtype):
    check(moves_and_products, dtype)


def test_solvers_past_the_sizes_that_one_call_takes(tmp_path):
    simulator = Simulator(tmp_path)
    in_child(simulator, tmp_path / "cache", test_solvers.vast_sizes, simulator)
