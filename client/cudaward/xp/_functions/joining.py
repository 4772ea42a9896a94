"""New arrays made of pieces of others."""

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from cudaward._arrays.array import Array
from cudaward.xp._core import dtypes, folds, layout, writes
from cudaward.xp._core.copies import as_dtype, filled, join, stacked
from cudaward.xp._core.layout import Axes
from cudaward.xp._core.operands import (
    NAMES,
    Operand,
    Out,
    beside,
    deliver,
    exported,
    on_device,
    public,
)
from cudaward.xp._functions.ufunc import expand
from cudaward.xp._functions.views import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_to,
    expand_dims,
    moveaxis,
    sliced,
)


@public
def concatenate(
    arrays: Sequence[Operand],
    /,
    axis: int | None = 0,
    out: Out = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    parts, name = _with_dtype(arrays, dtype, casting)
    if axis is None:
        parts, axis = [part.reshape(-1) for part in parts], 0
    if not (first := parts[0].shape):
        raise ValueError("arrays with no axes cannot be concatenated")
    axis = layout.one_axis(axis, len(first))
    for shape in {part._view.shape for part in parts}:
        if len(shape) != len(first) or layout.replaced(shape, axis, first[axis]) != first:
            raise ValueError(f"cannot concatenate the shapes {first} and {shape} on axis {axis}")
    return writes.into(out, join(parts, axis, name), casting)


@public
def stack(
    arrays: Sequence[Array],
    axis: int = 0,
    out: Out = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    parts, name = _with_dtype(arrays, dtype, casting)
    return writes.into(out, stacked(parts, operator.index(axis), name), casting)


def _with_dtype(arrays: Any, dtype: Any, casting: str) -> tuple[list[Array], str]:
    if not (parts := list(arrays)):
        raise ValueError("need at least one array to join")
    own = {part._view.dtype for part in parts}
    name = dtypes.promote(own) if dtype is None else dtypes.name_of(dtype)
    for each in own:
        dtypes.require_cast(each, name, casting)
    return parts, name


@public
def hstack(tup: Sequence[Array], **options: Any) -> Array:
    parts = list(map(atleast_1d, tup))
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1), **options)


@public
def vstack(tup: Sequence[Array], **options: Any) -> Array:
    return concatenate(list(map(atleast_2d, tup)), 0, **options)


@public
def dstack(tup: Sequence[Array]) -> Array:
    return concatenate(list(map(atleast_3d, tup)), 2)


@public
def column_stack(tup: Sequence[Array]) -> Array:
    return concatenate([part.reshape(part.size, 1) if part.ndim < 2 else part for part in tup], 1)


NAMES.update(concat=concatenate, row_stack=vstack)


@exported
def block(arrays: Any) -> Any:
    def leaves(nest: Any, depth: int) -> list[tuple[Any, int]]:
        if type(nest) is tuple:
            raise TypeError("block arranges its pieces by lists, not by tuples")
        if type(nest) is list and not nest:
            raise ValueError("a list of pieces cannot be empty")
        return (
            [x for each in nest for x in leaves(each, depth + 1)]
            if type(nest) is list
            else [(nest, depth)]
        )

    given, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("the lists of block must all be nested to one depth")
    pieces, to_host = on_device(*given)
    ndim, remaining = max(depths[0], *(piece.ndim for piece in pieces)), iter(pieces)

    def build(nest: Any, axis: int) -> Array:
        if axis:
            return concatenate([build(each, axis + 1) for each in nest], axis)
        piece = next(remaining)
        return piece.reshape((1,) * (ndim - piece.ndim) + piece.shape)

    return deliver(build(arrays, -depths[0]) if depths[0] else pieces[0].copy(), to_host)


@public
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@public
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = along(arr, axis)
    length = arr.shape[axis]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        place = range(length)[obj]
        return concatenate([sliced(arr, axis, 0, place), sliced(arr, axis, place + 1, None)], axis)
    if not isinstance(obj, slice):
        obj = obj if hasattr(obj, "dtype") or not len(obj) else beside(arr, obj)
        if getattr(obj, "dtype", None) == np.bool_ and obj.shape != (length,):
            raise ValueError(f"a mask for delete must be a vector of length {length}")
    is_kept = filled(arr._block.connection, "bool", (length,), True)
    is_kept[obj] = False
    return folds.take(arr, folds.flat_nonzero(is_kept), axis)


