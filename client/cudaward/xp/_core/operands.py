"""Brings a function's operands to the device, and its results back if they all came from here."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cudaward._arrays.array import SCALAR, Array
from cudaward._arrays.matmul import host_array
from cudaward._arrays.transfers import upload
from cudaward._connection.connection import Connection
from cudaward._connection.registry import connection_for, submission
from cudaward.xp._core import dtypes, layout
from cudaward.xp._core.copies import stacked
from cudaward.xp._core.plans import result_view
from cudaward_proto.operations.views import ITEM_SIZES, View

Operand = Array | complex | None  # a scalar stays one, so that a Python scalar stays weak
Out = Any  # an Array to write the result to, or None
Target = Any  # an Array that the function changes

NAMES: dict[str, Any] = {}  # all that `xp` has
_ANNOTATIONS = (Array, Array | None, Operand, Sequence[Array], Sequence[Operand])
_SCALARS = (int, float, complex, np.generic)
_PLAIN = frozenset((int, bool, str, type(None)))
_Result = TypeVar("_Result")


def exported(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Puts a function in the namespace, and leaves its arrays where they are."""
    return _listed(accepts_integers(function))


def _listed(function: Callable[..., _Result]) -> Callable[..., _Result]:
    NAMES[function.__name__] = function
    return function


