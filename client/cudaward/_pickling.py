"""A function and its arguments as a pickle, for the private worker."""

import dis
import io
import itertools
import marshal
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import is_
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from cudaward._blocks import Block, PublishedBlock
from cudaward_proto import calls

_PLAIN = frozenset([type(None), bool, int, float, str, bytes])
_LARGEST_KEPT = 16 << 10
_ABSENT = object()
_GENERATORS = {
    ("random", "Random"),
    ("numpy.random._generator", "Generator"),
    ("numpy.random.mtrand", "RandomState"),
}
_serials = itertools.count()


# The pickle, its buffers, the blocks that it names, and the classes that it holds by value.
Pickled = tuple[calls.Bytes, Sequence[calls.Bytes], tuple[Block, ...], Sequence[type]]


def pickle_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pickled:
    """cloudpickle takes as long as all the rest of a short call, so it does only what it must."""
    is_plain = _PLAIN.issuperset(map(type, args)) and _PLAIN.issuperset(map(type, kwargs.values()))
    sent = function if _goes_by_name(function) else _kept_pickles(function)
    if is_plain and sent is not None:
        return pickle.dumps((sent, args, kwargs, ()), calls.PROTOCOL), (), (), ()
    pickler = _Pickler()
    # The list of classes is full by the time of its turn.
    return pickler.of((function if sent is None else sent, args, kwargs, pickler.classes))


def _goes_by_name(value: Any) -> bool:
    if type(value) not in (FunctionType, BuiltinFunctionType, type):
        return False
    module = value.__module__
    return (
        module != "__main__"
        and getattr(sys.modules.get(module), value.__qualname__, None) is value
        and not cloudpickle.list_registry_pickle_by_value()
    )


class _Memo:
    """The latest pickles of a function with this code, and every object that went into them."""

    def __init__(self, code: CodeType) -> None:
        self.names = tuple(set(_globals_in(code)))
        self.latest: tuple[list[Any], int, tuple[bytes, bytes]] = [], 0, (b"", b"")


_memo_for = lru_cache(maxsize=256)(_Memo)


def _kept_pickles(function: Any) -> tuple[bytes, bytes] | None:
    """Of a script's function and of the globals that it names, if none of these can change.

    The worker unpickles the first once. The second may name what it has reloaded since.
    """
    if (
        type(function) is not FunctionType
        or function.__globals__ is not vars(sys.modules["__main__"])
        or function.__closure__
        or function.__dict__
        or cloudpickle.list_registry_pickle_by_value()
    ):
        return None
    namespace, memo = function.__globals__, _memo_for(function.__code__)
    named = [namespace.get(name, _ABSENT) for name in memo.names]
    own = [function.__name__, function.__qualname__, function.__module__, function.__doc__]
    own += function.__defaults__ or ()
    if keywords := function.__kwdefaults__:
        own += *keywords, *keywords.values()
    made_of = [*named, *own, *function.__annotations__.values(), function.__code__]
    # A pickle lists the submodules that the function uses, of those imported by then.
    known, modules, pickles = memo.latest
    if modules == len(sys.modules) and len(known) == len(made_of) and all(map(is_, known, made_of)):
        return pickles
    if not (_PLAIN.issuperset(map(type, own)) and all(map(_is_constant, made_of[:-1]))):
        return None
    present = {k: v for k, v in zip(memo.names, named, strict=True) if v is not _ABSENT}
    pickles = bytes(_Pickler().of(function)[0]), cloudpickle.dumps(present) if present else b""
    if len(pickles[0]) > _LARGEST_KEPT:
        return None
    memo.latest = made_of, len(sys.modules), pickles
    return pickles


def _is_constant(value: Any) -> bool:
    if type(value) is ModuleType:
        return sys.modules.get(value.__name__) is value
    if type(value) in (str, bytes):
        return len(value) < _LARGEST_KEPT
    return type(value) in _PLAIN or value is _ABSENT or _goes_by_name(value)


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if "_GLOBAL" in each.opname)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _globals_in(constant)


@lru_cache(maxsize=calls.GENERATORS_KEPT)
def _serial_of(generator: object) -> int:
    """An id could pass to a new generator with the same seed, which must start afresh."""
    return next(_serials)


class _ScriptGlobals(dict[str, Any]):
    def __reduce__(self) -> Any:
        return calls.from_worker, ("script globals",)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        self._blocks: dict[Block, int] = {}  # their positions
        self.classes: list[type] = []
        super().__init__(self._file, calls.PROTOCOL, self._buffers.append)
        self.globals_ref[id(vars(sys.modules["__main__"]))] = _ScriptGlobals()

    def of(self, value: object) -> Pickled:
        self.dump(value)
        buffers = [buffer.raw() for buffer in self._buffers]
        return self._file.getbuffer(), buffers, tuple(self._blocks), self.classes

    def reducer_override(self, value: Any) -> Any:
        if type(value).__name__ == "Array" and isinstance(getattr(value, "_block", 0), Block):
            position = self._blocks.setdefault(value._block, len(self._blocks))
            writable = not isinstance(value._block, PublishedBlock)
            return calls.from_worker, ("array", position, tuple(value._view), writable)
        if (type(value).__module__, type(value).__name__) in _GENERATORS:
            return calls.from_worker, ("generator", _serial_of(value), cloudpickle.dumps(value))
        if type(value) is CodeType:  # cloudpickle drops the file's name, which reports need
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is type(_memo_for) and value.__module__ == "__main__":  # an lru_cache
            cached = ("cached function", value.__wrapped__, value.cache_parameters())
            return calls.from_worker, cached
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            self.classes.append(value)
        return reduced
