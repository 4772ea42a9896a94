"""New arrays. With no `device`, one goes to the latest open client, or to the default one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from cudaward._arrays.array import SCALAR, Array
from cudaward._arrays.matmul import host_array
from cudaward._connection.registry import connection_for
from cudaward.xp._core import dtypes, layout
from cudaward.xp._core.copies import axis_order, cast, filled, is_transposed, order_letter
from cudaward.xp._core.operands import (
    NAMES,
    connection_among,
    deliver,
    exported,
    on_host,
    send,
    to_array,
    uploaded,
)
from cudaward_proto.operations.views import Shape, View

Where = Any  # a Client, its device, a name or None


@exported
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Where = None,
    copy: bool | None = None,
) -> Array:
    """Host data is copied before this returns. `copy=False` raises if a copy is needed."""
    name = None if dtype is None else dtypes.name_of(dtype)
    owner = connection_among((a,))
    connection = owner if owner and device is None else connection_for(device)
    is_here = type(a) is Array and connection is owner
    if is_here and not copy and name in (None, a._view.dtype) and _is_in(a._view, order):
        if a._kind != SCALAR:
            return a  # type: ignore[no-any-return]
        return Array(a._block, a._view) if copy is False else a[...]
    if copy is False:
        raise ValueError("asarray cannot avoid a copy, and was given copy=False")
    if owner:
        a = to_array(a, owner, name)
    if connection is not owner:
        is_numeric = isinstance(a, np.ndarray) and a.dtype.kind in "biufc"
        host = host_array(a, None if is_numeric or name is None else dtypes.named(name))
        a = send(connection, host, name)
    name = name or a._view.dtype
    if is_here or name != a._view.dtype or not _is_in(a._view, order):
        dtypes.require_cast(a._view.dtype, name, "unsafe")
        a = cast(a, name, order or "K")
    return Array(a._block, a._view)


def _is_in(view: View, order: str | None) -> bool:
    letter = order and order_letter(order)
    return view.is_dense if letter == "C" else letter != "F" or is_transposed(view)


@exported
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Where = None,
) -> Array:
    result = asarray(object, dtype, order, device=device, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


NAMES["asanyarray"] = NAMES["asarray"]


@exported
def ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@exported
def asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@exported
def require(a: Any, dtype: Any = None, requirements: Any = None) -> Array:
    """Every Array is aligned, and of the base class."""
    wanted = {name[:1].upper() for name in requirements or ()}
    if not wanted <= set("CFAWOE") or wanted >= set("CF"):
        raise ValueError("the requirements are one of 'C' and 'F', and 'A', 'W', 'O' and 'E'")
    order = "F" if "F" in wanted else "C" if "C" in wanted else "A"
    result = asarray(a, dtype, order)
    return result if all(result.flags[name] for name in wanted - {"E"}) else result.copy(order)


@exported
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> Array:
    if not NAMES["isfinite"](result := asarray(a, dtype, order)).all():
        raise ValueError("array must not contain infs or NaNs")
    return result


@exported
def asnumpy(a: Any) -> Any:
    """CuPy's name for a download."""
    return np.asarray(a)


@exported
def get_array_module(*args: Any) -> Any:
    """CuPy's name for the namespace that serves these arrays."""
    return next((x.__array_namespace__() for x in args if type(x) is Array), np)


