"""Reductions in NumPy. Sums of 16-bit floats are kept in float32, as on a GPU."""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from cudaward_kernels.cpu import elements
from cudaward_kernels.cpu.elements import Elements, need_scratch, store, values, viewer
from cudaward_kernels.cpu.slabs import HostSlabs
from cudaward_kernels.device import Program
from cudaward_proto.errors import ProtocolError
from cudaward_proto.messages import Place
from cudaward_proto.operations.arrays import Reduce
from cudaward_proto.operations.views import HALVES, ITEM_SIZES, Shape, View

_Reducer = Callable[[Elements, Elements], object]  # from the stored source into the result

_FOLDS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "nanmin": np.fmin,
    "nanmax": np.fmax,
    "any": np.logical_or,
    "all": np.logical_and,
}
_FEW_TOTALS = 4096  # up to this many, the sums of blocks are added up in double precision


def prepare(operation: Reduce, slabs: HostSlabs) -> Program:
    reduce, source = _reducer(operation), viewer(operation.source, slabs)
    target = viewer(View.dense(operation.result_dtype, operation.shape), slabs)
    return lambda result, inputs, constants: reduce(source(inputs[0]), target(result))  # type: ignore[return-value]


def can_accumulate(operation: Reduce) -> bool:
    """Whether it can go on from one block to the next. A complex product's order shows in NaNs."""
    is_complex_product = operation.function == "prod" and "complex" in operation.result_dtype
    return operation.function in (*_FOLDS, "mean") and not is_complex_product


