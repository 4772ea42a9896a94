"""The class of elementwise functions, with NumPy's keywords and methods."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from cudaward._arrays.array import Array
from cudaward._connection.registry import connection_for
from cudaward.xp._core import dtypes, folds, indexing, layout, writes
from cudaward.xp._core.copies import as_dtype, cast, count, filled, join, stacked
from cudaward.xp._core.elementwise import apply, apply_binary, apply_into, apply_unary, numpy_loop
from cudaward.xp._core.layout import Axes
from cudaward.xp._core.operands import (
    NAMES,
    Out,
    Target,
    accepts_host,
    beside,
    connection_among,
    deliver,
    is_for_numpy,
    through_host,
    to_array,
)
from cudaward.xp._core.plans import as_result
from cudaward_proto.operations.arrays import ASSOCIATIVE

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "fmax": "nanmax",
    "fmin": "nanmin",
    "logical_and": "all",
    "logical_or": "any",
}
_IN_ANY_ORDER = ASSOCIATIVE | {*_REDUCTIONS, "logical_xor", "hypot", "gcd", "logaddexp2"}
_KEYWORDS: dict[str, Any] = {
    "where": True,
    "casting": "same_kind",
    "order": "K",
    "dtype": None,
    "subok": True,
}


class ufunc:
    """`name` is NumPy's. It is one of the device's primitives, or is computed from others."""

    __module__ = "cudaward.xp"

    def __init__(
        self, name: str, nin: int, primitive: str | None, compute: Any = None, nout: int = 1
    ) -> None:
        self.__name__, self.nin, self.nout, self.nargs = name, nin, nout, nin + nout
        self.__doc__ = f"`numpy.{name}`, on the device."
        self.identity = getattr(getattr(np, name, None), "identity", None)
        self.primitive = primitive
        self.apply: Callable[..., Any] = compute or partial(
            apply_unary if nin == 1 else apply_binary, str(primitive)
        )
        NAMES[name] = self

    def __call__(self, *args: Any, **options: Any) -> Any:
        if is_for_numpy(args, options) and hasattr(np, self.__name__):
            return through_host(getattr(np, self.__name__), *args, **options)
        if len(args) == self.nin and not options:
            return self.apply(*args)
        if not self.nin <= len(args) <= self.nargs:
            raise TypeError(f"{self.__name__} takes {self.nin} operands, not {len(args)}")
        given = options.pop("out", args[self.nin :] or None)
        outs = given if type(given) is tuple else (given,) * (1 if given is not None else self.nout)
        if len(outs) != self.nout or options.keys() - _KEYWORDS.keys():
            raise TypeError(f"{self.__name__} takes {self.nout} `out`, and {', '.join(_KEYWORDS)}")
        where, casting, order, dtype, _ = (_KEYWORDS | options).values()
        operands = (
            args[: self.nin] if dtype is None else self._cast(args[: self.nin], dtype, casting)
        )
        if self.primitive and outs[0] is not None and where is True:
            apply_into(self.primitive, writes.writable(outs[0]), operands, casting)
            return outs[0]
        if connection := connection_among([*outs, where]):
            operands = _with_an_array(operands, connection)
        results = self.apply(*operands) if self.nout > 1 else (self.apply(*operands),)
        for result, out in zip(results, outs, strict=True):
            if out is not None:
                copy_to(out, result, casting, where)
        finished = tuple(
            _in_order(result, order) if out is None else out
            for result, out in zip(results, outs, strict=True)
        )
        return finished if self.nout > 1 else finished[0]

    def __repr__(self) -> str:
        return f"<cudaward ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__

    @property
    def __signature__(self) -> Signature:
        names = ["x"] if self.nin == 1 else ["x1", "x2"]
        return Signature(
            [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
            + [Parameter("out", Parameter.POSITIONAL_OR_KEYWORD, default=None)]
            + [Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in _KEYWORDS.items()]
        )

    @accepts_host
    def outer(self, A: Array, B: Array, /, **options: Any) -> Any:
        return self(A.reshape(A.shape + (1,) * B.ndim), B, **options)

    @accepts_host
    def reduce(
        self,
        array: Array,
        axis: Axes = 0,
        dtype: Any = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        name, reduction = self._fold_dtype(array, dtype, out), _REDUCTIONS.get(self.__name__)
        if reduction in folds.EXTREMES:
            array = as_dtype(array, name)
        if reduction and initial is None and where is True:
            return writes.into(out, folds.reduce(reduction, array, axis, keepdims, name), "unsafe")
        axes = layout.some_axes(axis if array.ndim else None, array.ndim)
        neutral = initial if self.identity is None else self.identity
        is_empty = not prod(array.shape[each] for each in axes)
        if neutral is None and (is_empty or where is not True):
            raise ValueError(f"{self.__name__} has no identity, so this reduction needs `initial`")
        if self.__name__ not in _IN_ANY_ORDER and (len(axes) > 1 or where is not True):
            raise ValueError(f"{self.__name__} reduces only one axis, and takes no `where`")
        array = as_dtype(array, name)
        if where is not True:
            mask = _broadcast(as_mask(array, where), array.shape)
            array = apply("where", mask, array, _number(array, neutral))
        kept = tuple(1 if each in axes else size for each, size in enumerate(array.shape))
        shape = (
            kept if keepdims else tuple(array.shape[n] for n in layout.other_axes(axes, len(kept)))
        )
        first = (
            None
            if initial is None
            else _broadcast(as_dtype(writes.as_values(array, initial), name), shape)
        )
        if is_empty:
            result = (_broadcast(_number(array, neutral), shape) if first is None else first).copy()
        elif reduction:
            result = folds.reduce(reduction, array, axes, keepdims, name)
            result = result if first is None else self.apply(first, result)
        else:
            rows = array.transpose(axes + layout.other_axes(axes, array.ndim))
            rows = rows.reshape(prod(array.shape[each] for each in axes), *shape)
            result = self._fold(rows if first is None else join([first[None], rows], 0, name))
        return writes.into(out, as_result(as_dtype(result, name)), "unsafe")

    @accepts_host
    def accumulate(self, array: Array, axis: int = 0, dtype: Any = None, out: Out = None) -> Array:
        name = self._fold_dtype(array, dtype, out)
        array, axis = as_dtype(array, name), layout.one_axis(axis, array.ndim)
        if function := self._associative(name):
            result = folds.scan(function, array, axis)
        elif self.__name__ == "subtract":
            first, rest = (array[(slice(None),) * axis + (n,)] for n in (slice(1), slice(1, None)))
            result = folds.scan("add", join([first, -rest], axis, name), axis)
        elif array.size:
            rows = (array[(slice(None),) * axis + (n,)] for n in range(array.shape[axis]))
            result = stacked(list(accumulate(rows, self.apply)), axis, name)
        else:
            result = array.copy()
        return writes.into(out, result, "unsafe")

    @accepts_host
    def reduceat(
        self, array: Array, indices: Any, axis: int = 0, dtype: Any = None, out: Out = None
    ) -> Array:
        name, axis = self._fold_dtype(array, dtype, out), layout.one_axis(axis, array.ndim)
        if not (function := self._associative(name)):
            raise TypeError(f"{self.__name__}.reduceat does not run on the device")
        rows = as_dtype(array, name).swapaxes(0, axis)
        starts = indexing.as_indices(rows, indices, len(rows), axis)
        if starts.ndim != 1 or (starts < 0).any():
            raise IndexError("the indices of reduceat are a vector, and none is negative")
        ends = join([starts[1:], beside(rows, [len(rows)])], 0, "int64")[: len(starts)]
        owners, ranks = expand(apply("maximum", ends - starts - 1, 0))
        result = folds.combine(function, rows[starts], owners, rows[starts[owners] + ranks + 1])
        return writes.into(out, result.swapaxes(0, axis).copy() if axis else result, "unsafe")

    def at(self, a: Target, indices: Any, b: Any = None, /) -> None:
        if (b is None) != (self.nin == 1) or self.nout > 1:
            raise ValueError(f"{self.__name__}.at takes {self.nin - 1} operands after the indices")
        view, axis, chosen, _ = indexing.select(writes.writable(a), indices)
        rows, values, function = Array(a._block, view).swapaxes(0, axis), [], None
        if b is not None:
            b = beside(a, b)
            function, b = self._as_associative(view.dtype, b)
            b = _broadcast(b, layout.replaced(view.shape, axis, *chosen.shape))
            values = [b.reshape(layout.replaced(view.shape, axis, chosen.size)).swapaxes(0, axis)]
        if function and rows.size == a.size and len(rows) <= _SPARSE * chosen.size + _FEW:
            rows[...] = folds.combine(function, rows, chosen.ravel(), *values)
        elif chosen.size:
            self._at_few(function, rows, apply("offset", chosen.ravel(), len(rows), 1), values)

    def _as_associative(self, dtype: str, values: Array) -> tuple[str | None, Array]:
        """A primitive that does the same once the values are cast, and those values; or None."""
        own, name = values._view.dtype, self.__name__
        wraps = name in ("add", "subtract", "multiply") and "int" in own and "int" in dtype
        rounds = dtypes.is_inexact(dtype) and dtypes.can_cast(own, dtype, "same_kind")
        if not (wraps or rounds or dtypes.can_cast(own, dtype, "safe")):
            return None, values
        if name == "subtract" and dtype != "bool":
            return "add", -as_dtype(values, dtype)
        return self._associative(dtype), values

    def _at_few(
        self, function: str | None, rows: Array, chosen: Array, values: list[Array]
    ) -> None:
        """It touches only the rows that are chosen."""
        order = folds.sort(chosen, 0, gives_indices=True)
        chosen, values = chosen[order], [each[order] for each in values]
        is_first = join([beside(rows, [True]), chosen[1:] != chosen[:-1]], 0, "bool")
        groups, starts = is_first.cumsum() - 1, folds.flat_nonzero(is_first)
        if function:
            distinct = chosen[starts]
            rows[distinct] = folds.combine(function, rows[distinct], groups, *values)
            return
        # Each round takes the next value for every row that has one.
        ranks = count(rows._block.connection, len(chosen)) - starts[groups]
        order = folds.sort(ranks, 0, gives_indices=True)
        rounds = count(rows._block.connection, int(ranks.max()) + 2)
        for start, stop in pairwise(folds.search(ranks[order], rounds, False).tolist()):
            part = order[start:stop]
            rows[chosen[part]] = self.apply(rows[chosen[part]], *(each[part] for each in values))

    def _cast(self, operands: Any, dtype: Any, casting: str) -> list[Any]:
        """To the dtypes in which NumPy would compute that one."""
        forms = tuple(map(dtype_of, operands))
        wanted = numpy_loop(self.__name__, forms, dtypes.name_of(dtype))
        for own, name in zip(forms, wanted, strict=False):
            dtypes.require_cast(
                dtypes.promote([own, name] if type(own) is type else [own]), name, casting
            )
        return [
            as_dtype(to_array(x, found), name)
            if (found := connection_among((x,)))
            else np.asarray(x, dtypes.named(name))
            for x, name in zip(operands, wanted, strict=False)
        ]

    def _fold_dtype(self, x: Array, dtype: Any, out: Out) -> str:
        if self.nin != 2 or self.nout != 1:
            raise ValueError(f"{self.__name__} does not take two operands and give one result")
        own = x._view.dtype
        if self.__name__.startswith("logical_"):
            return "bool"
        if dtype is not None:
            return dtypes.name_of(dtype)
        if self.__name__ not in ("add", "multiply"):
            return numpy_loop(self.__name__, (own, own))[2]
        own = {"b": "int64", "i": "int64", "u": "uint64"}.get(dtypes.kind(own), own)
        return dtypes.promote([own, out._view.dtype]) if type(out) is Array else own

    def _associative(self, dtype: str) -> str | None:
        """The primitive by which a device may fold this dtype, in any order."""
        name = self.__name__.replace("logical_", "bitwise_") if dtype == "bool" else self.__name__
        return name if name in ASSOCIATIVE and numpy_loop(name, (dtype,) * 2)[2] == dtype else None

    def _fold(self, rows: Array) -> Array:
        if len(rows) == 1:
            return rows[0].copy()
        if self.__name__ == "subtract":
            return self.apply(rows[0], rows[1:].sum(0, rows.dtype))  # type: ignore[no-any-return]
        if self.__name__ not in _IN_ANY_ORDER:
            *_, total = accumulate(rows, self.apply)
            return total  # type: ignore[no-any-return]
        half = len(rows) // 2
        pairs = self.apply(rows[:half], rows[half : 2 * half])
        return self._fold(
            join([pairs, rows[-1:]], 0, pairs._view.dtype) if len(rows) % 2 else pairs
        )


_SPARSE, _FEW = 16, 4096  # rows for each index, and in all, up to which `at` rewrites them all
NAMES["ufunc"] = ufunc


def composed(function: Callable[..., Any], nout: int = 1) -> ufunc:
    """The function gets Arrays, in the dtypes that NumPy's ufunc of that name computes in."""
    name, nin = function.__name__, function.__code__.co_argcount

    def compute(*operands: Any) -> Any:
        found, forms = connection_among(operands), tuple(map(dtype_of, operands))
        connection = found or connection_for(None)
        wanted = numpy_loop(name, forms) if hasattr(np, name) else [dtypes.promote(forms)] * nin
        arrays = [
            filled(connection, dtype, (), x)
            if type(x) in dtypes.WEAK_DEFAULTS
            else as_dtype(to_array(x, connection), dtype)
            for x, dtype in zip(operands, wanted, strict=False)
        ]
        return deliver(function(*arrays), found is None)

    return ufunc(name, nin, None, compute, nout)


