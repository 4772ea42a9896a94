"""NumPy's `linalg`, and the standard's. On a GPU it runs in cuSOLVER and cuBLAS.

A function that can raise LinAlgError waits for its result, so that the error comes from the call.
"""

import operator
from functools import reduce
from math import inf, nan
from typing import Any, NamedTuple

from numpy.linalg import LinAlgError

from cudaward._arrays.array import Array
from cudaward.xp._core import dtypes, factors, layout
from cudaward.xp._core.copies import as_dtype
from cudaward.xp._core.elementwise import apply
from cudaward.xp._core.factors import factor, matrices
from cudaward.xp._core.layout import Axes
from cudaward.xp._core.operands import Operand, accepts_host, beside
from cudaward.xp._core.plans import as_result
from cudaward.xp._functions import products, views
from cudaward.xp._functions.inspection import finfo
from cudaward.xp._functions.matrices import eye, tril
from cudaward.xp._functions.products import matmul, multi_dot, tensordot, vecdot
from cudaward.xp._functions.views import broadcast_to, matrix_transpose, moveaxis

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _adjoint(x: Array) -> Array:
    return x.conj().mT


def _identity_like(x: Array) -> Array:
    return broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape)


@accepts_host
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    a = matrices(a, is_square=True)
    (lower,) = factor("cholesky", a.mT if upper else a)
    return lower.mT.copy() if upper else lower


def _lower_triangle(a: Array, UPLO: str) -> Array:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    a = matrices(a, is_square=True)
    return a if UPLO.upper() == "L" else _adjoint(a)


@accepts_host
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    return EighResult(*factor("eigh", _lower_triangle(a, UPLO)))


@accepts_host
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return factor("eigvalsh", _lower_triangle(a, UPLO))[0]


def _general(function: str, a: Array) -> list[Array]:
    """As in NumPy, real values of a real matrix have a real dtype."""
    if not apply("isfinite", a := matrices(a, is_square=True)).all():
        raise LinAlgError("Array must not contain infs or NaNs")
    parts = factor(function, a)
    is_real = a.dtype.kind != "c" and not parts[0].imag.any()
    return [part.real.copy() for part in parts] if is_real else parts


@accepts_host
def eig(a: Array) -> EigResult:
    return EigResult(*_general("eig", a))


@accepts_host
def eigvals(a: Array) -> Array:
    return _general("eigvals", a)[0]


@accepts_host
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"the modes of qr are 'reduced', 'complete' and 'r', not {mode!r}")
    parts = factor("qr_r" if mode == "r" else "qr", matrices(a), mode == "complete")
    return parts[0] if mode == "r" else QRResult(*parts)


def _from_lower(a: Array) -> Array:
    """Of a matrix that is said to be Hermitian, NumPy reads only the lower triangle."""
    below = tril(a := matrices(a, is_square=True), -1)
    return below + _adjoint(below) + apply("where", _identity_like(a), a.real, 0)


@accepts_host
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _from_lower(a) if hermitian else matrices(a)
    return SVDResult(*factor("svd", a, bool(full_matrices))) if compute_uv else svdvals(a)


@accepts_host
def svdvals(x: Array, /) -> Array:
    return factor("svdvals", matrices(x))[0]


@accepts_host
def slogdet(a: Array) -> SlogdetResult:
    return SlogdetResult(*factor("slogdet", matrices(a, is_square=True)))


@accepts_host
def det(a: Array) -> Array:
    a = matrices(a, is_square=True)
    # The logarithm of a float32 would cost the result several digits.
    sign, logarithm = slogdet(as_dtype(a, dtypes.promote([a._view.dtype, "float64"])))
    return as_dtype(sign * apply("exp", logarithm), a._view.dtype)


@accepts_host
def solve(a: Array, b: Array) -> Array:
    a = matrices(a, b, is_square=True)
    b = as_dtype(b, a._view.dtype)
    if not b.ndim:
        raise ValueError("the right-hand side of solve needs at least one axis")
    result = factors.solve(a, b[:, None] if b.ndim == 1 else b)
    return as_result(result, result.shape[:-1]) if b.ndim == 1 else result


@accepts_host
def inv(a: Array) -> Array:
    return factors.solve(a := matrices(a, is_square=True), _identity_like(a))


@accepts_host
def tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    a = a if axes is None else moveaxis(a, axes, range(-len(axes), 0))
    if a.size != b.size**2:
        raise LinAlgError("tensorsolve needs as many equations as unknowns")
    return solve(a.reshape(b.size, b.size), b.reshape(-1)).reshape(a.shape[b.ndim :])


@accepts_host
def tensorinv(a: Array, ind: int = 2) -> Array:
    if ind < 1:
        raise ValueError("Invalid ind argument.")
    square = a.reshape(reduce(operator.mul, a.shape[ind:], 1), -1)
    return inv(square).reshape(a.shape[ind:] + a.shape[:ind])


