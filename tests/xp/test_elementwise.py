import operator
import warnings
from functools import partial
from itertools import product

import numpy as np
import pytest

from cudaward import xp
from cudaward_proto.operations.arrays import UFUNCS
from tests.xp.cases import DTYPES, assert_agree, assert_same, edge_values

FUNCTIONS = sorted([*UFUNCS, "real", "imag"])
ROUNDED = """acos acosh asin asinh atan atan2 atanh cbrt cos cosh exp exp2 expm1 hypot log log10
    log1p log2 logaddexp pow sin sinh tan tanh"""
OPERATORS = """add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge"""


def check_edges(gpu, name, dtype):
    reference, values = getattr(np, name), edge_values(dtype)
    operands = [values[:, None], values] if getattr(reference, "nin", 1) == 2 else [values]
    if name == "pow" and dtype.kind == "i":
        operands[1] = values[values >= 0]
    if name == "pow" and dtype.kind == "c":
        operands[0] = values[values != 0, None]
    is_complex = dtype.kind == "c"
    assert_agree(
        lambda: getattr(xp, name)(*map(gpu.asarray, operands)),
        lambda: reference(*operands),
        roundings=16 if is_complex else 4 if name in ROUNDED.split() else 0,
        scale=is_complex,
        note=f"{name} of {dtype}",
    )


@pytest.mark.devices("cpu", "gpu")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_function_at_the_edges_of_every_dtype(gpu, dtype):
    for name in FUNCTIONS:
        check_edges(gpu, name, dtype)


@pytest.mark.devices("simulator")
def test_some_functions_at_the_edges_of_one_dtype_each(gpu):
    for number, name in enumerate(FUNCTIONS[::4]):
        dtypes = DTYPES[1:9] if name.startswith("bitwise") else DTYPES[9:13]
        check_edges(gpu, name, dtypes[number % len(dtypes)])


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("name", ["add", "divide", "less", "atan2", "bitwise_and", "logical_or"])
def test_every_pair_of_dtypes_promotes_as_in_numpy(gpu, name):
    pairs = [(values, gpu.asarray(values)) for values in map(edge_values, DTYPES)]
    for (a, x), (b, y) in product(pairs, repeat=2):
        assert_agree(
            partial(getattr(xp, name), x[:, None], y),
            partial(getattr(np, name), a[:, None], b),
            roundings=4,
            note=f"{a.dtype} and {b.dtype}",
        )


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("name", ["add", "divide", "greater", "floor_divide", "copysign"])
def test_python_scalars_are_weak_and_numpy_scalars_are_not(gpu, name):
    scalars = [True, 3, -3, 1000, 2**63, 2.5, 1e300, 2j, np.int16(3), np.float64(2), np.array(1.5)]
    ours, theirs = getattr(xp, name), getattr(np, name)
    for dtype, scalar in product(DTYPES, scalars):
        a = np.array([0, 1, 5]).astype(dtype)
        if (dtype.kind, scalar) in [("b", 2**63), ("V", 2**63)]:  # NumPy's own overflow
            continue
        x, options = gpu.asarray(a), {"roundings": 2, "note": f"{dtype} and {scalar!r}"}
        assert_agree(partial(ours, x, scalar), partial(theirs, a, scalar), **options)
        assert_agree(partial(ours, scalar, x), partial(theirs, scalar, a), **options)


def test_scalars_that_are_equal_do_not_share_a_plan(gpu):
    x = gpu.asarray(np.array([True]))
    assert [(x * one).dtype for one in (True, 1, 1.0)] == [xp.bool, xp.int64, xp.float64]
    assert [np.signbit((x * zero).item()) for zero in (0.0, -0.0, 0.0)] == [False, True, False]


def test_broadcasting_and_strides(explore):
    @explore(80)
    def check(cases):
        shape = cases.shape()
        a, x = cases.pair(cases.broadcastable(shape), edges=True)
        b, y = cases.pair(cases.broadcastable(shape), cases.choice([a.dtype, None]), edges=True)
        assert_agree(lambda: x - y, lambda: a - b)


def test_a_result_is_laid_out_as_its_operands_are(gpu):
    a = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(1, 2, 0)
    x = gpu.asarray(a.transpose(2, 0, 1)).transpose(1, 2, 0)
    for result in (x - x[0], x.astype(xp.float32)):
        assert result.strides == a.strides
    assert x.copy().strides == (x - x.copy()).strides == a.copy().strides


