"""The operations behind `xp`. Each reads views of its input blocks and fills one new block."""

from math import prod
from typing import NamedTuple

from cudaward_proto.errors import ProtocolError
from cudaward_proto.operations.views import Needs, Shape, View, dense_size

SCALAR_SIZE = 16  # each scalar has a slot of this size in a step's constants
MAX_PARTS = 64

_SAME_NAMES = """
    add bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh divide equal exp expm1 floor
    floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p
    log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative
    nextafter not_equal positive reciprocal remainder sign signbit sin sinh sqrt square subtract
    tan tanh trunc
"""
# The ufunc that defines each elementwise function, by a name that NumPy 1 has too. The functions
# with none are copy, where, clip, real and imag.
UFUNCS = {
    **{name: name for name in _SAME_NAMES.split()},
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "abs": "absolute",
    "bitwise_invert": "invert",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "conj": "conjugate",
    "pow": "power",
    "round": "rint",
}


class Elementwise(NamedTuple):
    """Casts each operand to its entry of `dtypes`, as NumPy's astype does, and applies `function`.

    `function` has the Array API's name, or is "copy", "where" or "clip". An operand is a view with
    the result's shape, or None for the next scalar, which is stored in its entry of `dtypes`.
    """

    function: str
    dtypes: tuple[str, ...]
    result_dtype: str
    shape: Shape
    operands: tuple[View | None, ...]

    def needs(self) -> Needs:
        views = [operand for operand in self.operands if operand]
        if len(self.dtypes) != len(self.operands) or any(v.shape != self.shape for v in views):
            raise ProtocolError("each operand needs a dtype, and the result's shape")
        return Needs(
            dense_size(self.result_dtype, self.shape),
            tuple(view.extent() for view in views),
            SCALAR_SIZE * (len(self.operands) - len(views)),
        )

    def __str__(self) -> str:
        return f"{self.function} {', '.join(self.dtypes)} {self.shape}"


class Reduce(NamedTuple):
    """Reduces the last `axes` axes of the view. argmin and argmax count through them by rows.

    `function` is sum, prod, min, max, mean, var, std, any, all, argmin or argmax.
    """

    function: str
    source: View
    axes: int
    result_dtype: str  # sum and prod cast the elements to it first
    correction: float  # of var and std

    @property
    def shape(self) -> Shape:
        return self.source.shape[: len(self.source.shape) - self.axes]

    def needs(self) -> Needs:
        if not 0 <= self.axes <= len(self.source.shape):
            raise ProtocolError("a reduction cannot take more axes than there are")
        return Needs(dense_size(self.result_dtype, self.shape), (self.source.extent(),))

    def __str__(self) -> str:
        return f"{self.function} {self.source} to {self.shape}"


class Concat(NamedTuple):
    """Joins views along an axis, casting them to `dtype`."""

    dtype: str
    axis: int
    parts: tuple[View, ...]

    @property
    def shape(self) -> Shape:
        first, length = self.parts[0].shape, sum(part.shape[self.axis] for part in self.parts)
        return (*first[: self.axis], length, *first[self.axis + 1 :])

    def needs(self) -> Needs:
        axis, extents = self.axis, tuple(part.extent() for part in self.parts)
        others = {(part.shape[:axis], part.shape[axis + 1 :]) for part in self.parts}
        has_axis = all(0 <= axis < len(part.shape) for part in self.parts)
        if len(others) != 1 or not has_axis or len(self.parts) > MAX_PARTS:
            raise ProtocolError(f"concat joins 1 to {MAX_PARTS} views that differ in one axis")
        return Needs(dense_size(self.dtype, self.shape), extents)

    def __str__(self) -> str:
        return f"concat {self.dtype} {self.shape}"


class Take(NamedTuple):
    """`numpy.take` with int64 indices of one axis. One that is out of range is an IndexError."""

    source: View
    indices: View
    axis: int

    @property
    def shape(self) -> Shape:
        before, after = self.source.shape[: self.axis], self.source.shape[self.axis + 1 :]
        return (*before, *self.indices.shape, *after)

    def needs(self) -> Needs:
        is_vector = self.indices.dtype == "int64" and len(self.indices.shape) == 1
        if not is_vector or not 0 <= self.axis < len(self.source.shape):
            raise ProtocolError("take needs a vector of int64, and an axis of its source")
        extents = self.source.extent(), self.indices.extent()
        return Needs(dense_size(self.source.dtype, self.shape), extents)

    def __str__(self) -> str:
        return f"take {self.source} to {self.shape}"


class Count(NamedTuple):
    """0, 1, 2 and so on, as int64: what arange, linspace, eye and the triangles are made from."""

    length: int

    def needs(self) -> Needs:
        return Needs(dense_size("int64", (self.length,)), ())

    def __str__(self) -> str:
        return f"arange ({self.length},)"


class Multiply(NamedTuple):
    """C[*batch, m, n] = A[*batch, m, k] @ B[*batch, k, n], for views of one dtype."""

    a: View
    b: View
    tf32: bool

    @property
    def shape(self) -> Shape:
        return (*self.a.shape[:-1], self.b.shape[-1])

    @property
    def result_dtype(self) -> str:
        return product_dtype(self.a.dtype)

    @property
    def multiplications(self) -> int:
        return prod(self.shape) * self.a.shape[-1]

    def needs(self) -> Needs:
        a, b = self.a.shape, self.b.shape
        fits = len(a) == len(b) >= 2 and a[:-2] == b[:-2] and a[-1] == b[-2]
        if not fits or self.a.dtype != self.b.dtype:
            raise ProtocolError(f"there is no {self}")
        return Needs(dense_size(self.result_dtype, self.shape), (self.a.extent(), self.b.extent()))

    def __str__(self) -> str:
        return f"matmul {self.a} @ {self.b.shape}"


def product_dtype(dtype: str) -> str:
    """NumPy's rule: a product of bfloat16 is float32."""
    return "float32" if dtype == "bfloat16" else dtype


ArrayOperation = Elementwise | Reduce | Concat | Take | Count | Multiply
