"""Gives Array its operators, and the methods and attributes that `xp`'s functions stand behind."""

import operator
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from cudaward._arrays.array import READ_ONLY, SCALAR, Array
from cudaward._arrays.blocks import Block
from cudaward.xp import _dispatch, _printing
from cudaward.xp._attributes import Flags, flatiter
from cudaward.xp._core import dtypes, indexing, writes
from cudaward.xp._core.copies import cast, filled
from cudaward.xp._core.elementwise import apply_binary, apply_into
from cudaward.xp._core.operands import NAMES, beside, has_own_rules, through_host
from cudaward.xp._core.plans import as_result
from cudaward.xp._dispatch import OPERAND_TYPES
from cudaward.xp._functions import creation, selecting, views
from cudaward_proto.operations.views import View

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_SAME_AS_FUNCTIONS = """
    all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min
    nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""
_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "divmod": "divmod",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY = {
    "__abs__": "absolute",
    "__neg__": "negative",
    "__pos__": "positive",
    "__invert__": "invert",
}

_ON_HOST = {
    name: getattr(operator, f"__{short}__", divmod)
    for short, name in (_ARITHMETIC | _COMPARISONS).items()
}
_COMMON = frozenset((Array, *dtypes.WEAK_DEFAULTS))
_Operator = Callable[[Array, Any], Any]


def _operators(name: str) -> tuple[_Operator, _Operator, _Operator]:
    """The plain one, the reflected one and the augmented one."""
    function = NAMES[name]
    apply, primitive = getattr(function, "apply", function), getattr(function, "primitive", None)

    def plain(self: Array, other: Any) -> Any:
        return apply(self, other) if type(other) in _COMMON else _with_other(name, self, other)

    def direct(self: Array, other: Any) -> Any:
        if type(other) in _COMMON:
            return apply_binary(primitive, self, other)  # type: ignore[arg-type]
        return _with_other(name, self, other)

    def reflected(self: Array, other: Any) -> Any:
        return (
            apply(other, self) if type(other) in _COMMON else _with_other(name, self, other, True)
        )

    def augmented(self: Array, other: Any) -> Any:
        if self._kind == SCALAR:
            return plain(self, other)
        if not isinstance(other, OPERAND_TYPES):
            if getattr(other, "__array_ufunc__", None) is None:
                return plain(self, other)
            writes.into(self, beside(self, result := function(self, other)))
            return result  # as in NumPy, where a Series gives a Series and writes too
        if primitive is None or name == "power":
            return writes.into(self, apply(writes.writable(self), other))
        apply_into(primitive, writes.writable(self), (self, other), "same_kind")
        return self

    return direct if primitive and name != "power" else plain, reflected, augmented


def _with_other(name: str, self: Array, other: Any, is_reflected: bool = False) -> Any:
    """For an operand that is neither an Array nor one of Python's numbers."""
    kind: type = type(other)
    if isinstance(other, OPERAND_TYPES):
        if has_own_rules(kind):  # a matrix's `*` is a product of matrices
            return through_host(_ON_HOST[name], *(other, self) if is_reflected else (self, other))
        if name == "multiply" and self._kind == SCALAR and isinstance(other, list | tuple):
            return other * self.__index__()  # `[0] * n` repeats the list
        apply = getattr(NAMES[name], "apply", NAMES[name])
        return apply(other, self) if is_reflected else apply(self, other)
    if name not in ("equal", "not_equal") or hasattr(other, "__array_ufunc__"):
        return NotImplemented
    # Were both sides to decline, Python would compare their identities and give one bool.
    equality: object = type(other).__eq__
    equals_only_itself = equality is object.__eq__ and not hasattr(other, "__len__")
    if equals_only_itself or other is None or isinstance(other, str | bytes):
        return as_result(filled(self._block.connection, "bool", self.shape, name != "equal"))
    if self.ndim or hasattr(other, "__len__"):
        return NAMES[name](self, other)
    return self.item() == other if name == "equal" else self.item() != other


def _unary(name: str) -> Callable[[Array], Any]:
    apply = NAMES[name].apply
    return lambda self: apply(self)


def restore(block: Block, view: View) -> Array:
    """Only a published array is ever pickled."""
    return Array(block, view, READ_ONLY)


