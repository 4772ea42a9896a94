"""Look at one traced process in the moment before it dies.

Stacks are read once, and only for a death of the process's own making: a signal from outside
goes through at once.
"""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from dataclasses import replace

from cudaward_doctor.watch import procfs, ptrace
from cudaward_doctor.watch.child import CRASH_SIGNALS
from cudaward_doctor.watch.cpu import Cpu, Registers
from cudaward_doctor.watch.ptrace import SignalInfo
from cudaward_doctor.watch.records import Outcome, Stacks


def killed_by(info: SignalInfo, pid: int, stacks: Stacks) -> Outcome:
    name = signal_name(info.number)
    if info.sender_pid in (None, pid):
        return Outcome(name, None, stacks=stacks)
    return Outcome(name, None, from_outside=True, sender_pid=info.sender_pid or None)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


class CrashCapture:
    def __init__(self, pid: int, cpu: Cpu) -> None:
        self._pid = pid
        self._cpu = cpu
        # The last of each signal that had a handler, with the thread that took it.
        self._handled: dict[int, tuple[SignalInfo, int, Registers | None]] = {}
        self.death: Outcome | None = None  # what was seen of the end, ahead of the wait status

    def on_thread_exit(self, tid: int) -> None:
        if self.death or not os.WIFEXITED(ptrace.event_message(tid)):
            return
        registers = ptrace.registers(tid, self._cpu)
        if registers and registers.in_exit_group:
            self.death = Outcome(None, None, stacks=self._stacks(tid, registers, None))

    def on_signal(self, tid: int) -> None:
        if self.death:
            return
        info = ptrace.signal_info(tid)
        registers = ptrace.registers(tid, self._cpu)
        if not procfs.takes_default_action(tid, info.number):
            # A handler may raise its signal again, which must not hide where it first came from.
            if info.sender_pid != self._pid:
                self._handled[info.number] = info, tid, registers
            return
        if info.sender_pid == self._pid and info.number in self._handled:
            earlier, _, _ = self._handled[info.number]
            info = info if earlier.sender_pid is None else earlier
        self.death = killed_by(info, self._pid, Stacks())
        if registers and not self.death.from_outside:
            self._hold_other_threads(tid)
            self.death = replace(self.death, stacks=self._stacks(tid, registers, info))

    def _hold_other_threads(self, tid: int) -> None:
        """Untraced, they would be dead by now: they must not go on to answer or exit."""
        for other in procfs.threads(self._pid):
            if other != tid:
                with suppress(ProcessLookupError):
                    ptrace.interrupt(other)

    def _stacks(self, tid: int, registers: Registers, fatal: SignalInfo | None) -> Stacks:
        from cudaward_doctor.watch import stacks

        seen = stacks.of_thread(self._pid, tid, self._cpu, registers)
        if fatal and fatal.sender_pid is None:
            return stacks.with_fault(seen, tid, self._cpu, fatal, registers)
        # A fault is still on the stack if the process died while it was handling it.
        depths = {x.address: depth for depth, x in enumerate(seen.native_stack) if x.interrupted}
        for info, thread, at in reversed(self._handled.values()):
            is_fault = info.number in CRASH_SIGNALS and info.sender_pid is None
            if is_fault and thread == tid and at and at.pc in depths:
                seen = replace(seen, handler_frames=depths[at.pc])
                return stacks.with_fault(seen, tid, self._cpu, info, at)
        return seen