@pytest.mark.devices("cpu")
def test_powers_that_have_a_faster_function(gpu):
    for dtype, exponent in product(DTYPES[1:], [2, 0.5]):
        a = edge_values(dtype)
        a = a[a != -np.inf]  # where NumPy's operator and its function differ
        assert_same(gpu.asarray(a) ** exponent, np.pow(a, exponent), roundings=4)


def test_where_and_clip(explore):
    @explore(36)
    def check(cases):
        shape, dtype = cases.shape(), cases.dtype()
        (a, x), (b, y), (c, z) = (cases.pair(cases.broadcastable(shape), dtype) for _ in range(3))
        assert_same(xp.where(x, y, z), np.where(a, b, c))
        assert_same(xp.clip(x, y, z), np.minimum(np.maximum(a, b), c))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_the_bounds_of_clip(gpu, dtype):
    a = edge_values(np.dtype(dtype))
    for low, high in product([None, -1000, 2, 0.5, np.nan], [None, 1, 1000, np.float64(3)]):
        assert_same(xp.clip(gpu.asarray(a), low, high), np.clip(a, low, high))


@pytest.mark.devices("cpu")
def test_operators_with_either_operand_on_the_host(gpu):
    a, b = np.array([[7], [-7], [2]]), np.array([1, 2, 3])
    x, y = gpu.asarray(a), gpu.asarray(b)
    for name in OPERATORS.split():
        function = getattr(operator, name)
        for left, right in [(x, y), (a, y), (x, b), (a.tolist(), y), (x, b.tolist())]:
            assert_same(function(left, right), function(a, b), note=name)
        assert_same(function(x, 2), function(a, 2), note=name)
        assert_same(function(np.int8(2), y), function(np.int8(2), b), note=name)
        assert_same(function(2, y), function(2, b), note=name)
    for function in (operator.neg, operator.pos, operator.invert, abs):
        assert_same(function(x), function(a))
    for ours, theirs in zip(divmod(x, y) + divmod(7, x), divmod(a, b) + divmod(7, a), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "multiply"])
def test_integers_floor_and_wrap_around(gpu, name):
    check_edges(gpu, name, np.dtype("int32"))


def test_a_negative_power_of_an_integer_is_refused(gpu):
    x = gpu.asarray([2, -1])
    with pytest.raises(ValueError, match="negative"):
        x**-1
    with pytest.raises(ValueError, match="negative"):
        (x**x).get()


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_astype_between_all_dtypes(gpu, source):
    a = np.array([0, 1, 2.5, 100.75, 127]).astype(source)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        for target in DTYPES:
            assert_same(xp.astype(gpu.asarray(a), target), a.astype(target), note=str(target))


def test_bfloat16_is_rounded_as_ml_dtypes_rounds_it(gpu):
    highs = np.arange(0, 2**16, 7, dtype=np.uint32) << 16
    a = (highs[:, None] | np.array([0, 0x7FFF, 0x8000, 0x8001], np.uint32)).view(np.float32)
    assert_same(gpu.asarray(a).astype(xp.bfloat16), a.astype(xp.bfloat16))


@pytest.mark.devices("cpu")
def test_long_operands_that_are_worked_on_in_pieces(gpu):
    a = np.random.default_rng(0).normal(size=(300, 201)).astype(xp.bfloat16)
    b = a.astype(np.float64)[::-1].T.copy().T
    x, y = gpu.asarray(a), gpu.asarray(b)
    assert_same(x * x[0], a * a[0])
    assert_same(xp.where(x > 0, y, 2), np.where(a > 0, b, 2))
    assert_same(xp.logical_and(y, x[:, :1]), np.logical_and(b, a[:, :1]))


def test_mistakes_are_raised_at_the_call(gpu):
    x = gpu.asarray(np.ones((2, 3), np.float32))
    with pytest.raises(ValueError, match=r"broadcast together with shapes \(2, 3\) \(3, 2\)"):
        x + x.T
    with pytest.raises(TypeError, match="bitwise_and is not defined for float32 and int"):
        x & 1
    with pytest.raises(OverflowError, match="300 out of bounds for uint8"):
        gpu.asarray(np.uint8(1)) + 300
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None
    with pytest.raises(TypeError, match="no dtype <U1"):
        x + np.array(["a"])
    with pytest.raises(TypeError, match="mask"):
        x += np.ma.array([1, 2, 3], mask=[0, 1, 0])
