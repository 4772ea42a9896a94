"""`x[key]` and `x[key] = value`. Integers and slices give a view, and arrays pick from one."""

import operator
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from cudaward._arrays.array import SCALAR, WRITABLE, Array
from cudaward._arrays.matmul import host_array
from cudaward.xp._core import folds, layout, writes
from cudaward.xp._core.copies import as_dtype, element
from cudaward.xp._core.elementwise import apply
from cudaward.xp._core.operands import beside, connection_among
from cudaward_proto.operations.views import MAX_AXES, Shape, View

_ALL = slice(None)
_PASS_FOR_A_WAIT = {"cpu": 1 << 16, "gpu": 1 << 26}  # elements
_new = tuple.__new__  # a NamedTuple's own constructor takes twice as long


class Selection(NamedTuple):
    """What a key with arrays picks: `take` of these."""

    view: View
    axis: int
    indices: Array
    are_distinct: bool


def get_item(x: Array, key: Any) -> Array:
    items: Any = key if type(key) is tuple else (key,)
    if (view := _slice(x._view, items)) is None:
        items = _checked_items(x, items)
        if _picks_a_view(x, items):
            items = [int(item) if type(item) is Array else item for item in items]
        if (view := _slice(x._view, items)) is None:
            view, axis, indices, _ = _select(x, items)
            return folds.take(Array(x._block, view), indices, axis)
    if view.shape:
        return x._viewed(view)
    if ... not in items:
        return element(x, view)
    if x._kind != SCALAR:
        return x._viewed(view)
    return Array((copy := element(x, view))._block, copy._view)


def set_item(x: Array, key: Any, value: Any) -> None:
    if x._kind != WRITABLE:
        writes.writable(x)
    items: Any = key if type(key) is tuple else (key,)
    view = _slice(x._view, items) or _slice(x._view, items := _checked_items(x, items))
    if view:
        writes.assign(x, view, value)
        return
    values = writes.as_values(x, value)
    (mask, *others) = [item for item in items if not _is_basic(item)]
    if not others and type(mask) is Array and _is_mask(mask) and values.size == 1:
        view, axes, _ = _with_arrays_as_slices(x._view, items)
        # Finding a smaller mask's positions takes a wait, but spares a pass over the target.
        is_cheap = prod(view.shape) <= _PASS_FOR_A_WAIT[x._block.session.welcome.kind]
        if is_cheap or len(axes[0]) == len(view.shape):
            spread = mask.reshape(*mask.shape, *[1] * (len(view.shape) - axes[0].start - mask.ndim))
            writes.assign(x, view, values.reshape(()), spread)
            return
    view, axis, indices, are_distinct = _select(x, items)
    writes.put(x, view, axis, indices, values, are_distinct)


def select(x: Array, key: Any) -> Selection:
    """Any key, as one with an array."""
    items = _checked_items(x, key if type(key) is tuple else (key,))
    if view := _slice(x._view, items):
        row = View(view.dtype, (1, *view.shape), (0, *view.strides), view.offset)
        return Selection(row, 0, beside(x, 0), True)
    return _select(x, items)


def as_indices(x: Array, given: Any, size: int, axis: int) -> Array:
    """For an axis of that size. Those from the host are checked at once."""
    return beside(x, _checked(_integers(_as_array(x, given)), size, axis))


def unravel(positions: Any, shape: Shape) -> list[Any]:
    indices = []
    for size in shape[:0:-1]:
        rest = positions // max(size, 1)
        indices.append(positions - rest * size)
        positions = rest
    return [positions, *indices[::-1]]


def _slice(view: View, items: Any) -> View | None:
    """None unless each item is an int, a slice, None or an ellipsis."""
    dtype, sizes, steps, offset = view
    shape, strides, axis, has_ellipsis = [], [], 0, False
    for item in items:
        kind = type(item)
        if kind is slice and axis < len(sizes):
            start, stop, step = item.indices(sizes[axis])
            length = stop - start if step == 1 and stop > start else len(range(start, stop, step))
            shape.append(length)
            strides.append(steps[axis] * step if length > 1 else steps[axis])
            offset += steps[axis] * start
            axis += 1
        elif kind is int and axis < len(sizes):
            if not -sizes[axis] <= item < sizes[axis]:
                if all(map(_is_basic, items)):
                    raise _out_of_bounds(item, axis, sizes[axis])
                return None
            offset += steps[axis] * (item % sizes[axis])
            axis += 1
        elif item is None:
            shape.append(1)
            strides.append(0)
        elif item is ... and not has_ellipsis:
            skipped = max(len(sizes) - sum([type(each) in (int, slice) for each in items]), 0)
            shape += sizes[axis : axis + skipped]
            strides += steps[axis : axis + skipped]
            axis, has_ellipsis = axis + skipped, True
        else:
            return None
    whole = (*shape, *sizes[axis:])
    if 0 in whole or len(whole) > MAX_AXES:
        return layout.strided(dtype, whole, whole, 0)
    return _new(View, (dtype, whole, (*strides, *steps[axis:]), offset))


def _is_basic(item: Any) -> bool:
    return type(item) in (int, slice) or item is None or item is ...


def _is_mask(item: Any) -> bool:
    return bool(item.dtype.kind == "b")