@accepts_host
def matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power takes square matrices, not {a._view}")
    if not (n := operator.index(n)):
        return _identity_like(a).copy()
    result = a = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


def _is_significant(s: Array, rtol: Any) -> Array:
    return s > as_dtype(beside(s, rtol), s._view.dtype)[..., None] * s[..., :1]


def _inverted(s: Array, rtol: Any) -> Array:
    return apply("where", _is_significant(s, rtol), 1 / s, 0)


@accepts_host
def pinv(a: Array, rcond: Operand = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
    """As in NumPy, `rtol=None` is the standard's default, and no argument at all means 1e-15."""
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    u, s, vh = svd(a, False, True, hermitian)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(a.shape[-2:]) * finfo(s).eps if rtol is None else rtol
    return _adjoint(vh) @ (_inverted(s, rcond)[..., None] * _adjoint(u))


@accepts_host
def matrix_rank(
    A: Array, tol: Array | None = None, hermitian: bool = False, *, rtol: Array | None = None
) -> Array:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if A.ndim < 2:
        return A.any().astype(int)
    s = svd(A, False, False, hermitian)
    relative = max(A.shape[-2:]) * finfo(s).eps if rtol is None else rtol
    return (_is_significant(s, relative) if tol is None else s > tol[..., None]).sum(-1)


@accepts_host
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    columns = b[:, None] if b.ndim == 1 else b
    if a.ndim != 2 or columns.ndim != 2 or len(a) != len(b):
        raise LinAlgError(f"lstsq cannot take the shapes {a.shape} and {b.shape}")
    dtype, (m, n) = matrices(a[:0], b)._view.dtype, a.shape
    # As in NumPy, the rank is judged in double precision, whatever the dtype.
    a = as_dtype(a, dtypes.promote([dtype, "float64"]))
    u, s, vh = svd(a, False)
    rcond = (
        finfo(s).eps * (max(m, n) if rcond is None else 0.5)
        if rcond is None or rcond < 0
        else rcond
    )
    x = _adjoint(vh) @ (
        _inverted(s, rcond)[:, None] * (_adjoint(u) @ as_dtype(columns, a._view.dtype))
    )
    rank = _is_significant(s, rcond).sum(dtype="int32")
    residuals = s[:0].copy()
    if m > n and rank == n:
        residuals = _squares(columns - a @ x).sum(0, s.dtype)
    residuals, s = (as_dtype(each, dtypes.real(dtype)) for each in (residuals, s))
    return as_result(as_dtype(x, dtype), (n, *b.shape[1:])), residuals, rank, s


def _squares(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@accepts_host
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_dtype(x, dtypes.inexact(x._view.dtype))
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord == 2:
        if axis is None and not keepdims and x.dtype.kind == "f" and x.itemsize > 2:
            flat = x if x.ndim == 1 else views.ravel(x, "K")
            return apply("sqrt", products.product(flat, flat))
        return apply("sqrt", _squares(x).sum(axis, keepdims=keepdims))
    sizes = abs(x)
    if ord == inf:
        return sizes.max(axis, keepdims=keepdims, initial=None if x.size else 0)
    if ord == -inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    return (sizes ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


@accepts_host
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    layout.one_axis(-2, x.ndim)
    if ord in ("fro", "f"):
        result = vector_norm(x, axis=(-2, -1))
    elif ord in ("nuc", 2, -2):
        result = vector_norm(svdvals(x), axis=-1, ord=1 if ord == "nuc" else ord * inf)
    elif ord in (1, -1, inf, -inf):
        sums = vector_norm(x, axis=-2 if abs(ord) == 1 else -1, ord=1)
        result = vector_norm(sums, axis=-1, ord=ord * inf)
    else:
        raise ValueError(f"Invalid norm order {ord!r} for matrices")
    return as_result(result, (*result.shape, 1, 1)) if keepdims else result


@accepts_host
def norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    axes = layout.some_axes(axis, x.ndim)
    if len(axes) == 1 or (ord is None and (axis is None or len(axes) == 2)):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return views.expand_dims(result, axes) if keepdims else result


@accepts_host
def cond(x: Array, p: Any = None) -> Array:
    if 0 in (x := matrices(x, is_square=p not in (None, 2, -2))).shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(x)
        result = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        is_singular = slogdet(x).sign == 0
        inverse = inv(apply("where", is_singular[..., None, None], _identity_like(x), x))
        result = apply(
            "where", is_singular, nan, matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
        )
    return apply("where", (result != result) & (x == x).all((-2, -1)), inf, result)


@accepts_host
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError("a cross product needs vectors of 3 elements")
    return products.cross(x1, x2, axis=axis)


@accepts_host
def outer(x1: Array, x2: Array, /) -> Array:
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer takes vectors, not the shapes {x1.shape} and {x2.shape}")
    return products.outer(x1, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Array:
    return views.diagonal(x, offset, -2, -1)


@accepts_host
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return diagonal(x, offset=offset).sum(-1, dtype)