def _deferring(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """It leaves to NumPy a first operand that has rules of its own."""
    if (numpys := getattr(np, function.__name__, None)) is None:
        return function

    @wraps(function)
    def deferring(*args: Any, **options: Any) -> Any:
        if args and type(args[0]) is not Array and is_for_numpy(args[:1], options):
            return through_host(numpys, *args, **options)
        return function(*args, **options)

    return deferring


def is_for_numpy(operands: Sequence[Any], options: dict[str, Any]) -> bool:
    """Whether one has rules that an upload would lose, unless the result must go to an Array."""
    for operand in operands:
        kind: type = type(operand)
        if kind is not Array and has_own_rules(kind):
            return not connection_among((options.get("out"),))
    return False


@cache
def has_own_rules(kind: Any) -> bool:
    """As a pandas Series has, whose mean skips NaN and whose sums align; or a masked array."""
    return hasattr(kind, "__array_ufunc__") and kind not in (Array, np.ndarray, np.memmap)


def public(function: Callable[..., _Result]) -> Callable[..., _Result]:
    return _listed(_deferring(accepts_host(function)))


def public_view(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """For one that gives views. Of host arrays alone, only NumPy can give those."""
    return _listed(accepts_host(function, getattr(np, function.__name__, None)))


def accepts_integers(
    function: Callable[..., _Result], call: Callable[..., _Result] | None = None
) -> Callable[..., _Result]:
    """Each parameter that is annotated as an `int` gets Python's own, for NumPy's or an Array.

    Those would wrap around, change a result's dtype, or be kept in a cached plan.
    """
    code, target = function.__code__, call or function
    names = {name for name, kind in function.__annotations__.items() if kind in (int, int | None)}
    if not (names := names - {"return"}):
        return target
    places = [n for n, name in enumerate(code.co_varnames[: code.co_argcount]) if name in names]

    @wraps(function)
    def wrapper(*args: Any, **options: Any) -> _Result:
        for place in places:
            if place < len(args) and type(args[place]) not in _PLAIN:
                args = (*args[:place], _plain(args[place]), *args[place + 1 :])
        for name in options:
            if name in names and type(options[name]) not in _PLAIN:
                options[name] = _plain(options[name])
        return target(*args, **options)

    return wrapper


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def accepts_host(
    function: Callable[..., _Result], for_host: Callable[..., _Result] | None = None
) -> Callable[..., _Result]:
    """Lets each parameter that is annotated as an array take whatever `asarray` does."""
    code, annotations = function.__code__, function.__annotations__
    kinds = {name: kind for name, kind in annotations.items() if kind in _ANNOTATIONS}
    kinds.pop("return", None)
    positional = code.co_varnames[: code.co_argcount]
    places = [place for place, name in enumerate(positional) if name in kinds]
    has_more = code.co_flags & 4 and code.co_varnames[len(positional) + code.co_kwonlyargcount]
    more = kinds.get(has_more or "")  # the kind of its *arrays
    by_name = kinds.keys()

    @wraps(function)
    def wrapper(*args: Any, **options: Any) -> _Result:
        if not more and (not options or by_name.isdisjoint(options)):
            for place in places:
                if place < len(args) and type(args[place]) is not Array:
                    break
            else:
                return function(*args, **options)
        given: dict[Any, Any] = dict(enumerate(args)) | options
        wanted = {key: kind for key in given if (kind := kind_of(key))}
        found = connection_among([*given.values()])
        if for_host and not found:
            return for_host(*args, **options)
        _convert(given, wanted, found or connection_for(None))
        result = function(*[given.pop(place) for place in range(len(args))], **given)
        delivered: _Result = deliver(result, found is None)
        return delivered

    def kind_of(key: Any) -> Any:
        if type(key) is str:
            return kinds.get(key)
        return kinds.get(positional[key]) if key < len(positional) else more

    return accepts_integers(function, wrapper)


def _convert(given: dict[Any, Any], kinds: dict[Any, Any], connection: Connection) -> None:
    values = {
        key: given[key] for key, kind in kinds.items() if given[key] is not None or kind is Array
    }
    weak = [key for key in values if kinds[key] == Operand and isinstance(values[key], _SCALARS)]
    for key in values.keys() - (weak if len(weak) < len(values) else weak[1:]):
        if kinds[key] == Sequence[Array]:
            given[key] = [to_array(each, connection) for each in values[key]]
        elif kinds[key] == Sequence[Operand]:
            given[key] = _with_weak_scalars(values[key], connection)
        else:
            given[key] = to_array(values[key], connection)


def _with_weak_scalars(operands: Any, connection: Connection) -> list[Array]:
    """Python's scalars get the dtype that all of them promote to."""
    given = [x if type(x) in dtypes.WEAK_DEFAULTS else to_array(x, connection) for x in operands]
    if all(type(x) is Array for x in given):
        return given
    dtype = dtypes.promote(x._view.dtype if type(x) is Array else type(x) for x in given)
    return [to_array(x, connection, dtype) for x in given]


def on_device(*operands: Any) -> tuple[list[Array], bool]:
    """The operands as Arrays, and whether all were on the host, so that the result goes there."""
    connection = connection_among(operands)
    arrays = [to_array(operand, connection or connection_for(None)) for operand in operands]
    return arrays, connection is None


def on_host(function: Callable[..., _Result], /, *args: Any, **options: Any) -> _Result:
    """Downloads the Arrays among its arguments, for a function that only the host can run."""
    return function(*map(_downloaded, args), **{key: _downloaded(x) for key, x in options.items()})


def through_host(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`on_host`. If there were Arrays, the arrays of numbers that it gives are uploaded."""
    if not (connection := connection_among([*args, *options.values()])):
        return function(*args, **options)
    copies = {key: _downloaded(x, False) for key, x in options.items()}
    return uploaded(function(*_downloaded(args, False), **copies), connection)


def uploaded(result: Any, connection: Connection) -> Any:
    """What a device cannot hold stays as it is."""
    if type(result) in (list, tuple):
        return type(result)(uploaded(part, connection) for part in result)
    fits = type(result) is np.ndarray and result.dtype.name in ITEM_SIZES
    return send(connection, result) if fits else result


def _downloaded(x: Any, is_writable: bool = True) -> Any:
    """A copy that is not writable makes an error of a write, which would be lost."""
    if type(x) is Array:
        (host := x.get()).flags.writeable = is_writable
        return host[()] if x._kind == SCALAR else host
    return type(x)(_downloaded(each, is_writable) for each in x) if type(x) in (list, tuple) else x


def deliver(result: Any, to_host: bool) -> Any:
    if not to_host:
        return result
    if submitted := submission.get():
        submitted.wants_host_result = True  # its future waits for that
        return result
    if type(result) is Array:
        return _downloaded(result)
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))([deliver(part, True) for part in result])
    return result


def connection_among(operands: Sequence[Any]) -> Connection | None:
    """The client of the first Array among the operands, or in the lists among them."""
    if {Array, list, tuple}.isdisjoint(map(type, operands)):
        return None
    for operand in operands:
        if isinstance(operand, Array):
            return operand._block.connection
        if isinstance(operand, list | tuple) and (connection := connection_among(operand)):
            return connection
    return None


def to_array(operand: Any, connection: Connection, dtype: str | None = None) -> Array:
    """A dtype is that of numbers and lists, whose elements are converted one by one."""
    if isinstance(operand, Array):
        return operand
    if connection_among((operand,)):  # NumPy would download the list's Arrays
        return stacked([to_array(each, connection, dtype) for each in operand], 0, dtype)
    host = host_array(
        operand, dtypes.named(dtype) if dtype and not hasattr(operand, "dtype") else None
    )
    if 0 not in host.strides:
        return send(connection, host)
    once = host[tuple(slice(None if stride else 1) for stride in host.strides)]
    array = send(connection, once)
    return Array(array._block, layout.broadcast(array._view, host.shape))


def beside(x: Array, operand: Any) -> Array:
    """On the same device."""
    return operand if type(operand) is Array else to_array(operand, x._block.connection)


def send(connection: Connection, host: NDArray[Any], dtype: str | None = None) -> Array:
    """Its axes keep their order in memory, as in NumPy. A transposing copy is far slower, too."""
    dtype = dtype or dtypes.of(host)
    view = result_view(dtype, host.shape)
    if not host.flags.c_contiguous:
        order = layout.memory_order([View(dtype, host.shape, host.strides, 0)], host.ndim)
        host, view = host.transpose(order), layout.laid_out(dtype, host.shape, order)
    return Array(upload(connection, host, dtypes.named(dtype)), view)