def dtype_of(operand: Any) -> str | type:
    """A dtype's name, or the type of a Python scalar."""
    if type(operand) in dtypes.WEAK_DEFAULTS:
        return type(operand)
    if not hasattr(operand, "dtype"):
        connection = connection_among((operand,))
        operand = to_array(operand, connection) if connection else np.asarray(operand)
    return dtypes.of(operand)


def copy_to(target: Target, source: Any, casting: str, where: Any) -> None:
    dtype, own = writes.writable(target)._view.dtype, dtype_of(source)
    own = own if isinstance(own, str) else dtypes.promote([own, dtype])
    if not dtypes.can_cast(own, dtype, casting):
        dtypes.require_cast(own, dtype, casting)
    if np.ndim(source) > target.ndim and type(source) is Array and where is not True:
        source = _broadcast(source, target.shape)
    writes.assign(target, target._view, source, None if where is True else as_mask(target, where))


def as_mask(x: Array, where: Any) -> Array:
    if hasattr(where, "dtype"):
        dtypes.require_cast(dtypes.name_of(where.dtype), "bool", "safe")
    return as_dtype(beside(x, where), "bool")


def expand(counts: Array) -> tuple[Array, Array]:
    """Each position as many times as its count, and beside that 0, 1, 2 and so on. It waits."""
    connection, ends = counts._block.connection, counts.cumsum()
    total = int(ends[-1]) if len(ends) else 0
    ones = _broadcast(filled(connection, "int64", (), 1), ends.shape)
    marks = folds.combine("add", filled(connection, "int64", (total + 1,), 0), ends, ones)
    owners = marks[:-1].cumsum()
    return owners, count(connection, total) - (ends - counts)[owners]


def _with_an_array(operands: Any, connection: Any) -> list[Any]:
    """So that the result stays on the device."""
    if connection_among(operands):
        return list(operands)
    first = next((n for n, x in enumerate(operands) if type(x) not in dtypes.WEAK_DEFAULTS), 0)
    return [to_array(x, connection) if n == first else x for n, x in enumerate(operands)]


def _in_order(result: Any, order: str) -> Any:
    if order in ("K", "A", None):
        return result
    return cast(result, result._view.dtype, order) if type(result) is Array else result.copy(order)


def _number(x: Array, value: Any) -> Array:
    """In the array's dtype. The identity of bitwise_and is -1."""
    return as_dtype(beside(x, value), x._view.dtype)


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    return Array(x._block, layout.broadcast(x._view, shape))
