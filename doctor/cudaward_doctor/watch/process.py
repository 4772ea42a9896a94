"""A child process with a thread of its own that waits for its end."""

from __future__ import annotations

import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

from cudaward_doctor.watch import child, signal_record
from cudaward_doctor.watch.cpu import this_cpu
from cudaward_doctor.watch.outcome import Traces, ending, with_output
from cudaward_doctor.watch.records import Outcome, Program, Stacks
from cudaward_doctor.watch.relay import Relay
from cudaward_doctor.watch.spawn import Launch
from cudaward_doctor.watch.tracer import FamilyTracer, Tracer

_log = logging.getLogger(__name__)

_HANG_EVIDENCE_SECONDS = 10.0
_STRAGGLER_SECONDS = 3.0
_MOST_HUNG_PROCESSES = 32


class WatchedProcess:
    """Starts a command, or raises OSError, and calls `on_end` once, from another thread.

    That call may come before the constructor returns. By then the process is reaped, the rest of
    its process group is killed, and nothing of it is left in `scratch`. The command inherits
    `pass_fds` and no other descriptor, and dies with this process.

    `follow_children` is for a user's own command, which knows nothing of `child`: all that it
    starts is watched too and ends with it, and its output goes to `echo` as it comes. With
    `may_outlive`, what is still running after a command that ended by itself is let go instead.

    With no tracer, glibc's trace could end up in a program's files (see `trace_switch`). Only a
    command that `is_our_code`, and passes the trace on to no other program, then has one.
    """

    pid: int

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        scratch: Path,
        on_end: Callable[[Outcome], None],
        pass_fds: Sequence[int] = (),
        follow_children: bool = False,
        may_outlive: bool = False,
        is_our_code: bool = True,
        stdin: int | None = None,
        echo: int | None = None,
    ) -> None:
        self._cpu = this_cpu()
        self._on_end = on_end
        self._tracer: Tracer | None = None
        self._hangs: dict[int, Stacks] = {}  # by pid
        # Guards the pid against reuse. Re-entrant, so that a signal handler may call kill().
        self._lock = threading.RLock()
        self._ended = self._was_killed = False
        self._folder = Path(tempfile.mkdtemp(prefix="watch-", dir=scratch)).resolve()
        self._trace = str(self._folder / "loader")
        self._has_trace_untraced = is_our_code or sys.platform == "darwin"
        self._relay = Relay(echo) if follow_children else None
        if self._relay:
            output = self._relay.sink
        else:
            output = os.open(self._folder / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        executable = shutil.which(command[0], path=env.get("PATH")) or command[0]
        program = Program(0, executable, tuple(command), env, os.path.abspath(cwd))
        self._launch = Launch(program, pass_fds, output, stdin, follow_children, may_outlive)
        started: SimpleQueue[BaseException | None] = SimpleQueue()
        try:
            _start_thread("watcher", lambda: self._run(started))
        except RuntimeError as error:
            started.put(OSError(f"cannot watch {command[0]}: {error}"))
        failure = started.get()
        os.close(output)
        if failure:
            if self._relay:
                self._relay.finish()
            shutil.rmtree(self._folder, ignore_errors=True)
            raise failure

    def kill(self) -> None:
        """Send SIGKILL. Safe from any thread, and after the end."""
        self._was_killed = True
        for pid in self._pids():
            self._send(pid, signal.SIGKILL)

    def interrupt(self) -> None:
        self._send(self.pid, signal.SIGINT)

    def end_as_hung(self) -> None:
        """Read the stacks in the background, and then kill."""
        with self._lock:
            if self._ended or self._hangs:
                return
            self._hangs = dict.fromkeys(self._pids()[:_MOST_HUNG_PROCESSES], Stacks())
        try:
            _start_thread("hang-deadline", self._kill_after_reading_stacks)
        except RuntimeError:
            self.kill()

    def _pids(self) -> list[int]:
        return [self.pid, *(self._tracer.living.copy() if self._tracer else ())]

    def _send(self, pid: int, number: int) -> None:
        with self._lock, suppress(ProcessLookupError, PermissionError):
            if not self._ended and pid in self._pids():
                os.kill(pid, number)

    def _kill_after_reading_stacks(self) -> None:
        # A process that is stuck in the kernel can block whoever reads its memory.
        try:
            _start_thread("hang-stacks", self._read_hung_stacks).join(_HANG_EVIDENCE_SECONDS)
        finally:
            self.kill()

    def _read_hung_stacks(self) -> None:
        if self._cpu is None:
            return
        for pid in self._hangs:
            self._send(pid, signal.SIGSTOP)
        for pid in self._hangs:
            with self._gathering("stacks"), suppress(FileNotFoundError, ProcessLookupError):
                from cudaward_doctor.watch import stacks

                stopped = self._tracer.stopped if self._tracer else {}
                self._hangs[pid] = stacks.of_hang(pid, self._cpu, stopped)

    def _run(self, started: SimpleQueue[BaseException | None]) -> None:
        started_at = time.time()
        try:
            self._start()
        except BaseException as error:
            started.put(error)
            return
        started.put(None)
        outcome = Outcome(None, None)
        with self._gathering("exit status"):
            outcome = self._wait()
        program = outcome.program or replace(self._launch.program, pid=self.pid)
        outcome = replace(outcome, pid=self.pid, program=program, traced=self._tracer is not None)
        with self._gathering("output"):
            if self._relay:
                outcome = replace(outcome, output=self._relay.finish())
            else:
                outcome = with_output(outcome, self._folder / "output")
        traces = Traces(self._trace)
        with self._gathering("loader trace"):
            outcome = traces.added_to(outcome)
        if self._launch.with_children:
            with self._gathering("child processes"):
                outcome = replace(outcome, descendants=self._descendants(outcome, traces))
        shutil.rmtree(self._folder, ignore_errors=True)
        self._on_end(replace(outcome, started_at=started_at))

    def _start(self) -> None:
        launch, cpu = self._launch, self._cpu
        variables = child.loader_variables(self._trace, detailed=launch.with_children)
        if not launch.with_children:
            variables[child.TRACE_VARIABLE] = self._trace
            variables[child.WATCHER_VARIABLE] = str(os.getpid())
        # A family's tracer gives each program the variables itself.
        if cpu and (pid := launch.start_traced({} if launch.with_children else variables)):
            self.pid = pid
            self._tracer = (FamilyTracer if launch.with_children else Tracer)(pid, cpu, self._trace)
            return
        if cpu and not launch.with_children:
            variables[child.RECORD_VARIABLE] = signal_record.create(self._folder)
        self.pid = launch.start(variables if self._has_trace_untraced else {})

    def _wait(self) -> Outcome:
        tracer = self._tracer
        try:
            if tracer:
                tracer.run()
            else:
                child.wait_for_exit(self.pid)
        finally:
            with self._lock:
                self._ended = True
            spares_the_rest = self._launch.may_outlive and not self._was_killed
            if not isinstance(tracer, FamilyTracer) and not spares_the_rest:
                # The unreaped leader still reserves the group's id.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
        _, status = os.waitpid(self.pid, 0)
        if isinstance(tracer, FamilyTracer):
            tracer.follow_the_rest(0 if self._was_killed else _STRAGGLER_SECONDS)
            if spares_the_rest:
                tracer.let_the_rest_go()
            else:
                tracer.kill_the_rest()
        death, hang = None, self._hangs.get(self.pid)
        if tracer:
            return replace(tracer.root, status=status).outcome(hang)
        if self._cpu and os.WIFSIGNALED(status) and not self._launch.with_children:
            with self._gathering("signal record"):
                death = signal_record.read(self._folder, self._cpu, self.pid, os.WTERMSIG(status))
        return ending(status, death, hang)

    def _descendants(self, root: Outcome, traces: Traces) -> tuple[Outcome, ...]:
        if self._tracer:
            ended = [x.outcome(self._hangs.get(x.pid)) for x in self._tracer.ended if x.program]
        else:
            ended = traces.unseen_descendants(root)
        # They all wrote to one pipe.
        return tuple(traces.added_to(replace(outcome, output=root.output)) for outcome in ended)

    @contextmanager
    def _gathering(self, evidence: str) -> Iterator[None]:
        """A piece of evidence may be lost, but never the news of the end."""
        try:
            yield
        except (FileNotFoundError, ImportError) as error:  # a folder has been deleted
            _log.warning("Could not read the %s of process %d: %s", evidence, self.pid, error)
        except Exception:
            _log.exception("Could not read the %s of process %d", evidence, self.pid)


def _start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"cudaward-{name}", daemon=True)
    thread.start()
    return thread
