"""The operations behind `xp`. Each reads views of its input blocks and fills one new block."""

from math import prod
from typing import NamedTuple

from cudaward_proto.errors import ProtocolError
from cudaward_proto.operations.views import HALVES, Needs, Shape, View, dense_size

SCALAR_SIZE = 16  # each scalar has a slot of this size in a step's constants
MAX_PARTS = 64

_SAME_NAMES = """
    add bitwise_and bitwise_or bitwise_xor cbrt ceil copysign cos cosh divide equal exp exp2 expm1
    floor floor_divide fmax fmin fmod gcd greater greater_equal hypot isfinite isinf isnan ldexp
    less less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
    maximum minimum multiply negative nextafter not_equal positive reciprocal remainder sign signbit
    sin sinh sqrt square subtract tan tanh trunc
"""
# The ufunc that defines each elementwise function, by a name that NumPy 1 has too. Those with none
# are copy, where, clip, erf, exponent (frexp's) and offset. The last takes an index, the size of
# its axis and a stride, and is an IndexError if the index is out of range.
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
# Those that a device may apply to a sequence in any order and grouping.
ASSOCIATIVE = frozenset(
    "add multiply maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor logaddexp".split()  # noqa: SIM905
)
# In other dtypes than these, such functions take far longer than their bytes do to move.
_QUICK_DTYPES = ("float32", "float64", "int32", "int64")
_SLOW_NAMES = """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf exp exp2 expm1 floor_divide fmod log
    log10 log1p log2 logaddexp pow remainder sin sinh sqrt tan tanh
"""
_SLOW = frozenset(_SLOW_NAMES.split())
_SLOW_MULTIPLICATIONS = 512  # for each element


class Elementwise(NamedTuple):
    """Casts each operand to its entry of `dtypes`, as NumPy's astype does, and applies `function`.

    An operand is a view with the result's shape, or None for the next scalar, which is stored in
    its entry of `dtypes`.
    """

    function: str
    dtypes: tuple[str, ...]
    result_dtype: str
    shape: Shape
    operands: tuple[View | None, ...]

    @property
    def multiplications(self) -> int:
        is_slow = self.function in _SLOW and self.result_dtype not in _QUICK_DTYPES
        return _SLOW_MULTIPLICATIONS * prod(self.shape) if is_slow or self.function == "gcd" else 0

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

    `function` is sum, prod, min, max, nanmin, nanmax, mean, var, std, any, all, argmin or argmax.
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

    @property
    def result_dtype(self) -> str:
        return self.dtype

    def needs(self) -> Needs:
        axis, extents = self.axis, tuple(part.extent() for part in self.parts)
        others = {(part.shape[:axis], part.shape[axis + 1 :]) for part in self.parts}
        has_axis = all(0 <= axis < len(part.shape) for part in self.parts)
        if len(others) != 1 or not has_axis or len(self.parts) > MAX_PARTS:
            raise ProtocolError(f"concat joins 1 to {MAX_PARTS} views that differ in one axis")
        return Needs(dense_size(self.dtype, self.shape), extents)

    def __str__(self) -> str:
        return f"concat {self.dtype} {self.shape}"


class Scan(NamedTuple):
    """`function.accumulate` along an axis."""

    function: str
    source: View
    axis: int

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def result_dtype(self) -> str:
        return self.source.dtype

    def needs(self) -> Needs:
        require_associative(self.function, self.source.dtype)
        if not 0 <= self.axis < len(self.shape):
            raise ProtocolError(f"{self.source} has no axis {self.axis}")
        return Needs(dense_size(self.source.dtype, self.shape), (self.source.extent(),))

    def __str__(self) -> str:
        return f"{self.function}.accumulate {self.source}"


class Correlate(NamedTuple):
    """`numpy.correlate` with no conjugate, of vectors with one dtype. The taps are the shorter."""

    signal: View
    taps: View
    mode: str

    @property
    def before(self) -> int:
        """How many of the taps lie before the signal, for the first result."""
        return {"valid": 0, "same": self.taps.shape[0] // 2}.get(self.mode, self.taps.shape[0] - 1)

    @property
    def shape(self) -> Shape:
        sign = {"valid": -1, "same": 0, "full": 1}[self.mode]
        return (self.signal.shape[0] + sign * (self.taps.shape[0] - 1),)

    @property
    def result_dtype(self) -> str:
        return self.signal.dtype

    @property
    def multiplications(self) -> int:
        return self.shape[0] * self.taps.shape[0]

    def needs(self) -> Needs:
        signal, taps, mode = self
        fits = len(signal.shape) == len(taps.shape) == 1 and 0 < taps.shape[0] <= signal.shape[0]
        fits = fits and mode in ("valid", "same", "full")
        if not fits or signal.dtype != taps.dtype or signal.dtype in HALVES:
            raise ProtocolError(f"there is no {self}")
        return Needs(dense_size(signal.dtype, self.shape), (signal.extent(), taps.extent()))

    def __str__(self) -> str:
        return f"correlate {self.signal} with {self.taps.shape}"


class Arange(NamedTuple):
    """0, 1, 2 and so on, as int64: what arange, linspace, eye and the triangles are made from."""

    length: int

    @property
    def shape(self) -> Shape:
        return (self.length,)

    @property
    def result_dtype(self) -> str:
        return "int64"

    def needs(self) -> Needs:
        return Needs(dense_size("int64", (self.length,)), ())

    def __str__(self) -> str:
        return f"arange ({self.length},)"


class MatrixProduct(NamedTuple):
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


def require_associative(function: str, dtype: str) -> None:
    is_exact = "float" not in dtype and "complex" not in dtype
    suits = "float" in dtype if function == "logaddexp" else is_exact or "bit" not in function
    if function not in ASSOCIATIVE or dtype in HALVES or not suits:
        raise ProtocolError(f"{function!r:.40} cannot fold a sequence of {dtype}")