class Blockwise:
    """Reduces the blocks of a chain, whose axes are `axes` of the operation's source."""

    def __init__(self, operation: Reduce, axes: tuple[int, ...], slabs: HostSlabs) -> None:
        self._operation, self._axes = operation, axes
        self._kept = axes[: len(operation.shape)]
        self._target = viewer(View.dense(operation.result_dtype, operation.shape), slabs)
        self._reducer = cache(self._reducer_of)

    def whole(self, x: Elements, result: Place) -> None:
        self._reducer(self._operation.source.shape, None)(
            x.transpose(self._axes), self._target(result)
        )

    def begin(self, result: Place, cut: int) -> "Blockwise":
        """Blocks span the axes after `cut`."""
        function, _, _, dtype, _ = operation = self._operation
        self._out = self._totals = self._target(result)
        self._split = [axis for axis in self._axes if axis <= cut and axis not in self._kept]
        self._partial = None
        if self._split:
            wide = np.dtype("float32" if dtype in HALVES else dtype)
            self._partial, self._fold = wide.name, _FOLDS.get(function, np.add)
            if wide.kind in "fc" and prod(operation.shape) <= _FEW_TOTALS and self._fold is np.add:
                wide = np.promote_types(wide, np.float64)
            if wide.name != dtype:
                need_scratch(wide.itemsize * self._out.size)
                self._totals = np.empty(operation.shape, wide)
        return self

    def add(self, key: tuple[slice, ...], x: Elements) -> None:
        x = x.transpose(self._axes)
        kept: Any = (*[key[n] if n < len(key) else slice(None) for n in self._kept], ...)
        out = self._totals[kept]
        is_first = not any([key[axis].start for axis in self._split])  # noqa: C419
        if self._partial is None:
            self._reducer(x.shape, None)(x, out)
            return
        if x.size == out.size and x.dtype == self._partial and x.dtype.kind != "b":
            part = x.reshape(out.shape)
        else:
            self._reducer(x.shape, self._partial)(x, part := np.empty(out.shape, self._partial))
        if is_first:
            out[...] = part
        else:
            self._fold(out, part, out=out)

    def end(self) -> None:
        function, source, _, dtype, _ = self._operation
        if self._partial and function == "mean":
            _divide(self._totals, prod(source.shape) // self._totals.size)
        if self._totals is not self._out:
            store(self._out, dtype, self._totals)
        del self._out, self._totals

    def _reducer_of(self, shape: Shape, partial: str | None) -> _Reducer:
        """Of a block with that shape. A partial result is in that dtype, and a mean's is a sum."""
        operation = self._operation._replace(source=View.dense(self._operation.source.dtype, shape))
        if partial and operation.function == "mean":
            return _fold(operation._replace(function="sum"), False)
        return _fold(operation, _rounds(operation)) if partial else _reducer(operation)


def _reducer(operation: Reduce) -> _Reducer:
    function, view, dtype = operation.function, operation.source, operation.result_dtype
    wide = np.dtype("float32" if dtype in HALVES else dtype)
    axes = tuple(range(len(operation.shape), len(view.shape)))
    count = prod(view.shape[len(operation.shape) :])
    copies = view.dtype == "bfloat16"
    if function in _FOLDS:
        reduce, copies = _fold(operation, _rounds(operation)), copies or _rounds(operation)
    elif function == "mean":
        reduce = _mean(view.dtype, axes, count)
    elif function in ("var", "std"):
        reduce, copies = _spread(operation, axes, count), True
    elif function in ("argmin", "argmax"):
        reduce, copies = _position(operation, count), copies or not view.is_dense
    else:
        raise ProtocolError(f"there is no reduction named {function!r:.40}")
    scratch = copies * prod(view.shape) * max(ITEM_SIZES[view.dtype], wide.itemsize)

    def with_temporaries(x: Elements, out: Elements) -> None:
        need_scratch(scratch)
        reduce(x, totals := np.empty(out.shape, wide) if dtype in HALVES else out)
        if totals is not out:
            store(out, dtype, totals)

    return with_temporaries if copies or dtype in HALVES else reduce


def _rounds(operation: Reduce) -> bool:
    """A ufunc cannot round to one dtype and add in another, and warns of a lost imaginary part."""
    own, dtype = operation.source.dtype, operation.result_dtype
    loses_imaginary = own.startswith("complex") and not dtype.startswith(("complex", "bool"))
    return own != dtype and (dtype in HALVES or loses_imaginary)


def _fold(operation: Reduce, rounds: bool) -> _Reducer:
    function, (own, shape, _, _), reduced, dtype, _ = operation
    fold, axes = _FOLDS[function].reduce, tuple(range(len(shape) - reduced, len(shape)))
    if (function, own, dtype, reduced) == ("sum", "bool", "int64", len(shape)):
        return lambda x, out: out.fill(np.count_nonzero(x))
    if rounds or own == "bfloat16":
        cast = dtype if rounds else own
        return lambda x, out: fold(elements.converted(x, own, cast), axes, out.dtype, out)
    return lambda x, out: fold(x, axes, out.dtype, out)


def _mean(own: str, axes: tuple[int, ...], count: int) -> _Reducer:
    def mean(x: Elements, out: Elements) -> None:
        np.add.reduce(values(x, own), axes, out.dtype, out=out)
        _divide(out, count)

    return mean


def _spread(operation: Reduce, axes: tuple[int, ...], count: int) -> _Reducer:
    """In two passes: the sum of the squares less the square of the sum cancels its digits away."""
    own = operation.source.dtype
    freedom = max(count - operation.correction, 0)

    def spread(x: Elements, out: Elements) -> None:
        x = values(x, own)
        dtype = x.dtype if x.dtype.kind == "c" else out.dtype
        mean = np.asarray(np.add.reduce(x, axes, dtype, keepdims=True))
        _divide(mean, count)
        squares = np.asarray(np.subtract(x, mean, dtype=dtype))
        if dtype.kind == "c":
            real, imag = squares.real, squares.imag
            squares = np.add(np.square(real, real), np.square(imag, imag), real)
        else:
            np.square(squares, squares)
        np.add.reduce(squares, axes, out.dtype, out=out)
        _divide(out, freedom)
        if operation.function == "std":
            np.sqrt(out, out)

    return spread


def _divide(totals: Elements, count: float) -> None:
    np.divide(totals, np.float64(count), totals)


def _position(operation: Reduce, count: int) -> _Reducer:
    find, own = getattr(np.ndarray, operation.function), operation.source.dtype
    shape = (*operation.shape, count)
    return lambda x, out: find(values(x, own).reshape(shape), -1, out)
