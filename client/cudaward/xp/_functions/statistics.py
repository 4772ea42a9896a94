"""Weighted means, covariances and histograms."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from cudaward._arrays.array import Array
from cudaward.xp._core import dtypes, folds, layout
from cudaward.xp._core.copies import as_dtype, filled
from cudaward.xp._core.elementwise import apply
from cudaward.xp._core.layout import Axes
from cudaward.xp._core.operands import NAMES, accepts_host, beside, exported, public
from cudaward.xp._functions.arithmetic import clip, from_parts
from cudaward.xp._functions.joining import concatenate
from cudaward.xp._functions.views import atleast_2d, broadcast_to, diagonal


def weights_along(a: Array, weights: Array, axis: Axes) -> Array:
    """Weights have the array's shape, or that of these axes. The result broadcasts to the array."""
    if weights.shape == a.shape:
        return weights
    if axis is None:
        raise TypeError("an axis must be given when the shapes of a and weights differ")
    axes = layout.some_axes(axis, a.ndim)
    if weights.shape != tuple(a.shape[each] for each in axes):
        raise ValueError(f"the weights {weights.shape} do not fit the axes {axes} of {a._view}")
    kept = [size if each in axes else 1 for each, size in enumerate(a.shape)]
    return weights.transpose(layout.inverse(axes)).reshape(kept)