@exported
def from_dlpack(x: Any, /, *, device: Where = None, copy: bool | None = None) -> Array:
    """Takes host memory only: the memory of a GPU belongs to the process that allocated it."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


@exported
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return deliver(array(a, order=order), not connection_among((a,)))


@exported
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Where = None) -> Any:
    resident = x if type(x) is Array and device is None else asarray(x, device=device)
    result = converted(resident, dtype, copy=copy and resident is x)
    return deliver(result, device is None and not connection_among((x,)))


def converted(
    x: Array,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    """The method `astype`."""
    name = dtypes.name_of(dtype)
    if not copy and name == x._view.dtype and _is_in(x._view, order):
        return x
    dtypes.require_cast(x._view.dtype, name, casting)
    return cast(x, name, order)


@exported
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Where = None
) -> Array:
    sizes = layout.checked(layout.integers(shape)) if order != "C" else layout.integers(shape)
    axes = range(len(sizes)) if order == "C" else axis_order(View.dense("bool", sizes), order)
    return _full(sizes, fill_value, dtype, axes, device)


def _full(shape: Shape, value: Any, dtype: Any, axes: Any, device: Where) -> Array:
    """With its axes in that order, slowest first."""
    stored = tuple([shape[axis] for axis in axes])
    if type(value) not in dtypes.WEAK_DEFAULTS and (connection_among((value,)) or np.ndim(value)):
        source = asarray(value, dtype, device=device)
        view = layout.permuted(layout.broadcast(source._view, shape), axes)
        result = Array(source._block, view).copy()
    else:
        name = dtypes.name_of(np.asarray(value).dtype if dtype is None else dtype)
        result = filled(connection_for(device), name, stored, value)
    if axes != range(len(shape)):
        result._view = layout.permuted(result._view, layout.inverse(axes))
    return result


@exported
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Where = None,
) -> Any:
    target = connection_among((a, fill_value)) if device is None else device
    model = to_array(a, found) if (found := connection_among((a,))) else host_array(a)
    sizes = model.shape if shape is None else layout.integers(shape)
    order = order_letter(order or "K")
    like = View("bool", model.shape, model.strides, 0) if order == "K" else None
    if order == "A":
        order = "F" if model.flags.f_contiguous and not model.flags.c_contiguous else "C"
    axes = axis_order(
        like if like and len(sizes) == model.ndim else View.dense("bool", sizes), order
    )
    result = _full(sizes, fill_value, dtypes.of(model) if dtype is None else dtype, axes, target)
    return deliver(result, target is None)


def _of_one_value(name: str, value: float) -> tuple[Callable[..., Array], Callable[..., Any]]:
    def new(shape: Any, dtype: Any = None, order: str = "C", *, device: Where = None) -> Array:
        return full(shape, value, float if dtype is None else dtype, order, device=device)

    def like(
        a: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Where = None,
    ) -> Any:
        return full_like(a, value, dtype, order, subok, shape, device=device)

    return _named(name, new), _named(f"{name}_like", like)


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__module__ = "cudaward.xp"
    return exported(function)


zeros, zeros_like = _of_one_value("zeros", 0)
ones, ones_like = _of_one_value("ones", 1)
empty, empty_like = _of_one_value("empty", 0)  # so that a replay gives the same values


def _uploading(name: str, *args: Any, **options: Any) -> Any:
    """NumPy's function reads or makes the values, on the host."""
    device = options.pop("device", None)
    made = getattr(np, name)(*args, **options)
    if isinstance(made, NpzFile):
        made.__class__, vars(made)["_device"] = _Archive, device
    # An upload would part it from the file or the buffer that the program writes through it.
    is_shared = made.flags.writeable if name == "frombuffer" else isinstance(made, np.memmap)
    return made if is_shared else uploaded(made, connection_for(device))


class _Archive(NpzFile):
    """Each array is uploaded as it is read."""

    _device: Where

    def __getitem__(self, key: str) -> Any:
        return uploaded(super().__getitem__(key), connection_for(self._device))


def _downloading(name: str, *args: Any, **options: Any) -> Any:
    return on_host(getattr(np, name), *(x[...] if type(x) is Array else x for x in args), **options)


for _name in "frombuffer fromfile fromiter fromstring genfromtxt load loadtxt".split():  # noqa: SIM905
    NAMES[_name] = partial(_uploading, _name)
for _name in "array2string array_repr array_str save savetxt savez savez_compressed".split():  # noqa: SIM905
    NAMES[_name] = partial(_downloading, _name)
