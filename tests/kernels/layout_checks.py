"""Each operation of the CUDA device against NumPy, on seeded layouts. These run in a child."""

import warnings

import numpy as np

from cudaward_proto.operations.arrays import Concat, MatrixProduct, Reduce
from cudaward_proto.operations.indexing import Take
from tests.kernels.random_views import any_shape, any_view, filled
from tests.kernels.workbench import view_of


def assert_equal(got, expected, operation):
    assert got.shape == expected.shape, operation
    assert np.array_equal(got, expected), repr(operation)


def subtract(bench, first, second, rounds):
    rng, dtype = np.random.default_rng(1), np.result_type(first, second).name
    for _ in range(rounds):
        shape = any_shape(rng, rng.integers(5))
        x, y = any_view(rng, shape, first), any_view(rng, shape, second)
        got = bench.apply("subtract", (dtype, dtype), dtype, x, y)
        assert_equal(got, np.asarray(x - y), (view_of(x), view_of(y)))


def reduced(bench, function, x, axes, correction=0):
    """The device's answer, and NumPy's."""
    outer = x.shape[: x.ndim - axes]
    rows = x.reshape(*outer, np.prod(x.shape[len(outer) :], dtype=int))
    options = {"ddof": correction} if function in ("var", "std") else {}
    is_half = x.dtype.name in ("float16", "bfloat16")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = np.asarray(
            getattr(np, function)(rows.astype("f") if is_half else rows, -1, **options)
        )
        if is_half and expected.dtype == "f":
            expected = expected.astype(x.dtype)
    operation = Reduce(function, view_of(x), int(axes), expected.dtype.name, float(correction))
    return bench.run(operation, [x], expected.dtype), expected


def reduce(bench, function, dtype, rounds):
    rng = np.random.default_rng(2)
    for _ in range(rounds):
        shape = any_shape(rng, rng.integers(5), most=rng.choice([500, 40_000], p=[0.7, 0.3]))
        axes = rng.integers(len(shape) + 1)
        if 0 in shape and function.endswith(("min", "max")):
            continue
        x = any_view(rng, shape, dtype)
        if function == "prod" and x.dtype.kind not in "biu":  # nothing may overflow on the way
            x = np.where(x.real < 0, -1, 1).astype(dtype)
        got, expected = reduced(bench, function, x, axes, rng.integers(2))
        if function in ("mean", "var", "std"):
            tolerance = {2: 1e-2, 4: 1e-4}.get(expected.real.itemsize, 1e-11)
            got, expected = got.astype(complex), expected.astype(complex)
            np.testing.assert_allclose(got, expected, tolerance, err_msg=f"{view_of(x)!r} {axes}")
        else:
            assert_equal(got, expected, (function, view_of(x), axes))


def concat(bench, dtype, rounds):
    rng = np.random.default_rng(3)
    for _ in range(rounds):
        shape = any_shape(rng, rng.integers(1, 4), most=600)
        axis = int(rng.integers(len(shape)))
        shapes = [(*shape[:axis], n, *shape[axis + 1 :]) for n in rng.choice([0, 1, 4, 8, 9], 3)]
        parts = [any_view(rng, tuple(map(int, each)), dtype) for each in shapes]
        operation = Concat(dtype, axis, tuple(map(view_of, parts)))
        assert_equal(bench.run(operation, parts, dtype), np.concatenate(parts, axis), operation)


def take(bench, dtype, rounds):
    rng = np.random.default_rng(4)
    for _ in range(rounds):
        x = any_view(rng, any_shape(rng, rng.integers(1, 4), most=600), dtype)
        axis = int(rng.integers(x.ndim))
        size = x.shape[axis]
        indices = rng.integers(-size, size or 1, rng.integers(14) if size else 0)
        indices = indices[:: rng.choice([1, 2, -1])]
        operation = Take(view_of(x), view_of(indices), axis)
        assert_equal(bench.run(operation, [x, indices], dtype), x.take(indices, axis), operation)


def multiplied(bench, a, b):
    operation = MatrixProduct(view_of(a), view_of(b), False)
    expected = np.ascontiguousarray(a) @ np.ascontiguousarray(b)
    assert_equal(bench.run(operation, [a, b], operation.result_dtype), expected, operation)


def multiply(bench, dtype, rounds):
    rng = np.random.default_rng(5)
    for _ in range(rounds):
        batch = any_shape(rng, rng.integers(4), most=12 if "int" in dtype else 40)
        m, n, k = map(int, rng.choice([0, *[1, 1, 2, 3, 5, 8] * 4], 3))
        multiplied(
            bench, any_view(rng, (*batch, m, k), dtype), any_view(rng, (*batch, k, n), dtype)
        )
    stack = filled(rng, (3, 4, 5), dtype)
    multiplied(bench, stack[..., :2], np.broadcast_to(stack[0, :2], (3, 2, 5)))
