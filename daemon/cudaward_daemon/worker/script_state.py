"""The worker's twin of its client's `__main__`, so that a script's functions can keep state."""

import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cudaward_proto.calls import GENERATORS_KEPT

_SCALARS = (type(None), bool, int, float, str)
_CONTAINERS = (dict, list, set)


class _Globals(dict[str, Any]):
    """Each call brings the globals that its function names, as they are in the client.

    One that comes as the same scalar or empty container as before keeps what the worker has made
    of it. That is how a counter, a cache or a lazily loaded model starts out.
    """

    def __init__(self) -> None:
        super().__init__(__name__="__main__")
        self._starts: dict[str, str | None] = {}

    def update(self, brought: dict[str, Any]) -> None:  # type: ignore[override]
        for name, value in brought.items():
            is_start = type(value) in _SCALARS or (type(value) in _CONTAINERS and not value)
            start = repr(value) if is_start else None
            if start is None or start != self._starts.get(name) or name not in self:
                self[name] = value
            self._starts[name] = start


_globals = _Globals()
_cached: dict[object, Callable[..., Any]] = {}
_unpickle_once = lru_cache(maxsize=256)(pickle.loads)


def script_globals() -> dict[str, Any]:
    return _globals


def kept_function(pickled: bytes, its_globals: bytes) -> Any:
    function = _unpickle_once(pickled)
    if its_globals:
        _globals.update(pickle.loads(its_globals))
    return function


def forget(lent: list[object]) -> None:
    """A call's arrays, which would keep their memory mapped after their client had freed it."""
    gone = set(map(id, lent))
    for name in [name for name, value in _globals.items() if id(value) in gone]:
        del _globals[name]


def cached_function(function: Any, parameters: dict[str, Any]) -> Callable[..., Any]:
    """A script's function under `functools.lru_cache`, whose cache lasts until it is redefined."""
    key = function.__code__
    if key not in _cached:
        _cached[key] = lru_cache(**parameters)(function)
    return _cached[key]


def generator(serial: int, pickled: bytes) -> Any:
    """A random generator goes on from its last call: a fresh copy would repeat its numbers."""
    twins = _twins_of(serial)
    if pickled not in twins:
        twins.clear()
        twins[pickled] = pickle.loads(pickled)
    return twins[pickled]


@lru_cache(maxsize=GENERATORS_KEPT)
def _twins_of(serial: int) -> dict[bytes, Any]:
    return {}