@public
def insert(arr: Array, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr, axis = along(arr, axis)
    length, connection = arr.shape[axis], arr._block.connection
    places = np.asarray(range(length)[obj] if isinstance(obj, slice) else obj)
    places = np.flatnonzero(places) if places.dtype.kind == "b" else places
    if places.ndim > 1 or (places.size and places.dtype.kind not in "iu"):
        raise ValueError("insert takes one place, or a vector of them")
    if ((places < -length) | (places > length)).any():
        raise IndexError(f"a place is out of bounds for axis {axis} with size {length}")
    places, values = places.astype(int), writes.as_values(arr, values)
    places[places < 0] += length
    if places.size == 1:
        values = values[(None,) * (arr.ndim - values.ndim)] if values.ndim < arr.ndim else values
        values = values if places.ndim else moveaxis(values, 0, axis)
        middle = broadcast_to(values, layout.replaced(arr.shape, axis, values.shape[axis]))
        parts = sliced(arr, axis, 0, places.item()), middle, sliced(arr, axis, places.item(), None)
        return join(parts, axis, arr._view.dtype)
    places[places.argsort(kind="stable")] += np.arange(places.size)
    result = filled(
        connection, arr._view.dtype, layout.replaced(arr.shape, axis, length + places.size), 0
    )
    is_old = filled(connection, "bool", (result.shape[axis],), True)
    is_old[places] = False
    before = (slice(None),) * axis
    result[(*before, places)], result[(*before, is_old)] = values, arr
    return result


def along(x: Array, axis: int | None) -> tuple[Array, int]:
    """With no axis, a function works along all the elements."""
    if axis is None or not x.ndim:
        return x.reshape(-1), layout.one_axis(axis or 0, 1)
    return x, layout.one_axis(axis, x.ndim)


@public
def roll(a: Array, shift: Any, axis: Axes = None) -> Array:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    shifts, axes = layout.integers(shift), layout.integers(axis)
    (pairs,) = layout.common_shape((len(shifts),), (len(axes),))
    for pair in range(pairs):
        place = layout.one_axis(axes[pair % len(axes)], a.ndim)
        cut = -shifts[pair % len(shifts)] % (a.shape[place] or 1)
        a = join([sliced(a, place, cut, None), sliced(a, place, None, cut)], place, a._view.dtype)
    return a if pairs else a.copy()


@public
def tile(A: Array, reps: Any) -> Array:
    counts = layout.integers(reps)
    ndim = max(len(counts), A.ndim)
    counts = (1,) * (ndim - len(counts)) + counts
    x = A.reshape((1,) * (ndim - A.ndim) + A.shape)
    shape = tuple(map(prod, zip(counts, x.shape, strict=True)))
    for axis in reversed(range(ndim)):
        if counts[axis] != 1:
            x = _repeated(x, axis, counts[axis])
    return x.reshape(shape, copy=True)


@public
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    """With counts on the device, it waits to learn the result's length."""
    a, axis = along(a, axis)
    length = a.shape[axis]
    if type(repeats) is not int:
        counts = beside(a, repeats)
        if counts.size:
            dtypes.require_cast(counts._view.dtype, "int64", "same_kind")
        if counts.size != 1:
            if counts.shape != (length,) or (counts < 0).any():
                raise ValueError(f"repeat needs {length} counts, none of them negative")
            return folds.take(a, expand(as_dtype(counts, "int64"))[0], axis)
        repeats = counts.item()
    shape = layout.replaced(a.shape, axis, length * repeats)
    return _repeated(a, axis + 1, repeats).reshape(shape, copy=True)


def _repeated(x: Array, axis: int, times: int) -> Array:
    """A view with a new axis, along which the array repeats."""
    x = expand_dims(x, axis)
    return broadcast_to(x, layout.replaced(x.shape, axis, times))


@public
def resize(a: Array, new_shape: Any) -> Array:
    shape = layout.checked(layout.integers(new_shape))
    if not a.size:
        return filled(a._block.connection, a._view.dtype, shape, 0)
    size = prod(shape)
    return tile(a.reshape(-1)[:size], -(-size // a.size))[:size].reshape(shape)
