"""Sums, extremes, means and running totals, and their twins that pass over NaN."""

import operator
from collections.abc import Callable
from math import inf, nan
from typing import Any

from cudaward._arrays.array import Array
from cudaward.xp._core import dtypes, folds, layout, writes
from cudaward.xp._core.copies import as_dtype, filled, join
from cudaward.xp._core.elementwise import apply
from cudaward.xp._core.layout import Axes
from cudaward.xp._core.operands import NAMES, Out, public
from cudaward.xp._functions import elementwise  # noqa: F401  (it names the ufuncs)
from cudaward.xp._functions.joining import along
from cudaward.xp._functions.ufunc import as_mask
from cudaward.xp._functions.views import broadcast_to

_Function = Callable[..., Array]


def _named(name: str, function: _Function) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__module__ = "cudaward.xp"
    return public(function)


def _without_nan(x: Array, stand_in: float) -> Array:
    return apply("where", x != x, stand_in, x) if dtypes.is_inexact(x._view.dtype) else x


def _total(name: str, ufunc: Any) -> _Function:
    reduce, skips_nan = ufunc.reduce, name.startswith("nan")

    def total(
        a: Array,
        axis: Axes = None,
        dtype: Any = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        a = _without_nan(a, ufunc.identity) if skips_nan else a
        return reduce(a, axis, dtype, out, keepdims, initial, where)  # type: ignore[no-any-return]

    return _named(name, total)


def _extreme(name: str, ufunc: Any) -> _Function:
    reduce = ufunc.reduce

    def extreme(
        a: Array,
        axis: Axes = None,
        out: Out = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Array:
        return reduce(a, axis, None, out, keepdims, initial, where)  # type: ignore[no-any-return]

    return _named(name, extreme)


def _truth(name: str, ufunc: Any) -> _Function:
    def truth(
        a: Array, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: Any = True
    ) -> Array:
        return ufunc.reduce(a, axis, None, out, keepdims, None, where)  # type: ignore[no-any-return]

    return _named(name, truth)


def _position(name: str) -> _Function:
    function = name.removeprefix("nan")

    def position(
        a: Array, axis: int | None = None, out: Out = None, *, keepdims: bool = False
    ) -> Array:
        axis = axis if axis is None else operator.index(axis)
        if name != function and dtypes.is_inexact(a._view.dtype):
            if a.size and (a != a).all(axis).any():
                raise ValueError("All-NaN slice encountered")
            a = _without_nan(a, inf if function == "argmin" else -inf)
        return writes.into(out, folds.reduce(function, a, axis, keepdims, "int64"))

    return _named(name, position)


def _spread(name: str) -> _Function:
    function = name.removeprefix("nan")

    def spread(
        a: Array,
        axis: Axes = None,
        dtype: Any = None,
        out: Out = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Array | None = None,
        correction: float | None = None,
    ) -> Array:
        if correction is not None and ddof:
            raise ValueError("ddof and correction cannot both be given")
        lost = float(ddof if correction is None else correction)
        own = dtypes.inexact(a._view.dtype) if dtype is None else dtypes.name_of(dtype)
        if not dtypes.is_inexact(own):
            raise TypeError(f"{name} cannot be computed in {own}")
        if dtype is not None:
            a = as_dtype(a, dtypes.promote([own, complex]) if a.dtype.kind == "c" else own)
        mask = _counted(a, where, name != function)
        if mask is None and mean is None:
            result = folds.reduce(function, a, axis, keepdims, dtypes.real(own), lost)
            return writes.into(out, result if dtype is None else as_dtype(result, own), "unsafe")
        mask = broadcast_to(as_mask(a, True), a.shape) if mask is None else mask
        wide = as_dtype(a, dtypes.widened(dtypes.inexact(a._view.dtype)))
        gaps = wide - (_masked_mean(wide, mask, axis, True) if mean is None else mean)
        squares = apply("where", mask, (gaps * gaps.conj()).real, 0).sum(axis, keepdims=keepdims)
        freedom = mask.sum(axis, keepdims=keepdims) - lost
        result = squares / apply("maximum", freedom, 0)
        result = apply("where", freedom > 0, result, nan) if name != function else result
        result = apply("sqrt", result) if function == "std" else result
        return writes.into(out, as_dtype(result, dtypes.real(own)), "unsafe")

    return _named(name, spread)


def _mean(name: str) -> _Function:
    def mean(
        a: Array,
        axis: Axes = None,
        dtype: Any = None,
        out: Out = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Array:
        own = dtypes.inexact(a._view.dtype) if dtype is None else dtypes.name_of(dtype)
        a = a if dtype is None else as_dtype(a, own)
        if (mask := _counted(a, where, name == "nanmean")) is not None:
            result = _masked_mean(a, mask, axis, keepdims)
        elif dtypes.is_inexact(own):
            result = folds.reduce("mean", a, axis, keepdims, own)
        else:
            result = a.sum(axis, own, keepdims=keepdims)
            result = result / (a.size // max(result.size, 1))
        return writes.into(out, as_dtype(result, own), "unsafe")

    return _named(name, mean)


def _counted(x: Array, where: Any, skips_nan: bool) -> Array | None:
    """A mask of the elements that take part, unless all do."""
    mask = None if where is True else broadcast_to(as_mask(x, where), x.shape)
    if skips_nan and dtypes.is_inexact(x._view.dtype):
        return x == x if mask is None else (x == x) & mask
    return mask


def _masked_mean(x: Array, mask: Array, axis: Axes, keepdims: bool) -> Array:
    dtype = dtypes.widened(dtypes.inexact(x._view.dtype))
    total = apply("where", mask, x, False).sum(axis, dtype, keepdims=keepdims)
    return as_dtype(total / mask.sum(axis, keepdims=keepdims), dtype)


def _running(name: str, ufunc: Any) -> _Function:
    def running(a: Array, axis: int | None = None, dtype: Any = None, out: Out = None) -> Array:
        a, axis = along(_without_nan(a, ufunc.identity) if name.startswith("nan") else a, axis)
        return ufunc.accumulate(a, axis, dtype, out)  # type: ignore[no-any-return]

    return _named(name, running)


def _cumulative(name: str, ufunc: Any) -> _Function:
    def cumulative(
        x: Array,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Out = None,
        include_initial: bool = False,
    ) -> Array:
        if axis is None and x.ndim > 1:
            raise ValueError(f"{name} needs an axis, for an array that has several")
        x, axis = along(x, axis)
        result = ufunc.accumulate(x, axis, dtype)
        if include_initial:
            own, shape = result._view.dtype, layout.replaced(x.shape, axis, 1)
            result = join(
                [filled(x._block.connection, own, shape, ufunc.identity), result], axis, own
            )
        return writes.into(out, result, "unsafe")

    return _named(name, cumulative)


for _prefix in ("", "nan"):
    for _name, _ufunc in ("sum", NAMES["add"]), ("prod", NAMES["multiply"]):
        _total(_prefix + _name, _ufunc)
        _running(f"{_prefix}cum{_name}", _ufunc)
    for _name in ("min", "max"):
        _extreme(_prefix + _name, NAMES[f"f{_name}" if _prefix else f"{_name}imum"])
        _position(f"{_prefix}arg{_name}")
    _mean(f"{_prefix}mean")
    _spread(f"{_prefix}var")
    _spread(f"{_prefix}std")
_truth("any", NAMES["logical_or"])
_truth("all", NAMES["logical_and"])
_cumulative("cumulative_sum", NAMES["add"])
_cumulative("cumulative_prod", NAMES["multiply"])
NAMES.update(amin=NAMES["min"], amax=NAMES["max"])


@public
def count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return folds.reduce("sum", as_dtype(a, "bool"), axis, keepdims, "int64")


@public
def ptp(a: Array, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Array:
    return writes.into(out, a.max(axis, None, keepdims) - a.min(axis, None, keepdims))
