"""Follow a seized process to its end, alone or with all that it starts.

Every signal is passed on unchanged.
"""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from cudaward_doctor.watch import child, procfs, program, ptrace, trace_switch
from cudaward_doctor.watch.cpu import Cpu, Registers
from cudaward_doctor.watch.crash_capture import CrashCapture
from cudaward_doctor.watch.outcome import ending
from cudaward_doctor.watch.records import Outcome, Program, Stacks, is_interpreter

_log = logging.getLogger(__name__)

_WALL = 0x4000_0000  # threads as well as processes
_WNOTHREAD = 0x2000_0000  # only this thread's children and tracees, not the whole program's
_STOP_SIGNALS = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_NEVER_FATAL = {*_STOP_SIGNALS, signal.SIGCONT, signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH}
_BIRTHS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_POLL_SECONDS = 0.002
_DYING_SECONDS = 2.0


@dataclass
class Tracee:
    pid: int
    capture: CrashCapture
    program: Program | None = None
    memory_limit: int | None = None
    memory_in_use: int = 0
    status: int | None = None  # None while it runs
    is_straggler: bool = False  # it outlived the command, and was killed for that

    def outcome(self, hang: Stacks | None) -> Outcome:
        ended = None if self.status is None else ending(self.status, self.capture.death, hang)
        if ended is None or (self.is_straggler and ended.from_outside):
            ended = Outcome(None, None)
        return replace(
            ended,
            pid=self.pid,
            program=self.program,
            memory_limit=self.memory_limit,
            memory_in_use=self.memory_in_use,
            traced=True,
        )


class Tracer:
    """Traces the threads of one process. Its child processes run free."""

    def __init__(self, pid: int, cpu: Cpu, trace: str) -> None:
        self._cpu = cpu
        self._trace = trace
        self._has_started = False
        self._starting: dict[int, trace_switch.Steps] = {}  # between exec and the loader's open
        self.root = Tracee(pid, CrashCapture(pid, cpu))
        self.living = {pid: self.root}
        self.ended: list[Tracee] = []  # but for the root
        self.stopped: dict[int, Registers] = {}  # the threads that job control has stopped

    def run(self) -> None:
        """Return when the process is a zombie. The caller reaps it."""
        while self._step(0) != self.root.pid:
            pass

    def _step(self, flags: int) -> int | None:
        """Deal with one event. Gives the id of a thread that has ended, 0, or None for no event."""
        if sys.platform != "linux":
            raise NotImplementedError("only Linux is traced")
        seen = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | _WALL | _WNOTHREAD | flags)
        if seen is None:
            return None
        if seen.si_code not in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
            self._take_stop(seen.si_pid)
            return 0
        self._starting.pop(seen.si_pid, None)
        if seen.si_pid != self.root.pid:
            tracee = self.living.pop(seen.si_pid, None)
            _, status = os.waitpid(seen.si_pid, _WALL)
            if tracee:
                tracee.status = status
                self.ended.append(tracee)
        return seen.si_pid

    def _take_stop(self, tid: int) -> None:
        if sys.platform != "linux":
            raise NotImplementedError("only Linux is traced")
        # The thread may be killed at any point here; the loop then sees its end.
        with suppress(ChildProcessError, ProcessLookupError):
            stop = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | _WALL)
            if stop is None:
                return
            event, number = divmod(stop.si_status, 256)
            self.stopped.pop(tid, None)
            try:
                if number == ptrace.SYSCALL_STOP:
                    number = 0
                    self._advance(tid, self._starting.pop(tid))
                # The first process was seized after its exec, and has not run since.
                elif event == ptrace.EVENT_EXEC or not self._has_started:
                    self._has_started = True
                    self._on_exec(tid)
                else:
                    self._examine(tid, event, number)
            except (ProcessLookupError, FileNotFoundError):
                pass
            except ImportError as error:  # our own files have been deleted
                _log.warning("Could not examine process %d: %s", tid, error)
            except Exception:
                _log.exception("Could not examine process %d", tid)
            if event == ptrace.EVENT_STOP:
                self._on_pause(tid, number)
            else:
                ptrace.resume(tid, 0 if event else number, until_syscall=tid in self._starting)

    def _advance(self, pid: int, steps: trace_switch.Steps) -> None:
        with suppress(StopIteration):
            next(steps)
            self._starting[pid] = steps

    def _on_exec(self, pid: int) -> None:
        with suppress(OSError):
            if trace_switch.loader_of(pid):
                self._advance(pid, trace_switch.move_descriptor(pid, self._cpu, self._trace))

    def _on_pause(self, tid: int, number: int) -> None:
        """A thread has just started, or was interrupted, stopped or continued."""
        if not self._is_ours(tid):
            ptrace.detach(tid)
        elif number in _STOP_SIGNALS:
            if registers := ptrace.registers(tid, self._cpu):
                self.stopped[tid] = registers
            with suppress(OSError):  # EIO if SIGKILL has moved it on to its exit stop.
                ptrace.listen(tid)
        else:
            ptrace.resume(tid, until_syscall=tid in self._starting)

    def _is_ours(self, tid: int) -> bool:
        """A bare clone() can make a process."""
        return os.path.exists(f"/proc/{self.root.pid}/task/{tid}")

    def _examine(self, tid: int, event: int, number: int) -> None:
        if event == ptrace.EVENT_EXIT:
            self.root.capture.on_thread_exit(tid)
        elif not event and number not in _NEVER_FATAL:
            self.root.capture.on_signal(tid)