def _set_part(name: str) -> Callable[[Array, Any], None]:
    def setter(self: Array, value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("this array has no imaginary part to set")
        getattr(self, name)[...] = value

    return setter


class _Methods:
    """Array gets all of these."""

    dtype = property(lambda self: dtypes.named(self._view.dtype))
    mT = property(views.matrix_transpose)
    real = property(views.real, _set_part("real"))
    imag = property(views.imag, _set_part("imag"))
    flags = property(Flags)
    flat = property(flatiter, lambda self, value: flatiter(self).__setitem__(slice(None), value))
    astype = creation.converted
    view = views.reinterpreted
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item
    __str__ = _printing.as_str
    __repr__ = _printing.as_repr
    __array_ufunc__ = _dispatch.call_ufunc
    __array_function__ = _dispatch.call_function

    @property
    def T(self: Any) -> Any:
        dtype, shape, strides, offset = self._view
        return self._viewed(View(dtype, shape[::-1], strides[::-1], offset)) if shape else self

    def copy(self: Any, order: str = "C") -> Array:
        return cast(self, self._view.dtype, order)

    def conj(self: Any) -> Any:
        return NAMES["conj"](self) if self._view.dtype.startswith("complex") else self

    conjugate = conj

    def reshape(self: Any, shape: Any = (), /, *sizes: int, **options: Any) -> Array:
        return views.reshape(self, (shape, *sizes) if sizes else shape, **options)

    def transpose(self: Any, axes: Any = None, /, *more: int) -> Array:
        return views.transpose(self, (axes, *more) if more else axes)

    def flatten(self: Any, order: str = "C") -> Array:
        flat = views.ravel(self, order)
        return flat.copy() if flat._block is self._block else flat

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
        return NAMES["clip"](self, min, max, out, **options)

    def choose(self: Any, choices: Any, *more: Any, **options: Any) -> Array:
        return selecting.choose(self, (choices, *more) if more else choices, **options)

    def byteswap(self: Any, inplace: bool = False) -> Array:
        size = self.real.itemsize
        swapped = self.flatten().view("uint8").reshape(-1, size)[:, ::-1].flatten()
        result = self if inplace else self.copy()
        return writes.into(result, swapped.view(self.dtype).reshape(self.shape))

    def compress(self: Any, condition: Any, *args: Any, **options: Any) -> Array:
        return selecting.compress(condition, self, *args, **options)

    def fill(self: Any, value: Any) -> None:
        if getattr(value, "size", 1) != 1 or isinstance(value, list | tuple):
            raise ValueError("fill takes one value")
        self[...] = value

    def sort(self: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        writes.writable(self)[...] = NAMES["sort"](self, operator.index(axis), *args, **options)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
        result = NAMES["partition"](self, kth, operator.index(axis), *args, **options)
        writes.writable(self)[...] = result

    def setflags(self: Any, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write

    def to_device(self: Any, device: Any, /, *, stream: None = None) -> Array:
        """Another client's device is reached through the host."""
        if stream is not None:
            raise ValueError("to_device takes no stream")
        return creation.asarray(self, device=device)

    def __bytes__(self: Any) -> bytes:
        """Or Python would take each element for one byte."""
        return bytes(self.get())

    def __copy__(self: Any) -> Array:
        return cast(self, self._view.dtype, "K")

    def __deepcopy__(self: Any, memo: object) -> Array:
        return cast(self, self._view.dtype, "K")

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return restore, (self._block, self._view)

    def __iter__(self: Any) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self: Any, value: Any) -> bool:
        return bool(NAMES["equal"](self, value).any())

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in _API_VERSIONS:
            raise ValueError(f"the API versions are {_API_VERSIONS}, not {api_version!r}")
        return sys.modules["cudaward.xp"]


def attach() -> None:
    """Once every function is in NAMES."""
    members = {name: x for name, x in vars(_Methods).items() if callable(x) or type(x) is property}
    for name in _SAME_AS_FUNCTIONS.split():
        members[name] = NAMES[name]
    for short, name in _ARITHMETIC.items():
        names = (f"__{prefix}{short}__" for prefix in ("", "r", "i"))
        members |= zip(names, _operators(name), strict=True)
    del members["__idivmod__"]
    members |= {f"__{short}__": _operators(name)[0] for short, name in _COMPARISONS.items()}
    members |= {method: _unary(name) for method, name in _UNARY.items()}
    for name, member in members.items():
        setattr(Array, name, member)
