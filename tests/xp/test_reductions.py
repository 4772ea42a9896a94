import warnings

import numpy as np
import pytest

from cudaward import xp
from tests.xp.cases import assert_agree, assert_same, is_inexact

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of empty means


def in_float32(function, a, **options):
    """NumPy adds 16-bit floats up with a rounding at each step, where the devices do not."""
    if a.dtype.name not in ("float16", "bfloat16"):
        return function(a, **options)
    return np.asarray(function(a.astype(np.float32), **options)).astype(a.dtype)


def reduced_axes(cases, ndim):
    return cases.choice([None, cases.axes(ndim), *([cases.axis(ndim)] if ndim else [])])


@pytest.mark.parametrize(
    "name", ["sum", "min", "max", "nanmin", "nanmax", "any", "all", "count_nonzero"]
)
def test_exact_reductions(explore, name):
    @explore(24)
    def check(cases):
        dtype = cases.dtype()
        a, x = cases.pair(dtype=dtype, edges=name != "sum" or not is_inexact(dtype))
        options = {"axis": reduced_axes(cases, a.ndim), "keepdims": cases.choice([False, True])}
        reference = getattr(np, name)
        assert_agree(
            lambda: getattr(xp, name)(x, **options),
            lambda: (
                in_float32(reference, a, **options) if name == "sum" else reference(a, **options)
            ),
        )


@pytest.mark.parametrize("name", ["prod", "mean", "var", "std"])
def test_rounded_reductions(explore, name):
    @explore(24)
    def check(cases):
        a, x = cases.pair(cases.shape(most=2 if name == "prod" else 4))
        options = {"axis": reduced_axes(cases, a.ndim), "keepdims": cases.choice([False, True])}
        if name in ("var", "std"):
            options["correction"] = cases.choice([0, 1, 0.5, 7])
        expected = in_float32(getattr(np, name), a, **options)
        assert_same(getattr(xp, name)(x, **options), expected, roundings=8, scale=1)


@pytest.mark.parametrize("name", ["argmin", "argmax"])
def test_positions_are_of_the_first_extreme_or_nan(explore, name):
    @explore(36)
    def check(cases):
        a, x = cases.pair(cases.shape(least=1), edges=True)
        axis, keepdims = cases.choice([None, cases.axis(a.ndim)]), cases.choice([False, True])
        assert_agree(
            lambda: getattr(xp, name)(x, axis=axis, keepdims=keepdims),
            lambda: getattr(np, name)(a, axis=axis, keepdims=keepdims),
        )


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "complex64"])
def test_a_total_casts_its_elements_first(gpu, dtype):
    for a in (np.array([100.75, 100.75, 2049]) / [1, 1, 32], np.array([3 + 1j, 2])):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
            expected = np.sum(a.astype(dtype), dtype=dtype)
        assert_same(xp.sum(gpu.asarray(a), dtype=dtype), expected)


def test_long_sums_keep_their_digits(gpu):
    assert xp.sum(xp.ones((3000, 2), dtype=xp.float16, device=gpu), axis=0).tolist() == [3000] * 2
    a = np.random.default_rng(0).normal(1000, 1, 20_000).astype(np.float32)
    assert float(xp.var(gpu.asarray(a))) == pytest.approx(a.var(dtype=np.float64), rel=1e-4)


def test_diff(explore):
    @explore(24)
    def check(cases):
        a, x = cases.pair(cases.shape(least=1))
        options = {"axis": cases.axis(a.ndim), "n": cases.integer(0, 3)}
        options |= cases.choice([{}, {"prepend": a.dtype.type(1)}, {"append": a}])
        assert_same(xp.diff(x, **options), np.diff(a, **options))


def test_mistakes_are_raised_at_the_call(gpu):
    x = gpu.asarray(np.ones((2, 0)))
    with pytest.raises(np.exceptions.AxisError):
        xp.sum(x, axis=2)
    with pytest.raises(ValueError, match="repeated"):
        xp.sum(x, axis=(1, -1))
    with pytest.raises(TypeError, match="integer"):
        xp.sum(x, axis=1.0)
    with pytest.raises(TypeError, match="integer"):
        xp.argmax(x, axis=(0,))
    with pytest.raises(ValueError, match="no max of zero elements"):
        xp.max(x, axis=1)