def _checked_items(x: Array, items: Any) -> list[Any]:
    """Each is basic, or a mask or an array of int64, on the host or on the device."""
    checked = []
    for item in items:
        if isinstance(item, Array | np.ndarray | list | tuple | range | bool | np.bool_):
            item = _as_array(x, item)
            try:
                item = item if _is_mask(item) else _integers(item)
            except TypeError as error:
                raise IndexError(str(error)) from None
        elif not _is_basic(item):
            if not hasattr(item, "__index__") and not hasattr(item, "__len__"):
                raise IndexError(
                    "only integers, slices, ..., None and arrays of integers or booleans are "
                    f"indices, not a {type(item).__name__}"
                )
            is_number = not hasattr(item, "__len__")
            item = operator.index(item) if is_number else _checked_items(x, [np.asarray(item)])[0]
        checked.append(item)
    if sum(item is ... for item in checked) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if (used := sum(map(_axes_used, checked))) > x.ndim:
        raise IndexError(f"too many indices: the array has {x.ndim} axes, and {used} were indexed")
    return checked


def _as_array(x: Array, given: Any) -> Any:
    if connection_among((given,)):
        return beside(x, given)
    host = host_array(given)
    return (
        host if host.size or hasattr(given, "dtype") else host.astype(np.int64)
    )  # [] is of floats


def _integers(indices: Any) -> Any:
    if indices.dtype.kind not in "biu":
        raise TypeError(f"arrays of indices must be of integers or booleans, not {indices.dtype}")
    if type(indices) is Array:
        return as_dtype(indices, "int64")
    return indices.astype(np.int64, copy=False)


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if not _is_basic(item) and _is_mask(item) else 1


def _picks_a_view(x: Array, items: list[Any]) -> bool:
    """NumPy's scalars index as integers do. It matters unless they pick one element, a copy."""
    arrays = [item for item in items if not _is_basic(item)]
    if not all(
        type(each) is Array and each._kind == SCALAR and not _is_mask(each) for each in arrays
    ):
        return False
    return len(items) != x.ndim or not all(type(item) in (int, Array) for item in items)


def _with_arrays_as_slices(view: View, items: Any) -> tuple[View, list[range], list[int]]:
    """Also gives the axes that each array has in that view, and its first in the original."""
    rest = len(view.shape) - sum(map(_axes_used, items))
    basic, axes, originals, axis, original = [], [], [], 0, 0
    for item in items:
        used = rest if item is ... else _axes_used(item)
        if _is_basic(item):
            basic.append(item)
            axis += 0 if type(item) is int else 1 if item is None else used
        else:
            if _is_mask(item) and item.shape != (own := view.shape[original : original + used]):
                raise IndexError(f"a mask of the shape {item.shape} does not match the axes {own}")
            basic += [_ALL] * used or [None]
            axes.append(range(axis, axis := axis + (used or 1)))
            originals.append(original)
        original += used
    sliced = _slice(view, basic)
    assert sliced
    return sliced, axes, originals


def _select(x: Array, items: Any) -> Selection:
    """NumPy's rule: the axes of the index arrays replace neighbouring axes, or else come first."""
    view, spans, originals = _with_arrays_as_slices(x._view, items)
    places = [n for n, item in enumerate(items) if type(item) is int or not _is_basic(item)]
    first = spans[0][0] if places[-1] - places[0] == len(places) - 1 else 0
    indexed = [axis for span in spans for axis in span]
    others = layout.other_axes(indexed, len(view.shape))
    arrays = [item for item in items if not _is_basic(item)]
    parts = []  # the indices for one axis, its size and stride, and its number in the original
    for item, span, original in zip(arrays, spans, originals, strict=True):
        own = layout.permuted(view, span)
        if not _is_mask(item):
            parts.append((item, own.shape[0], own.strides[0], original))
            continue
        positions = folds.flat_nonzero(item) if type(item) is Array else np.flatnonzero(item)
        own = layout.reshaped(own, (prod(own.shape),)) or own
        each = unravel(positions, own.shape), own.shape, own.strides, [original] * len(own.shape)
        parts += zip(*each, strict=True)
    indices, size, stride, shift = _as_one_axis(parts)
    dtype, shape, strides, offset = layout.permuted(view, others)
    shape, strides = (
        (*shape[:first], size, *shape[first:]),
        (*strides[:first], stride, *strides[first:]),
    )
    selected = layout.strided(dtype, shape, strides, offset + shift)
    return Selection(selected, first, beside(x, indices), len(arrays) == 1 and _is_mask(arrays[0]))


def _as_one_axis(parts: list[tuple[Any, int, int, int]]) -> tuple[Any, int, int, int]:
    """Indices into an axis that passes through all of these; and its size, stride and offset."""
    if len(parts) == 1:
        ((indices, size, stride, axis),) = parts
        return _checked(indices, size, axis), size, stride, 0
    try:
        layout.common_shape(*(part[0].shape for part in parts))
    except ValueError as error:
        raise IndexError(f"shape mismatch between indices: {error}") from None
    unit = gcd(*(stride for _, size, stride, _ in parts if size > 1)) or 1
    total, lowest, span = None, 0, 1
    for indices, size, stride, axis in parts:
        step = stride // unit if size > 1 else 0
        lowest, span = lowest + min((size - 1) * step, 0), span + (size - 1) * abs(step)
        if type(indices) is Array:
            offsets = apply("offset", indices, size, step)
        else:
            offsets = _checked(indices, size, axis) % max(size, 1) * step
        total = offsets if total is None else total + offsets
    assert total is not None
    is_empty = any(not part[1] for part in parts)
    return total - lowest if lowest else total, 0 if is_empty else span, unit, lowest * unit


def _checked(indices: Any, size: int, axis: int) -> Any:
    if type(indices) is not Array and indices.size:
        for index in indices.min(), indices.max():
            if not -size <= index < size:
                raise _out_of_bounds(index, axis, size)
    return indices


def _out_of_bounds(index: int, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
