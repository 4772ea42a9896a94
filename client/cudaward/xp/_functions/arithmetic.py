"""Functions of each element that are not ufuncs, and comparisons of whole arrays."""

from collections.abc import Sequence
from math import pi
from typing import Any

import numpy as np

from cudaward._arrays.array import SCALAR, Array
from cudaward.xp._core import dtypes, layout, writes
from cudaward.xp._core.copies import as_dtype, cast, dense, filled, join
from cudaward.xp._core.elementwise import apply, apply_binary, apply_into
from cudaward.xp._core.operands import NAMES, Operand, Out, beside, exported, public
from cudaward.xp._functions.creation import zeros_like
from cudaward.xp._functions.inspection import finfo
from cudaward.xp._functions.views import moveaxis

_BESSEL_SERIES_BELOW = 20  # past this, the asymptotic series reaches double precision


@public
def clip(
    a: Array,
    a_min: Operand = None,
    a_max: Operand = None,
    out: Out = None,
    *,
    min: Operand = None,
    max: Operand = None,
    casting: str = "same_kind",
) -> Array:
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("clip takes each bound once, as a_min or min and as a_max or max")
    low, high = a_min if min is None else min, a_max if max is None else max
    if dtypes.kind(a._view.dtype) in "iu":  # a Python integer that bounds nothing need not fit
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    bounds = [bound for bound in (low, high) if bound is not None]
    function = ("copy", "minimum", "maximum", "clip")[(high is not None) + 2 * (low is not None)]
    if out is None:
        return apply(function, a, *bounds)
    apply_into(function, writes.writable(out), (a, *bounds), casting)
    return out  # type: ignore[no-any-return]


@public
def round(a: Array, decimals: int = 0, out: Out = None) -> Array:
    dtype, scale = a._view.dtype, 10.0 ** abs(decimals)
    if dtypes.kind(dtype) in "iu" and decimals >= 0:
        result = apply("copy", a)
    elif not decimals:
        result = apply("round", a)
    elif dtypes.kind(dtype) == "c":
        result = from_parts(round(a.real, decimals), round(a.imag, decimals))
    elif decimals > 0:
        result = apply("round", a * scale) / scale
    else:
        result = as_dtype(apply("round", a / scale) * scale, dtype)
    return writes.into(out, result)


NAMES["around"] = round


def from_parts(real: Array, imag: Array) -> Array:
    result = cast(real, dtypes.promote([real._view.dtype, complex]), "K")
    writes.assign(result, result.imag._view, imag)
    return result


@public
def fix(x: Array, out: Out = None) -> Array:
    return writes.into(out, apply("trunc", x))


