"""What calls a function of yours on parts of an array, or goes through its elements."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from cudaward._arrays.array import Array
from cudaward.xp._core import layout
from cudaward.xp._core.copies import stacked
from cudaward.xp._core.operands import (
    NAMES,
    beside,
    exported,
    on_device,
    public,
    through_host,
)
from cudaward.xp._functions.views import broadcast_to, expand_dims, moveaxis
from cudaward_proto.operations.views import Shape


@public
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Array:
    rows, axis = moveaxis(arr, axis, -1), layout.one_axis(axis, arr.ndim)
    batch = rows.shape[:-1]
    if 0 in batch:
        raise ValueError("apply_along_axis needs at least one row")
    parts = [beside(arr, func1d(rows[(*key, ...)], *args, **kwargs)) for key in np.ndindex(batch)]
    result = stacked(parts, 0, parts[0]._view.dtype).reshape(batch + parts[0].shape)
    return moveaxis(result, range(len(batch), result.ndim), range(axis, axis + parts[0].ndim))


@public
def apply_over_axes(func: Callable[..., Any], a: Array, axes: Any) -> Array:
    for axis in (layout.one_axis(each, a.ndim) for each in layout.integers(axes)):
        result = beside(a, func(a, axis))
        if a.ndim - result.ndim not in (0, 1):
            raise ValueError("the function must keep all the axes, or all but one")
        a = result if result.ndim == a.ndim else expand_dims(result, axis)
    return a


class vectorize:
    """NumPy's. Only the host can call a Python function, so this downloads and uploads."""

    def __init__(self, pyfunc: Any = None, *args: Any, **options: Any) -> None:
        self.pyfunc, self._settings = pyfunc, (args, options)
        if pyfunc is not None:
            self._on_host = np.vectorize(pyfunc, *args, **options)
            self.__name__, self.__doc__ = getattr(pyfunc, "__name__", None), self._on_host.__doc__

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.pyfunc is None:  # it decorates
            return vectorize(*args, *self._settings[0], **self._settings[1])
        return through_host(self._on_host, *args, **options)


@exported
def ndenumerate(arr: Any) -> Iterator[tuple[Shape, Array]]:
    (x,), _ = on_device(arr)
    return ((index, x[index]) for index in np.ndindex(x.shape))


class broadcast:
    """The shape that its operands broadcast to. It also goes through their elements together."""

    def __init__(self, *arrays: Any) -> None:
        given = on_device(*arrays)[0]
        self.shape = layout.common_shape(*(x.shape for x in given))
        self.ndim = self.nd = len(self.shape)
        self.size, self.numiter = prod(self.shape), len(given)
        self.iters = tuple(broadcast_to(x, self.shape).flat for x in given)

    @property
    def index(self) -> int:
        return max((each.index for each in self.iters), default=0)

    def reset(self) -> None:
        for each in self.iters:
            each.index = 0

    def __iter__(self) -> "broadcast":
        return self

    def __next__(self) -> tuple[Array, ...]:
        if not self.iters or self.index >= self.size:
            raise StopIteration
        return tuple(map(next, self.iters))


NAMES.update(vectorize=vectorize, broadcast=broadcast)
