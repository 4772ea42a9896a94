"""Read the stacks of a process that is being held still.

This module brings in pyelftools, so it is imported only once there is a death to look into.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from cudaward_doctor.watch import procfs, variables
from cudaward_doctor.watch.cpu import Cpu, Registers
from cudaward_doctor.watch.ptrace import SignalInfo
from cudaward_doctor.watch.python_stack import python_stack
from cudaward_doctor.watch.records import Stacks, is_interpreter
from cudaward_doctor.watch.unwind import Unwinder, with_function_names

_MOST_THREADS = 256
_STOP_SECONDS = 1.0
_PAGE = 4096
_OPCODE_BYTES = 8
_LARGEST_FRAME = 1 << 24


def of_thread(pid: int, tid: int, cpu: Cpu, registers: Registers) -> Stacks:
    python = python_stack(tid, registers.thread_pointer)
    seen = Stacks(python_stack=python, in_main_thread=tid == pid)
    # A process that has made itself undumpable hides its memory even from its tracer.
    with suppress(OSError), procfs.Memory(tid) as memory:
        stack = with_function_names(Unwinder(memory, cpu).stack(registers))
        return replace(seen, native_stack=stack, variables=variables.current(tid, memory))
    return seen


def with_fault(seen: Stacks, tid: int, cpu: Cpu, fault: SignalInfo, at: Registers) -> Stacks:
    seen, top = replace(seen, fault_address=fault.address), at.general[cpu.stack_pointer]
    with suppress(OSError), procfs.Memory(tid) as memory:
        if fault.number == signal.SIGILL:
            return replace(seen, instruction=memory.read(at.pc, _OPCODE_BYTES))
        if fault.address is not None and -_PAGE <= fault.address - top < _LARGEST_FRAME:
            return replace(seen, stack_overflow=not memory.allows("w", min(top, fault.address)))
    return seen


def of_hang(pid: int, cpu: Cpu, stopped: Mapping[int, Registers]) -> Stacks:
    """The process has been sent SIGSTOP. Its tracer, if it has one, fills `stopped`."""
    _wait_for_stop(pid, stopped)
    threads = {
        tid: registers
        for tid in procfs.threads(pid)[:_MOST_THREADS]
        if procfs.state(tid) != "Z"
        and (registers := stopped.get(tid) or procfs.resting_registers(tid, cpu))
    }
    if not threads:
        return Stacks(python_stack=python_stack(pid, None))
    tid = _stuck_thread(threads, cpu)
    return of_thread(pid, tid, cpu, threads[tid])


def _wait_for_stop(pid: int, stopped: Mapping[int, Registers]) -> None:
    """A thread that is stuck in a driver's system call never stops, so the wait is bounded."""
    deadline = time.monotonic() + _STOP_SECONDS
    while time.monotonic() < deadline:
        if all(tid in stopped or procfs.state(tid) in "TZ" for tid in procfs.threads(pid)):
            return
        time.sleep(0.002)


def _stuck_thread(threads: dict[int, Registers], cpu: Cpu) -> int:
    """The first thread that is in a library on Python's behalf, or else the main one.

    A library's own threads are passed over: a healthy pool sleeps inside its library too.
    """
    main = next(iter(threads))
    with suppress(OSError), procfs.Memory(main) as memory:
        unwinder = Unwinder(memory, cpu)
        for tid, registers in threads.items():
            stack = unwinder.stack(registers)
            called_by_python = any(is_interpreter(frame.library or "") for frame in stack)
            if any(frame.suspect for frame in stack) and (tid == main or called_by_python):
                return tid
    return main
