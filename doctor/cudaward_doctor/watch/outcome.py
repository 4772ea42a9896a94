"""Put together the Outcome of a process that has ended, from the files that it left."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.watch import child
from cudaward_doctor.watch.crash_capture import signal_name
from cudaward_doctor.watch.dyld_trace import parse_dyld
from cudaward_doctor.watch.ld_so_trace import parse_ld_so
from cudaward_doctor.watch.loader_trace import LoaderTrace, lines_by_process
from cudaward_doctor.watch.records import Frame, Outcome, Stacks, TruncatedFile

_OUTPUT_TAIL = 8192
_JUST_BEFORE_SECONDS = 10.0
# With no tracer to name the sender, these are taken for the process's own doing.
_USUALLY_OWN = {*child.CRASH_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ}


def ending(status: int, death: Outcome | None, hang: Stacks | None) -> Outcome:
    """A `death` that was seen to begin counts, even if SIGKILL then overtook it."""
    if os.WIFEXITED(status):
        return Outcome(None, os.WEXITSTATUS(status), stacks=death.stacks if death else Stacks())
    if death and death.signal:
        return death
    if hang is not None:
        return Outcome(None, None, hung=True, stacks=hang)
    number = os.WTERMSIG(status)
    return Outcome(signal_name(number), None, from_outside=number not in _USUALLY_OWN)


def with_output(outcome: Outcome, file: Path) -> Outcome:
    with file.open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_TAIL))
        tail = output.read(_OUTPUT_TAIL).decode(errors="replace")
    return replace(outcome, output=tail, output_is_old=_is_old(file, outcome))


class Traces:
    """The loader's files. Each is read once, however many forks wrote to it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._lines: dict[str, dict[int, list[str]]] = {}  # by file, and then by pid
        self._traces: dict[int, LoaderTrace] = {}

    def added_to(self, outcome: Outcome) -> Outcome:
        program = outcome.program
        assert program is not None
        path = child.trace_file(self._prefix, program.pid)
        if path not in self._lines:
            self._lines[path] = lines_by_process(path, program.pid)
        lines = self._lines[path]
        if program.pid not in lines:  # a static or setuid program, or another libc
            return outcome
        if program.pid not in self._traces:
            self._traces[program.pid] = _parse(lines[program.pid], program.cwd, None)
        trace = self._traces[program.pid]
        if outcome.is_fork:
            trace = _parse(lines.get(outcome.pid, []), program.cwd, trace)
        return _with_trace(outcome, trace, path)

    def unseen_descendants(self, root: Outcome) -> list[Outcome]:
        """With no tracer, all that is known of a child process is what the loader wrote."""
        assert root.program is not None
        prefix = Path(self._prefix)
        pids = {int(file.suffix[1:]) for file in prefix.parent.glob(f"{prefix.name}.*")}
        pids.update(*self._lines.values() if sys.platform == "darwin" else ())
        return [
            Outcome(None, None, pid=pid, program=replace(root.program, pid=pid))
            for pid in sorted(pids - {root.pid})
        ]


def _parse(lines: list[str], cwd: str, parent: LoaderTrace | None) -> LoaderTrace:
    return parse_dyld(lines) if sys.platform == "darwin" else parse_ld_so(lines, cwd, parent)


def _with_trace(outcome: Outcome, trace: LoaderTrace, path: str) -> Outcome:
    outcome = replace(
        outcome,
        loader=trace.summary(),
        being_loaded=trace.being_loaded,
        in_dlopen=trace.open_calls > 0,
        loads=tuple(trace.loads),
        global_scope=tuple(trace.global_scope),
    )
    if outcome.from_outside:
        return outcome
    stack = tuple(_as_loaded(frame, trace) for frame in outcome.stacks.native_stack)
    return replace(
        outcome,
        stacks=replace(outcome.stacks, native_stack=stack),
        python_at_last_load=trace.python_stack,
        last_failed_lookups=() if _is_old(path, outcome) else tuple(trace.last_failed),
        truncated=_last_truncated(trace) if outcome.signal else None,
    )


def _last_truncated(trace: LoaderTrace) -> TruncatedFile | None:
    """The loader maps such a file without complaint, and faults on the part that is missing."""
    from cudaward_doctor.binaries import BadBinary, read_binary

    for path in reversed(trace.loaded):
        with suppress(OSError, BadBinary):
            if (binary := read_binary(path)).truncated:
                return TruncatedFile(path, binary.size, binary.expected_size)
    return None


def _is_old(file: str | Path, outcome: Outcome) -> bool:
    # A hang is noticed long after it began, so there a file's age says nothing.
    return not outcome.hung and time.time() - os.path.getmtime(file) > _JUST_BEFORE_SECONDS


def _as_loaded(frame: Frame, trace: LoaderTrace) -> Frame:
    """Use the name that was asked for, such as libcuda.so.1, rather than the link's target."""
    library = next((path for path, span in trace.loaded.items() if frame.address in span), None)
    if library is None:
        return frame
    if frame.library:
        return replace(frame, library=library)
    from cudaward_doctor.binaries import elf

    offset = frame.address - trace.loaded[library].start
    function = elf.function_names(library, [offset]).get(offset)
    return replace(frame, library=library, offset=offset, function=function)
