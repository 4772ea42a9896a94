"""NumPy 2's rules for dtypes, whichever NumPy is installed. Inside `xp` a dtype is its name."""

import warnings
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cudaward_proto.operations.views import HALVES, ITEM_SIZES, REAL_PARTS

# A Python scalar is weak: it takes the other operands' dtype, unless it is of a higher kind.
WEAK_DEFAULTS: dict[type, str] = {
    bool: "bool",
    int: "int64",
    float: "float64",
    complex: "complex128",
}
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@cache
def named(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(
        import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name
    )
    return dtype


def name_of(dtype: DTypeLike) -> str:
    """Raises TypeError for a dtype that no device has."""
    if dtype is None:  # which NumPy would take for float64
        raise TypeError("None is not a dtype")
    if isinstance(dtype, str) and dtype in ITEM_SIZES:
        return dtype
    return _name(np.dtype(dtype))


@cache
def _name(dtype: np.dtype[Any]) -> str:
    if dtype.name not in ITEM_SIZES:
        raise TypeError(f"a device has no dtype {dtype}; the dtypes are {', '.join(ITEM_SIZES)}")
    if not dtype.isnative:
        raise TypeError(f"a device has no dtype {dtype}: its bytes are in this machine's order")
    return dtype.name


def of(array: Any) -> str:
    """An array on the host may have either order of bytes, since an upload converts it."""
    dtype = array.dtype
    return name_of(dtype if getattr(dtype, "isnative", True) else dtype.newbyteorder())


@cache
def kind(name: str) -> str:
    """NumPy's letter: b, i, u, f or c."""
    return "f" if name == "bfloat16" else named(name).kind


def is_inexact(name: str) -> bool:
    return kind(name) in "fc"


def real(name: str) -> str:
    """The dtype of the real part."""
    return REAL_PARTS.get(name, name)


def widened(name: str) -> str:
    """What sums and comparisons of it are made in."""
    return "float32" if name in HALVES else name


def inexact(name: str) -> str:
    """The dtype of a mean."""
    return name if is_inexact(name) else "float64"


@cache
def can_cast(own: str, target: str, casting: Any) -> bool:
    if casting == "safe":
        return promote((own, target)) == target
    if casting in ("no", "equiv"):
        return own == target
    return np.can_cast(widened(own), widened(target), casting)


def require_cast(own: str, target: str, casting: str) -> None:
    if not can_cast(own, target, casting):
        raise TypeError(f"Cannot cast from {own} to {target} according to the rule {casting!r}")
    if kind(own) == "c" and kind(target) not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)


def promote(operands: Iterable[str | type]) -> str:
    """The common dtype of these dtypes and types of Python scalar."""
    return _promote(frozenset(operands))


@cache
def _promote(operands: frozenset[str | type]) -> str:
    strong = {operand for operand in operands if isinstance(operand, str)}
    weak = [WEAK_DEFAULTS[operand] for operand in operands if isinstance(operand, type)]
    common = _promote_strong(strong or set(weak))
    for default in sorted(weak, key=_rank):
        if _rank(default) > _rank(common):
            keeps_precision = kind(common) == "f"
            common = _promote_strong({common, "complex64"}) if keeps_precision else default
    return common


def _rank(name: str) -> int:
    return _RANKS[kind(name)]


def _promote_strong(names: set[str]) -> str:
    if "bfloat16" not in names:
        return np.result_type(*map(named, names)).name
    # bfloat16 promotes as float16 does, and neither holds the other.
    stand_in = "float32" if "float16" in names else "float16"
    common = _promote_strong(names - {"bfloat16"} | {stand_in})
    return "bfloat16" if common == "float16" else common