@public
def nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    dtype = x._view.dtype
    if dtypes.kind(dtype) == "c":
        result = from_parts(
            *(nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        )
    elif dtypes.kind(dtype) == "f":
        largest = finfo(dtype).max
        result = apply("where", apply("isnan", x), nan, x)
        result = apply("where", x == np.inf, largest if posinf is None else posinf, result)
        result = apply("where", x == -np.inf, -largest if neginf is None else neginf, result)
    else:
        result = apply("copy", x) if copy else x
    return as_dtype(result, dtype) if copy or x._kind == SCALAR else writes.into(x, result)


@public
def sinc(x: Array) -> Array:
    angle = pi * x
    return apply("where", x == 0, 1, apply("sin", angle) / angle)


@public
def angle(z: Array, deg: bool = False) -> Array:
    radians = apply_binary("atan2", z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / pi) if deg else radians


@public
def i0(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("i0 is not defined for complex values")
    size = abs(as_dtype(x, "float64"))
    quarter, eighth = size * size / 4, 0.125 / size
    near: Any = 1.0
    far: Any = 1.0
    for k in range(40, 0, -1):
        near = 1 + near * quarter * (1 / k**2)
        far = 1 + far * eighth * ((2 * k - 1) ** 2 / k) if k < 25 else far
    far = apply("exp", size) * far / apply("sqrt", 2 * pi * size)
    return as_dtype(
        apply("where", size < _BESSEL_SERIES_BELOW, near, far), dtypes.inexact(x._view.dtype)
    )


@public
def real_if_close(a: Array, tol: float = 100) -> Array:
    if a.dtype.kind != "c":
        return a
    return a.real if (abs(a.imag) < (tol * finfo(a).eps if tol > 1 else tol)).all() else a


@public
def isposinf(x: Array, out: Out = None) -> Array:
    return writes.into(out, apply("isinf", x) & ~apply("signbit", x))


@public
def isneginf(x: Array, out: Out = None) -> Array:
    return writes.into(out, apply("isinf", x) & apply("signbit", x))


@public
def isreal(x: Array) -> Array:
    return x.imag == 0


@public
def iscomplex(x: Array) -> Array:
    return x.imag != 0


@exported
def iscomplexobj(x: Any) -> bool:
    return x.dtype.kind == "c" if type(x) is Array else np.iscomplexobj(x)


@exported
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@public
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Array:
    x: Any = a
    y: Any = b
    if type(y) is Array:
        y = as_dtype(y, dtypes.promote([y._view.dtype, float]))
    elif isinstance(y, int | np.integer | np.bool_):
        y = y + 0.0
    is_close = (abs(x - y) <= atol + rtol * abs(y)) & apply("isfinite", y) | (x == y)
    return is_close | (x != x) & (y != y) if equal_nan else is_close  # type: ignore[no-any-return]


@public
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> bool:
    """It waits, and gives Python's bool, as NumPy's does."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@public
def array_equal(a1: Array | None, a2: Array | None, equal_nan: bool = False) -> bool:
    if a1 is None or a2 is None:
        return a1 is a2
    if a1.shape != a2.shape:
        return False
    return bool(((a1 == a2) | (a1 != a1) & (a2 != a2) if equal_nan else a1 == a2).all())


@public
def array_equiv(a1: Array, a2: Array) -> bool:
    try:
        layout.common_shape(a1.shape, a2.shape)
    except ValueError:
        return False
    return bool((a1 == a2).all())


@public
def select(condlist: Sequence[Array], choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs at least one condition, and as many choices")
    if any(condition.dtype.kind != "b" for condition in condlist):
        raise TypeError("the conditions of select must be boolean")
    first = condlist[0]
    given = [
        x if type(x) in dtypes.WEAK_DEFAULTS else beside(first, x) for x in (*choicelist, default)
    ]
    dtype = dtypes.promote(x._view.dtype if type(x) is Array else type(x) for x in given)
    last = given.pop()
    result = (
        as_dtype(last, dtype)
        if type(last) is Array
        else filled(first._block.connection, dtype, (), last)
    )
    for condition, choice in zip(list(condlist)[::-1], given[::-1], strict=True):
        result = apply("where", condition, choice, result)
    return result


@public
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    is_one = not np.iterable(condlist) or (x.ndim and not np.iterable(next(iter(condlist))))
    masks = [as_dtype(beside(x, each), "bool") for each in ([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~beside(x, masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError("piecewise needs a function for each condition, and perhaps one more")
    result = zeros_like(x)
    for mask, function in zip(masks, funclist, strict=True):
        if not callable(function):
            result[mask] = function
        elif (values := x[mask]).size:
            result[mask] = function(values, *args, **kw)
    return result  # type: ignore[no-any-return]


@public
def packbits(a: Array, /, axis: int | None = None, bitorder: str = "big") -> Array:
    if a.dtype.kind not in "biu":
        raise TypeError("packbits takes integers or booleans")
    bits = a.ravel() if axis is None or not a.ndim else moveaxis(a, axis, -1)
    *outer, length = bits.shape
    padded = filled(a._block.connection, "uint8", (*outer, -(-length // 8) * 8), 0)
    padded[..., :length] = bits != 0
    # The product gathers the lowest bits of a word's eight bytes in its highest byte.
    gathering = sum(1 << 56 - 8 * byte + bit for byte, bit in enumerate(_bits(bitorder)))
    return cast(moveaxis(padded.view("uint64") * gathering >> 56, -1, axis or 0), "uint8")


@public
def unpackbits(
    a: Array, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    if a._view.dtype != "uint8":
        raise TypeError("unpackbits takes uint8")
    packed = a.ravel() if axis is None or not a.ndim else moveaxis(a, axis, -1)
    table = np.arange(256, dtype=np.uint8)[:, None] >> np.array(_bits(bitorder), np.uint8) & 1
    bits = beside(a, table.view(np.uint64)[:, 0])[packed].view("uint8")[..., :count]
    if (extra := (count or 0) - bits.shape[-1]) > 0:
        zeros = filled(a._block.connection, "uint8", (*bits.shape[:-1], extra), 0)
        bits = join([bits, zeros], bits.ndim - 1, "uint8")
    return dense(moveaxis(bits, -1, axis or 0))


def _bits(bitorder: str) -> range:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder is 'big' or 'little', not {bitorder!r}")
    return range(8)[:: 1 if bitorder == "little" else -1]