@public
def average(
    a: Array,
    axis: Axes = None,
    weights: Array | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = filled(a._block.connection, mean._view.dtype, (), a.size / max(mean.size, 1))
    else:
        weights = weights_along(a, weights, axis)
        dtype = dtypes.promote([dtypes.inexact(a._view.dtype), weights._view.dtype])
        total = weights.sum(axis, dtype, keepdims=keepdims)
        if (total == 0).any():
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        mean = (as_dtype(a, dtype) * weights).sum(axis, keepdims=keepdims) / total
    return (mean, apply("copy", broadcast_to(total, mean.shape))) if returned else mean


@public
def cov(
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array | None = None,
    aweights: Array | None = None,
    *,
    dtype: Any = None,
) -> Array:
    given = [m] if y is None else [m, y]
    if any(each.ndim > 2 for each in given):
        raise ValueError("cov takes arrays of at most two axes")
    name = dtypes.promote(["float64", *(x._view.dtype for x in given)]) if dtype is None else dtype
    rows = [
        x.T if x.ndim == 2 and not rowvar and (x is m or len(x) != 1) else atleast_2d(x)
        for x in given
    ]
    x = as_dtype(rows[0] if y is None else concatenate(rows), dtypes.name_of(name))
    lost, weights = int(not bias) if ddof is None else ddof, None
    for each in (fweights, aweights):
        if each is not None:
            if each.shape != x.shape[1:] or (each < 0).any():
                raise ValueError("weights are a vector of one for each sample, and not negative")
            if each is fweights and (each % 1).any():
                raise TypeError("fweights must be integer")
            weights = as_dtype(each, "float64") * (1 if weights is None else weights)
    x = as_dtype(x - average(x, 1, weights, keepdims=True), x._view.dtype)
    freedom: Any = max(x.shape[1] - lost, 0)
    if weights is not None:
        total = weights.sum()
        share = 1 if aweights is None else (weights * aweights).sum() / total
        freedom = apply("maximum", total - lost * share, 0)
    other = x if weights is None else x * weights
    sums: Array = x @ other.conj().T
    return as_dtype(sums / freedom, dtypes.promote([sums._view.dtype, x._view.dtype])).squeeze()


@public
def corrcoef(x: Array, y: Array | None = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    if not (c := cov(x, y, rowvar, dtype=dtype)).ndim:
        return c / c
    deviations = apply("sqrt", diagonal(c).real)
    c = c / deviations[:, None] / deviations
    return (
        from_parts(clip(c.real, -1, 1), clip(c.imag, -1, 1))
        if c.dtype.kind == "c"
        else clip(c, -1, 1)
    )


@public
def bincount(x: Array, /, weights: Array | None = None, minlength: int = 0) -> Array:
    if x.ndim != 1 or minlength < 0 or (weights is not None and weights.shape != x.shape):
        raise ValueError("bincount takes a vector, weights of its length, and a minlength from 0")
    if x.size:
        dtypes.require_cast(x._view.dtype, "int64", "same_kind")
    lowest, highest = _limits(x).tolist() if x.size else (0, -1)
    if lowest < 0:
        raise ValueError("bincount takes no negative elements")
    if weights is not None:
        dtypes.require_cast(weights._view.dtype, "float64", "safe")
        weights = as_dtype(weights, "float64")
    return _count(as_dtype(x, "int64"), weights, max(highest + 1, minlength))


def _limits(x: Array) -> Any:
    return beside(x, [x.min(), x.max()]).get()


def _count(bins: Array, weights: Array | None, length: int) -> Array:
    values = filled(bins._block.connection, "int64", (), 1) if weights is None else weights
    zeros = filled(bins._block.connection, values._view.dtype, (length,), 0)
    return folds.combine("add", zeros, bins, values)


def _width(a: Array, rule: str) -> float:
    """Of a bin, by one of NumPy's rules."""
    lowest, highest = map(float, _limits(a))
    n, span = a.size, highest - lowest
    widths: dict[str, Any] = {
        "sqrt": lambda: span / math.sqrt(n),
        "sturges": lambda: span / (math.log2(n) + 1),
        "rice": lambda: span / (2 * n ** (1 / 3)),
        "scott": lambda: (24 * math.sqrt(math.pi) / n) ** (1 / 3) * float(a.std()),
        "fd": lambda: 2 * float(np.ptp(NAMES["percentile"](a, [25, 75]).get())) / n ** (1 / 3),
        "auto": lambda: min(max(widths["fd"](), widths["sqrt"]() / 2), widths["sturges"]()),
    }
    if rule not in widths:
        raise ValueError(f"the rules for bins are {', '.join(widths)}, not {rule!r}")
    width: float = widths[rule]()
    return max(width, 1) if width and a.dtype.kind in "iu" else width


def _edges(a: Array, bins: Any, range: Any) -> Any:
    """On the host. NumPy finds and checks them, from a sample with the same limits."""
    if np.ndim(bins):
        return np.histogram_bin_edges([], np.asarray(bins))
    a = as_dtype(a, "uint8") if a.dtype.kind == "b" else a
    limits = _limits(a) if a.size and range is None else np.empty(0, a.dtype)
    range = (
        None
        if range is None
        else tuple(np.asarray(each)[()] if type(each) is Array else each for each in range)
    )
    if isinstance(bins, str):
        first, last = np.histogram_bin_edges(limits, 1, range)
        inside = a if range is None else a[(a >= first) & (a <= last)]
        width = _width(inside, bins) if inside.size else 0
        bins = math.ceil((last - first) / width) if width else 1
    return np.histogram_bin_edges(limits, operator.index(bins), range)


def _bins(a: Array, edges: Any, is_uniform: bool) -> Array:
    """From 1. Elements below the edges get 0, and those above or NaN one more than the last."""
    count, table = len(edges) - 1, beside(a, edges)
    if not is_uniform:
        return folds.search(table, a, True) - (a == table[-1])
    # The estimate is at most one out, and the edges decide.
    a = as_dtype(a, dtypes.promote([a._view.dtype, table._view.dtype]))
    estimate = (a - edges[0]) * (count / float(edges[-1] - edges[0]))
    bins = as_dtype(apply("fmax", apply("fmin", estimate, count - 1), 0), "int64")
    uppers = beside(a, np.append(edges[1:-1], np.nextafter(edges[-1], np.inf, dtype=a.dtype)))
    return bins + (2 - as_dtype(a < table[bins], "int8") - (a < uppers[bins]))


@public
def histogram_bin_edges(
    a: Array, bins: Any = 10, range: Any = None, weights: Array | None = None
) -> Array:
    if weights is not None and isinstance(bins, str):
        raise TypeError("the number of bins cannot be estimated for weighted data")
    return beside(a, _edges(a.reshape(-1), bins, range))


@public
def histogram(
    a: Array,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Array | None = None,
) -> tuple[Array, Array]:
    if weights is not None and (weights.shape != a.shape or isinstance(bins, str)):
        raise ValueError("weights have the shape of the data, and need a number of bins")
    a = a.reshape(-1)
    edges = _edges(a, bins, range)
    weights = weights if weights is None else weights.reshape(-1)
    counts = _weighted(_bins(a, edges, not np.ndim(bins)), weights, len(edges) + 1)[1:-1].copy()
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, beside(
        a, edges
    )


def _weighted(bins: Array, weights: Array | None, length: int) -> Array:
    if weights is None:
        return _count(bins, None, length)
    dtype = weights._view.dtype
    wide = dtypes.promote([dtype, "float64"]) if dtypes.is_inexact(dtype) else dtype
    return as_dtype(_count(bins, as_dtype(weights, wide), length), dtype)


@accepts_host
def _joint(
    columns: Sequence[Array], bins: Any, range: Any, density: bool | None, weights: Array | None
) -> tuple[Array, list[Array]]:
    each_bins = list(bins) if np.iterable(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(columns) == len(each_bins) == len(ranges):
        raise ValueError("a histogram needs bins and a range for each dimension of the sample")
    flat: Any = 0
    every = [_edges(*given) for given in zip(columns, each_bins, ranges, strict=True)]
    for column, edges in zip(columns, every, strict=True):
        flat = flat * (len(edges) + 1) + _bins(column, edges, False)
    shape = [len(edges) + 1 for edges in every]
    counts = _weighted(
        flat, weights if weights is None else as_dtype(weights, "float64"), math.prod(shape)
    )
    counts = counts.reshape(shape)[(slice(1, -1),) * len(shape)].astype(float)
    if density:
        counts = counts / counts.sum()
        for axis, edges in enumerate(every):
            counts = counts / np.diff(edges).reshape(-1, *[1] * (len(shape) - axis - 1))
    return counts, [beside(counts, edges) for edges in every]


@exported
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    if hasattr(sample, "ndim"):
        sample = list(sample.T) if sample.ndim == 2 else [sample]
    return _joint(sample if np.ndim(sample[0]) else [sample], bins, range, density, weights)


@exported
def histogram2d(
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: Any = None,
) -> Any:
    if len(x) != len(y):
        raise ValueError("x and y must have the same length")
    is_shared = bool(np.iterable(bins)) and len(bins) != 2
    counts, edges = _joint([x, y], [bins, bins] if is_shared else bins, range, density, weights)
    return counts, *edges
