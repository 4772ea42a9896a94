"""An array on the device: a view of a block. `xp` gives it the methods that compute."""

from __future__ import annotations

import operator
import sys
from math import prod
from types import FrameType, GenericAlias
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cudaward._arrays.blocks import Block
from cudaward._arrays.transfers import download
from cudaward._connection.connection import Device
from cudaward_proto.operations.views import ITEM_SIZES, Shape, View

# Where NumPy gives a scalar, ours is a value too: `+=` makes a new one, and a view of it is a copy.
WRITABLE, READ_ONLY, SCALAR = range(3)

_HOST = (1, 0)  # DLPack's kDLCPU, and its index


class Array:
    """NumPy's `ndarray`, on the device. It is made by `Client.asarray` and by `xp`."""

    __slots__ = ("__weakref__", "_base", "_block", "_kind", "_view")

    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(
        self,
        block: Any = None,
        view: Any = None,
        kind: int = WRITABLE,
        base: Array | None = None,
        /,
        shape: Any = None,
        dtype: Any = None,
        order: str = "C",
    ) -> None:
        """Programs call it as `ndarray(shape, dtype)`, which is `empty`."""
        if type(view) is not View:
            if kind is not WRITABLE or base is not None:
                raise TypeError("an Array cannot be made over a buffer: use frombuffer")
            sizes, dtype = block if shape is None else shape, view if dtype is None else dtype
            made = self.__array_namespace__().empty(sizes, dtype, order)
            block, view = made._block, made._view
        self._block: Block = block
        self._view: View = view
        self._kind = kind
        self._base = base

    def _viewed(self, view: View) -> Array:
        if self._kind == SCALAR:
            return Array(self[...]._block, view._replace(offset=0))
        return Array(self._block, view, self._kind, self if self._base is None else self._base)

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaped = self.reshape(shape)
        if reshaped._block is not self._block:
            raise AttributeError("these strides cannot take that shape in place: use reshape")
        self._view = reshaped._view

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def size(self) -> int:
        return prod(self._view.shape)

    @property
    def itemsize(self) -> int:
        return ITEM_SIZES[self._view.dtype]

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """In bytes."""
        return tuple(stride * self.itemsize for stride in self._view.strides)

    @property
    def base(self) -> Array | None:
        return self._base

    @property
    def device(self) -> Device:
        return self._block.connection.device

    def get(self) -> NDArray[Any]:
        """Wait for the values, and copy them to the host. Raises what computing them raised."""
        view = self._view
        if not view.is_dense:
            transposed = self.T
            return transposed.get().T if transposed._view.is_dense else self.copy().get()
        return download(self._block, view.offset * ITEM_SIZES[view.dtype], view.shape, self.dtype)

    def item(self, *index: Any) -> Any:
        if index:
            key = index if len(index) > 1 else index[0]
            return (self[key] if isinstance(key, tuple) else self.flat[key]).item()
        if self.size != 1:
            raise ValueError(f"only an array of size 1 is a Python scalar, not {self._view}")
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return self.get().tobytes(order)

    def tofile(self, *args: Any, **options: Any) -> None:
        self.get().tofile(*args, **options)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an Array reaches the host only as a copy")
        if dtype is not None and self._view.dtype == "bool" and _is_pandas_take(sys._getframe(1)):
            raise TypeError("pandas would take this mask for positions 0 and 1: give it mask.get()")
        return np.asarray(self.get(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        """What it exports is on the host. To name a GPU would make the consumer load CUDA."""
        return _HOST

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False or dl_device not in (None, _HOST):
            raise BufferError("an Array's memory is another process's: export a copy, to the host")
        newer = {} if max_version is None else {"max_version": max_version}  # since NumPy 2.1
        return self.get().__dlpack__(stream=stream, **newer)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth of {self._view} is ambiguous: use any() or all()")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        if self.shape or "int" not in self._view.dtype:
            raise TypeError(f"only an integer array with no axes is an index, not {self._view}")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec or not self.shape else str(self)

    def __round__(self, digits: int | None = None) -> Any:
        """With digits it gives a scalar of NumPy's, which keeps the dtype."""
        return (
            round(self._scalar())
            if digits is None
            else np.round(self.dtype.type(self._scalar()), digits)
        )

    def __trunc__(self) -> int:
        return int(self)

    def is_integer(self) -> bool:
        return float(self).is_integer()

    def __hash__(self) -> int:
        if self._kind != SCALAR:
            raise TypeError("unhashable type: 'cudaward.Array'")
        return hash(self.item())

    def __len__(self) -> int:
        if not self._view.shape:
            raise TypeError("an array with no axes has no length")
        return self._view.shape[0]

    def _scalar(self) -> Any:
        if self.shape:
            raise TypeError(f"only an array with no axes is a number, not {self._view}")
        return self.item()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __iter__(self) -> Any: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def _method(self, *args: Any, **options: Any) -> Array: ...

        dtype: np.dtype[Any]
        T: Array
        mT: Array
        real: Array
        imag: Array
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _method
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rand__ = _method
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __matmul__ = __rmatmul__ = _method
        __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __abs__ = __invert__ = __getitem__ = _method
        __eq__ = __ne__ = _method  # type: ignore[assignment]
        all = any = argsort = astype = conj = copy = cumsum = flatten = max = mean = min = _method
        prod = ravel = reshape = squeeze = sum = swapaxes = take = transpose = view = _method


def _is_pandas_take(frame: FrameType) -> bool:
    """pandas knows a mask only by its class, and `iloc` casts any other array to integers."""
    is_of_pandas = str(frame.f_globals.get("__name__")).startswith("pandas.")
    return is_of_pandas and frame.f_code.co_name == "take"
