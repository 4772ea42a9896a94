"""Read the signal frame that the kernel left in a file, where ptrace is forbidden.

The watched process sets that file up: see `child`. Only its main thread is covered.
"""

from __future__ import annotations

import re
import struct
from pathlib import Path

from cudaward_doctor.watch.child import RECORD_SIZE
from cudaward_doctor.watch.cpu import Cpu
from cudaward_doctor.watch.crash_capture import killed_by
from cudaward_doctor.watch.ptrace import SignalInfo
from cudaward_doctor.watch.records import Frame, Outcome, Stacks

_CONTEXT_TO_STACK = 16  # a ucontext describes the signal stack after its flags and its link
_NEAR = 4096
_FILE = "signal"


def create(folder: Path) -> str:
    # Real blocks, not a hole: on a full disk, a write to a mapped hole is a fault.
    (folder / _FILE).write_bytes(bytes(RECORD_SIZE))
    return str(folder / _FILE)


def read(folder: Path, cpu: Cpu, pid: int, fatal_signal: int) -> Outcome | None:
    record = (folder / _FILE).read_bytes()
    signal_stack = re.escape(record[:8]) + b".{8}" + re.escape(struct.pack("Q", RECORD_SIZE))
    found = re.search(signal_stack, record, re.DOTALL)
    if found is None:
        return None
    context = found.start() - _CONTEXT_TO_STACK
    info = SignalInfo.unpack(record[context + cpu.context_to_siginfo :])
    if info.number != fatal_signal:
        return None
    (pc,) = struct.unpack_from("Q", record, context + cpu.context_to_pc)
    (sp,) = struct.unpack_from("Q", record, context + cpu.context_to_sp)
    address = info.address
    stacks = Stacks(
        native_stack=(Frame(pc, interrupted=True),),
        fault_address=address,
        stack_overflow=address is not None and address != pc and abs(address - sp) < _NEAR,
    )
    return killed_by(info, pid, stacks)
