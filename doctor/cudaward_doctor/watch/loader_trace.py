"""What the dynamic loader wrote about its work: glibc's LD_DEBUG, or dyld's DYLD_PRINT_*."""

from __future__ import annotations

import os
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from cudaward_doctor.watch.records import FailedLookup, Load, can_be_culprit
from cudaward_proto.report import Loader

_MOST_FAILURES = 100
_MOST_LOADS = 5000
_WRITER = re.compile(r" *(\d+):\t|dyld\[(\d+)\]")


@dataclass
class LoaderTrace:
    kind: str
    loaded: dict[str, range] = field(default_factory=dict)  # each file's addresses, if known
    failed: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_FAILURES))
    last_failed: deque[FailedLookup] = field(default_factory=lambda: deque(maxlen=_MOST_FAILURES))
    being_loaded: str | None = None
    open_calls: int = 0  # of dlopen, which dyld has not said to have returned
    python_stack: tuple[str, ...] = ()
    loads: deque[Load] = field(default_factory=lambda: deque(maxlen=_MOST_LOADS))
    global_scope: list[str] = field(default_factory=list)
    _recent_failures: list[Load] = field(default_factory=list)

    def summary(self) -> Loader:
        return Loader(self.kind, list(self.loaded), list(self.failed))

    def begin(self, requester: str, asked: str | None) -> Load:
        self.loads.append(Load(requester, asked, tuple(self.loaded)))
        return self.loads[-1]

    def fail(self, load: Load) -> None:
        load.failed = True
        self._recent_failures.append(load)

    def add_failure(self, name: str, requester: str | None) -> None:
        self.failed.append(name)
        self.last_failed.append(FailedLookup(name, requester))

    def move_on_to(self, library: str) -> None:
        """Python loads modules of its own to print a traceback, which is not moving on."""
        while self._recent_failures and can_be_culprit(library):
            self._recent_failures.pop().superseded = True

    def forgive(self) -> None:
        """The process has said that all is well so far."""
        self.last_failed.clear()
        self.loads = deque((load for load in self.loads if not load.failed), _MOST_LOADS)


def lines_by_process(path: str, owner: int) -> dict[int, list[str]]:
    """Forks write to their parent's file, and dyld has one for all. Bare lines are `owner`'s."""
    lines: dict[int, list[str]] = {}
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in map(os.fsdecode, file):
            writer = _WRITER.match(line)
            lines.setdefault(int(writer[1] or writer[2]) if writer else owner, []).append(line)
    return lines