class FamilyTracer(Tracer):
    """Also traces every process that the first one starts, but for setuid programs."""

    def follow_the_rest(self, seconds: float) -> None:
        """Once the first process is reaped: until the others have ended, or for so long."""
        self.living.pop(self.root.pid, None)
        for _ in self._events(seconds):
            pass

    def kill_the_rest(self) -> None:
        for _ in self._events(_DYING_SECONDS):
            for tracee in self.living.values():
                tracee.is_straggler = True
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(tracee.pid, signal.SIGKILL)

    def let_the_rest_go(self) -> None:
        """The kernel detaches them when this thread ends. None may be halfway through its start."""
        for _ in self._events(_DYING_SECONDS):
            if not self._starting:
                break
        for tracee in self.living.values():
            trace_switch.turn_off(tracee.pid)
            self.ended.append(tracee)

    def _events(self, seconds: float) -> Iterator[None]:
        """Yields before each is dealt with. Ends early if nothing is left to trace."""
        deadline = time.monotonic() + seconds
        with suppress(ChildProcessError):
            while time.monotonic() < deadline:
                yield
                if self._step(os.WNOHANG) is None:
                    time.sleep(_POLL_SECONDS)

    def _is_ours(self, tid: int) -> bool:
        return True

    def _examine(self, tid: int, event: int, number: int) -> None:
        tracee = self._tracee_of(tid)
        if event in _BIRTHS:
            self._tracee_of(ptrace.event_message(tid))
        elif event == ptrace.EVENT_EXIT:
            self._on_exit(tracee, tid)
        elif not event and number in child.CRASH_SIGNALS:
            tracee.capture.on_signal(tid)

    def _tracee_of(self, tid: int) -> Tracee:
        """A new process may stop before its parent reports the fork, or after."""
        if tid in self.living:
            return self.living[tid]
        status = procfs.status(tid)
        if (pid := int(status["Tgid"])) not in self.living:
            if int(status["TracerPid"]) != threading.get_native_id():
                raise ProcessLookupError(pid)  # It has been reaped or released already.
            parent = self.living.get(int(status["PPid"]), self.root)
            self.living[pid] = Tracee(pid, CrashCapture(pid, self._cpu), parent.program)
        return self.living[pid]

    def _on_exec(self, pid: int) -> None:
        tracee = self._tracee_of(pid)
        tracee.capture = CrashCapture(pid, self._cpu)
        # A program that may be run but not read hides its memory, and is left as it is.
        with suppress(OSError):
            tracee.program = program.read(pid, tracee.program)
            if program.is_privileged(pid):
                program.release(pid, self._cpu)
                del self.living[pid]
            elif trace_switch.loader_of(pid):
                self._advance(pid, trace_switch.turn_on(pid, self._cpu, self._trace))

    def _on_exit(self, tracee: Tracee, tid: int) -> None:
        """Stacks take time to read, and the tools of a shell script fail as a matter of course."""
        status = ptrace.event_message(tid)
        if status or tid == tracee.pid:
            tracee.memory_limit = procfs.memory_limit(tid)
            tracee.memory_in_use = procfs.memory_in_use(tid) or tracee.memory_in_use
        is_python = tracee.program and is_interpreter(tracee.program.executable)
        if status and (tracee is self.root or is_python):
            tracee.capture.on_thread_exit(tid)
