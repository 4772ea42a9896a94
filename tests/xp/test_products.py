import numpy as np
import pytest

from cudaward import xp
from cudaward.xp._functions.products import best_splits
from tests.xp.cases import assert_agree, assert_same


def test_matmul(explore):
    @explore(80)
    def check(cases):
        batch, (m, k, n) = cases.shape(most=2), cases.shape(3, 3)
        a, x = cases.pair(cases.choice([(*cases.broadcastable(batch), m, k), (k,)]))
        shape = cases.choice([(*cases.broadcastable(batch), k, n), (k,), (n, k)])
        b, y = cases.pair(shape, cases.choice([a.dtype, None]))
        left, right = cases.choice([(x, y), (a, y), (x, b)])
        assert_agree(lambda: left @ right, lambda: a @ b)


def test_dot_tensordot_and_vecdot(explore):
    @explore(50)
    def check(cases):
        a, x = cases.pair(cases.shape(most=3))
        axes = cases.axes(a.ndim)
        b, y = cases.pair((*(a.shape[axis] for axis in axes), *cases.shape(most=1)), a.dtype)
        if a.dtype == xp.bfloat16:  # NumPy's products of it round at each step
            a, b, x, y = (array.astype(np.float32) for array in (a, b, x, y))
        summed = cases.choice([(axes, range(len(axes))), 0, min(1, a.ndim, b.ndim)])
        assert_agree(lambda: xp.tensordot(x, y, axes=summed), lambda: np.tensordot(a, b, summed))
        assert_agree(lambda: xp.dot(x, y), lambda: np.dot(a, b))
        if a.ndim:
            axis = cases.axis(a.ndim)
            expected = np.vecdot(a, a[::-1], axis=axis)
            assert_same(xp.vecdot(x, x[::-1], axis=axis), expected)


@pytest.mark.parametrize("first", [(3, 4), (4,)])
@pytest.mark.parametrize("last", [(2, 5), (2,)])
def test_multi_dot(gpu, first, last):
    random = np.random.default_rng(0)
    factors = [random.integers(-3, 4, shape) * 1.0 for shape in (first, (4, 1), (1, 2), last)]
    assert_same(xp.multi_dot([gpu.asarray(factors[0]), *factors[1:]]), np.linalg.multi_dot(factors))


def test_the_best_order_of_a_chain():
    # (A (B C)) ((D E) F), from Cormen, Leiserson, Rivest and Stein.
    splits = best_splits([30, 35, 15, 5, 10, 20, 25])
    assert (splits[0, 6], splits[0, 3], splits[3, 6]) == (3, 1, 5)


def test_multi_dot_avoids_a_product_that_would_not_fit(gpu):
    column = xp.ones((1_000_000, 1), device=gpu)
    assert float(xp.multi_dot([column, column.T, column])[0, 0]) == 1_000_000


def test_mistakes_are_raised_at_the_call(gpu):
    x = gpu.asarray(np.ones((2, 3)))
    for mistake in (
        lambda: x @ x,
        lambda: x @ 2,
        lambda: xp.vecdot(x, x[:, :1]),
        lambda: xp.tensordot(x, x.T),
        lambda: xp.multi_dot([x]),
        lambda: xp.multi_dot([x, x.T, x.T]),
        lambda: xp.multi_dot([x, x[0], x]),
    ):
        with pytest.raises(ValueError, match=r"dot|matmul|match"):
            mistake()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_vector_on_either_side_with_any_strides(gpu, dtype):
    whole = np.random.default_rng(0).integers(-3, 4, (3, 40, 600)).astype(dtype)
    whole = whole * (1 + 2j) if whole.dtype.kind == "c" else whole
    for call in (
        "t[0] @ t[1, 0] | t[1, :, 0] @ t[0] | t[0].T @ t[1, :, 0] | t.ravel() @ t.ravel()[::-1]",
        "t[:, ::-2] @ t[0, 0] | t[:, :1] @ t.transpose(0, 2, 1) | t[0, :, :1] @ t[1, 0, :1]",
        "t[:, :1] @ t[:, 0, :, None] | t[0] @ t[:, 0, :, None] | t[0, 0, :1] @ t[1, 0, :1]",
    ):
        for each in call.split(" | "):
            assert_same(eval(each, {"t": gpu.asarray(whole)}), eval(each, {"t": whole}), note=each)


def test_a_long_dot_product_is_added_in_a_tree(gpu):
    ones = gpu.asarray(np.full(300_000, 0.1, np.float32))
    assert float(ones @ ones) == pytest.approx(3000, rel=1e-4)
