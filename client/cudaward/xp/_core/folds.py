"""Primitives that go along an axis, or gather from one: reductions, scans, sorts and searches."""

from math import prod

from cudaward._arrays.array import Array
from cudaward._arrays.blocks import compute
from cudaward.xp._core import dtypes, layout
from cudaward.xp._core.copies import as_dtype
from cudaward.xp._core.layout import Axes
from cudaward.xp._core.plans import Plan, as_result, planner, run, value_plan
from cudaward_proto.operations.arrays import Reduce, Scan
from cudaward_proto.operations.indexing import Combine, Nonzero, Take
from cudaward_proto.operations.sorting import Search, Sort
from cudaward_proto.operations.views import Shape, View

EXTREMES = ("min", "max", "nanmin", "nanmax")
_WITHOUT_IDENTITY = (*EXTREMES, "argmin", "argmax")


def reduce(
    function: str, x: Array, axis: Axes, keepdims: bool, dtype: str, correction: float = 0.0
) -> Array:
    axes = axis if axis is None or type(axis) is int else layout.integers(axis)
    op, view, kind, _ = _plan_reduce(function, x._view, axes, bool(keepdims), dtype, correction)
    return Array(compute(op, (x._block,)), view, kind)


@planner
def _plan_reduce(
    function: str, view: View, axis: Axes, keepdims: bool, dtype: str, correction: float
) -> Plan:
    """The device reduces the last axes of a view, so those asked for are moved there."""
    is_of_a_scalar = not view.shape and axis in (0, -1)
    axes = layout.some_axes(None if is_of_a_scalar else axis, len(view.shape))
    if function in _WITHOUT_IDENTITY and 0 in [view.shape[axis] for axis in axes]:
        raise ValueError(f"there is no {function} of zero elements: {view} on the axes {axes}")
    source = layout.permuted(view, [*layout.other_axes(axes, len(view.shape)), *sorted(axes)])
    operation = Reduce(function, source, len(axes), dtype, correction)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(view.shape))
    return value_plan(operation, kept if keepdims else operation.shape)


def scan(function: str, x: Array, axis: int) -> Array:
    """Of an associative function."""
    source, axis, back = _in_memory_order(_widened(x), axis)
    return as_dtype(_permuted(run(Scan, function, source, axis), back), x._view.dtype)


def sort(x: Array, axis: int, *, gives_indices: bool = False, kth: Shape = ()) -> Array:
    if gives_indices:
        return run(Sort, _widened(x), axis, True, kth)
    source, axis, back = _in_memory_order(_widened(x), axis)
    return as_dtype(_permuted(run(Sort, source, axis, False, kth), back), x._view.dtype)


def search(table: Array, values: Array, is_right: bool) -> Array:
    dtype = dtypes.widened(dtypes.promote((table._view.dtype, values._view.dtype)))
    found = run(Search, as_dtype(table, dtype), as_dtype(values, dtype).reshape(-1), is_right)
    return as_result(found, values.shape)


def take(x: Array, indices: Array, axis: int) -> Array:
    """The indices are int64."""
    if indices.size and not x.shape[axis]:
        raise IndexError("cannot take from an axis of size 0")
    shape = layout.checked(layout.replaced(x.shape, axis, *indices.shape))
    return as_result(
        run(Take, x, indices if indices.ndim == 1 else indices.reshape(-1), axis), shape
    )


def flat_nonzero(x: Array) -> Array:
    """It waits, to learn the result's length."""
    mask = as_dtype(x, "bool")
    return run(Nonzero, mask, reduce("sum", mask, None, False, "int64").item())


def combine(function: str, base: Array, indices: Array, values: Array) -> Array:
    """A copy of `base` after `function.at` on its rows. The values have one for each index."""
    if len(indices) and not len(base):
        raise IndexError("an axis of size 0 has no indices")
    dtype, width = dtypes.widened(base._view.dtype), prod(base.shape[1:])
    rows = Array((wide := as_dtype(values, dtype))._block, wide._view)
    rows._view = layout.broadcast(rows._view, (len(indices), *base.shape[1:]))
    matrix = as_dtype(base, dtype).reshape(len(base), width)
    result = run(Combine, function, matrix, indices, rows.reshape(len(indices), width))
    return as_dtype(as_result(result, base.shape), base._view.dtype)


def _widened(x: Array) -> Array:
    return as_dtype(x, dtypes.widened(x._view.dtype))


def _in_memory_order(x: Array, axis: int) -> tuple[Array, int, list[int]]:
    order = list(layout.memory_order([x._view], x.ndim))
    return _permuted(x, order), order.index(axis), layout.inverse(order)


def _permuted(x: Array, order: list[int]) -> Array:
    return Array(x._block, layout.permuted(x._view, order))
