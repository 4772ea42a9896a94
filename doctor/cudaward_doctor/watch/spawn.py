"""Start a command, traced from its first instruction wherever that is allowed."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cudaward_doctor.watch import child, ptrace
from cudaward_doctor.watch.records import Program


@dataclass(frozen=True)
class Launch:
    """The thread that starts the command must outlive it: the command dies with that thread."""

    program: Program
    pass_fds: Sequence[int]
    output: int  # the descriptor for stdout and stderr
    stdin: int | None = None
    with_children: bool = False
    may_outlive: bool = False  # whether what it starts is left running when that thread ends

    def start_traced(self, extra_env: Mapping[str, str]) -> int | None:
        """The pid of the seized and running command, or None if ptrace is forbidden.

        A command can crash within a millisecond of exec, so seizing it afterwards would be a race.
        PTRACE_TRACEME holds it at exec, but only a seized process can be stopped and continued
        faithfully: so it is let go into a stop, seized there and continued.
        """
        try:
            pid = self.start(extra_env, traced=True)
        except subprocess.SubprocessError:
            return None
        # A seccomp filter may answer ptrace by killing the caller, which is why the child asks.
        if not _wait_until_stopped(pid):
            return None
        try:
            ptrace.detach(pid, signal.SIGSTOP)
            if not _wait_until_stopped(pid):
                return None
            ptrace.seize(pid, with_children=self.with_children, may_outlive=self.may_outlive)
        except OSError:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            return None
        os.kill(pid, signal.SIGCONT)
        return pid

    def start(self, extra_env: Mapping[str, str], *, traced: bool = False) -> int:
        before_exec = partial(_before_exec, os.getpid(), traced)
        process = subprocess.Popen(
            self.program.command,
            env={**self.program.environment, **extra_env},
            cwd=self.program.cwd,
            pass_fds=self.pass_fds,
            stdin=subprocess.DEVNULL if self.stdin is None else self.stdin,
            stdout=self.output,
            stderr=self.output,
            start_new_session=True,
            # On macOS, nothing may run between fork and exec in a process with threads.
            preexec_fn=before_exec if sys.platform == "linux" else None,
        )
        # Otherwise subprocess would poll the child later, and take its ptrace stops from us.
        process.returncode = 0
        return process.pid


def _before_exec(watcher: int, traced: bool) -> None:
    """Runs in a fork of a process with threads, so it may not import, log or take a lock."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    child.ask_kernel_to_kill_with(watcher)
    child.forbid_core_files()
    if traced:
        ptrace.trace_me()


def _wait_until_stopped(pid: int) -> bool:
    """False if the process died, and has been reaped, instead."""
    with suppress(ChildProcessError):
        return os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
    return False
